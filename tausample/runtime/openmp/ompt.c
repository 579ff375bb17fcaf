/* SPDX-License-Identifier: BSD-3-Clause */
/* An OMPT tool, for LLVM's and Intel's runtimes. The numbers are those of OpenMP 6.0's omp-tools.h. */
#include "../core/loaded.h"

#include "../core/exports.h"
#include "openmp.h"

#pragma GCC visibility push(default)
#include <dlfcn.h>
extern char *getenv(const char *name) __attribute__((weak));
#pragma weak dlsym
#pragma GCC visibility pop

#define START_TOOL "ompt_start_tool"
#define SCOPE_BEGIN 1
#define INITIAL_TASK 0x1
#define EXPLICIT_TASK 0x4
#define UNTIED_TASK 0x10000000
/* A flag in a task's state. An untied task may go on in another thread, so its state keeps its site. */
#define IS_UNTIED (1ULL << 61)
#define AMONG(table, kind) ((kind) < sizeof(table) / sizeof(*(table)) ? (table)[kind] : NO_CONSTRUCT)

struct tool {
	int (*initialize)(void *(*look_up)(const char *name), int device, u64 *data);
	void (*finalize)(u64 *data);
	u64 data;
};
typedef struct tool *start_tool_t(u32 version, const char *runtime);

static const u8 works[] = {[1] = LOOP, SECTIONS, SINGLE_EXECUTOR, SINGLE_OTHER, WORKSHARE, DISTRIBUTE,
			   TASKLOOP, SCOPE, WORKDISTRIBUTE, LOOP, LOOP, LOOP, LOOP /* 5.2 tells schedules apart */};
static const u8 waits[] = {[1] = BARRIER, BARRIER_IMPLICIT, BARRIER_EXPLICIT, BARRIER_IMPLEMENTATION,
			   TASKWAIT, TASKGROUP, [8] = BARRIER_WORKSHARE, BARRIER_PARALLEL, BARRIER_TEAMS};
static const u8 mutexes[] = {[1] = LOCK, [3] = NEST_LOCK, [5] = CRITICAL, ATOMIC, ORDERED};

/* Older libomps report omp_test_lock as omp_set_lock, and then no end if it fails. */
static const char *const lock_test_names[] = {"__kmpc_test_lock", "__kmpc_test_nest_lock"};
static struct {
	u64 start, size;
} lock_tests[2];
/* Where the lock that this thread waits for was taken. */
static __thread u64 awaited_holder __attribute__((tls_model("initial-exec")));

static void on_parallel_begin(u64 *task, void *frame, team_t *region, u32 threads, int flags, u64 site)
{
	*region = begin_region(site, RETURN_ADDRESS_PLACE);
}

static void on_parallel_end(team_t *region, u64 *task, int flags, u64 site)
{
	end_region();
}

static void on_implicit_task(int endpoint, team_t *region, u64 *task, u32 threads, u32 index, int flags)
{
	/* A thread's own initial task is in no region; those of a league of teams are. */
	if (endpoint == SCOPE_BEGIN && !(flags & INITIAL_TASK && !(region && *region)))
		begin_implicit_task(region ? *region : NULL);
	else if (endpoint != SCOPE_BEGIN && is_in_region())
		end_implicit_task();
}

static void on_scope(enum construct construct, int endpoint, u64 site)
{
	if (construct && endpoint == SCOPE_BEGIN)
		begin_construct(construct, site);
	else if (construct)
		end_construct(construct);
}

static void on_work(u32 kind, int endpoint, team_t *region, u64 *task, u64 count, u64 site)
{
	on_scope(AMONG(works, kind), endpoint, site);
}

static void on_wait(u32 kind, int endpoint, team_t *region, u64 *task, u64 site)
{
	enum construct wait = AMONG(waits, kind);
	/* Where a region's last barrier has no kind of its own, workers are given no site for it. */
	bool is_last = wait == BARRIER_PARALLEL || wait == BARRIER_TEAMS || (wait == BARRIER_IMPLICIT && !site);

	if (is_last && endpoint == SCOPE_BEGIN)
		begin_last_barrier(wait, site);
	else
		on_scope(wait, endpoint, site);
}

static bool is_lock_test(u64 caller)
{
	return caller - lock_tests[0].start < lock_tests[0].size || caller - lock_tests[1].start < lock_tests[1].size;
}

static void on_mutex_acquire(u32 kind, u32 hint, u32 implementation, u64 mutex, u64 site)
{
	if (AMONG(mutexes, kind) && !is_lock_test((u64)__builtin_return_address(0)))
		awaited_holder = begin_lock_wait(mutexes[kind], mutex, site);
}

static void on_mutex_acquired(u32 kind, u64 mutex, u64 site)
{
	if (AMONG(mutexes, kind))
		end_lock_wait(mutexes[kind], mutex, site, awaited_holder);
	awaited_holder = 0;
}

/* The owner of a nested lock has taken it again, which ends the wait for it. */
static void on_nest_lock(int endpoint, u64 mutex, u64 site)
{
	if (endpoint == SCOPE_BEGIN)
		end_construct(NEST_LOCK);
}

static void on_task_create(u64 *parent, void *frame, u64 *task, int flags, int has_dependences, u64 site)
{
	if (flags & EXPLICIT_TASK)
		*task = AT_SITE | (flags & UNTIED_TASK ? IS_UNTIED : 0) | (site & SITE_BITS);
}

static void on_task_schedule(u64 *prior, int status, u64 *next)
{
	/* A fulfilled event, or a task that was cancelled before it began, is no switch. */
	if (!prior || !next || !*next)
		return;
	u64 state = *next;

	*next = state & IS_UNTIED ? state | HAS_RUN : 0;
	state = switch_task(state);
	if (!(*prior & IS_UNTIED))
		*prior = state;
}

static int initialize(void *(*look_up)(const char *name), int device, u64 *data)
{
	static void *const callbacks[] = {
		[3] = on_parallel_begin, [4] = on_parallel_end,	  [5] = on_task_create,	    [6] = on_task_schedule,
		[7] = on_implicit_task,	 [16] = on_wait,	  [20] = on_work,	    [26] = on_mutex_acquire,
		[27] = on_mutex_acquired, [28] = on_nest_lock,
	};
	int (*set_callback)(u32 event, void *callback) = look_up("ompt_set_callback");
	const struct link_map *runtime = object_at((u64)look_up);

	for (u32 index = 0; runtime && index < 2; index++) {
		const Elf64_Sym *symbol = symbol_in(runtime, lock_test_names[index]);

		if (symbol)
			lock_tests[index].start = runtime->l_addr + symbol->st_value, lock_tests[index].size = symbol->st_size;
	}
	for (u32 event = 0; set_callback && event < sizeof(callbacks) / sizeof(*callbacks); event++)
		if (callbacks[event])
			set_callback(event, callbacks[event]);
	return set_callback != NULL;
}

static void finalize(u64 *data)
{
}

static void note_other_tool(void)
{
	note("libtausample.other_ompt_tool");
}

/* Returns an object's own ompt_start_tool. OpenMP's runtimes define that too, but weakly. */
static start_tool_t *tool_in(const struct link_map *object)
{
	const Elf64_Sym *symbol = is_part_of_runtime(object) ? NULL : symbol_in(object, START_TOOL);

	return symbol && ELF64_ST_BIND(symbol->st_info) == STB_GLOBAL ? address_in(object, START_TOOL) : NULL;
}

/* The tool that the runtime would have started if we were not there. */
static struct tool *start_hidden_tool(u32 version, const char *runtime)
{
	start_tool_t *next = dlsym ? dlsym(RTLD_NEXT, START_TOOL) : NULL;

	/* With none in sight the runtime is a plug-in's, which may have brought a tool as well. */
	for (struct link_map *object = first_object(); object && !next; object = object->l_next)
		next = tool_in(object);
	return next ? next(version, runtime) : NULL;
}

PUBLIC struct tool *ompt_start_tool(u32 version, const char *runtime)
{
	static struct tool ours = {initialize, finalize, 0};
	struct tool *other = start_hidden_tool(version, runtime);
	const char *libraries = getenv ? getenv("OMP_TOOL_LIBRARIES") : NULL;

	if (!has_collector())
		return other;
	/* The runtime tries those libraries if we decline, and then Archer, for ThreadSanitizer. */
	if (!other && !(libraries && *libraries) && !is_defined_elsewhere("__tsan_init"))
		return &ours;
	note_other_tool();
	return other;
}

/* The executable's own tool hides ours, which is then never asked. */
void look_for_executables_tool(void)
{
	if (first_object() && tool_in(first_object()))
		note_other_tool();
}
