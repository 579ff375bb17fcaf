/* SPDX-License-Identifier: BSD-3-Clause */
/* Wrappers for GCC's libgomp, which has no OMPT. */
#include "openmp.h"

#include "../redirect/redirect.h"

/* All their arguments are words, so one type passes on those of any entry point and release. */
#define MORE_PARAMETERS long c, long d, long e, long f, long g, long h, long i, long j, long k
#define MORE_ARGUMENTS c, d, e, f, g, h, i, j, k
typedef void body_t(void *data);
typedef long starter_t(body_t *body, void *data, MORE_PARAMETERS);

/* gcc gives a body's first instruction the line of its pragma, and the call often another. */
#define SITE_OF(body) ((u64)(body) + 1)

struct region {
	void *reductions; /* GOMP_parallel_reductions reads the first word of the data */
	body_t *body;
	void *data;
	team_t team;
};

static FORWARDS void run_implicit_task(void *data)
{
	const struct region *region = data;

	begin_implicit_task(region->team);
	region->body(region->data);
	begin_last_barrier(BARRIER_IMPLICIT, 0);
}

INLINE long run_region(void *reductions, body_t *body, void *data, MORE_PARAMETERS)
{
	starter_t *start = take_target();
	struct region region = {reductions, body, data, begin_region(SITE_OF(body), RETURN_ADDRESS_PLACE)};
	long result = start(run_implicit_task, &region, MORE_ARGUMENTS);

	end_implicit_task();
	end_region();
	return result;
}

static FORWARDS long parallel(body_t *body, void *data, MORE_PARAMETERS)
{
	return run_region(NULL, body, data, MORE_ARGUMENTS);
}

static FORWARDS long parallel_reductions(body_t *body, void **data, MORE_PARAMETERS)
{
	return run_region(*data, body, data, MORE_ARGUMENTS);
}

static FORWARDS void run_task(void *data)
{
	body_t *body = take_target();
	u64 interrupted = switch_task(AT_SITE | SITE_OF(body));

	body(data);
	switch_task(interrupted);
}

/* The stubs of tasks' bodies, by a hash of the body: the first that each place was wanted for. */
static const struct redirect *known_tasks[256];

static RARE body_t *new_task_stub(body_t *body, const struct redirect **known)
{
	const struct redirect *task =
		redirect_like((struct redirect){.entry = call_wrapper, .target = body, .wrapper = run_task, .key = body});

	if (!task) {
		note("libtausample.too_many_task_kinds");
		return body;
	}
	if (!LOAD(*known)) /* two bodies that took turns here would make the threads share a written line */
		STORE(*known, task);
	return stub_of(task);
}

/* A task's data is libgomp's to copy and lay out, so its body is carried by a stub. */
static FORWARDS long create_task(body_t *body, void *data, MORE_PARAMETERS)
{
	starter_t *create = take_target();
	const struct redirect **known = &known_tasks[(u64)body / 16 % COUNT_OF(known_tasks)], *task = LOAD(*known);

	return create(task && task->key == body ? stub_of(task) : new_task_stub(body, known), data, MORE_ARGUMENTS);
}

/*
 * Wraps a function that waits. After a tail call the return address is one of ours, and the timer
 * gets the source position of the timer around it.
 */
#define WAIT(name, construct)                                                \
	static FORWARDS long name(void *argument)                            \
	{                                                                    \
		long (*wait)(void *) = take_target();                        \
		begin_construct(construct, (u64)__builtin_return_address(0)); \
		long result = wait(argument);                                \
		end_construct(construct);                                    \
		return result;                                               \
	}

/* The same for a function that takes a lock. Those without an argument have one lock each. */
#define TAKE(name, construct, lock)                                    \
	static FORWARDS long name(void *argument)                      \
	{                                                              \
		long (*take)(void *) = take_target();                  \
		u64 site = (u64)__builtin_return_address(0);           \
		u64 holder = begin_lock_wait(construct, lock, site);   \
		long result = take(argument);                          \
		end_lock_wait(construct, lock, site, holder);          \
		return result;                                         \
	}

WAIT(barrier, BARRIER)
WAIT(implicit_barrier, BARRIER_IMPLICIT)
WAIT(taskwait, TASKWAIT)
WAIT(taskgroup, TASKGROUP)
WAIT(ordered, ORDERED)
TAKE(lock, LOCK, (u64)argument)
TAKE(nest_lock, NEST_LOCK, (u64)argument)
TAKE(named_critical, CRITICAL, (u64)argument)
TAKE(critical, CRITICAL, CRITICAL)
TAKE(atomic, ATOMIC, ATOMIC)

static const struct named_wrapper wrappers[] = {
	{"GOMP_parallel", parallel},
	{"GOMP_parallel_sections", parallel},
	{"GOMP_parallel_loop_static", parallel},
	{"GOMP_parallel_loop_dynamic", parallel},
	{"GOMP_parallel_loop_guided", parallel},
	{"GOMP_parallel_loop_runtime", parallel},
	{"GOMP_parallel_loop_nonmonotonic_dynamic", parallel},
	{"GOMP_parallel_loop_nonmonotonic_guided", parallel},
	{"GOMP_parallel_loop_nonmonotonic_runtime", parallel},
	{"GOMP_parallel_loop_maybe_nonmonotonic_runtime", parallel},
	{"GOMP_parallel_reductions", parallel_reductions},
	{"GOMP_task", create_task},
	{"GOMP_taskloop", create_task},
	{"GOMP_taskloop_ull", create_task},
	{"GOMP_barrier", barrier},
	{"GOMP_barrier_cancel", barrier},
	{"GOMP_loop_end", implicit_barrier},
	{"GOMP_loop_end_cancel", implicit_barrier},
	{"GOMP_sections_end", implicit_barrier},
	{"GOMP_sections_end_cancel", implicit_barrier},
	{"GOMP_taskwait", taskwait},
	{"GOMP_taskwait_depend", taskwait},
	{"GOMP_taskgroup_end", taskgroup},
	{"GOMP_critical_start", critical},
	{"GOMP_critical_name_start", named_critical},
	{"GOMP_atomic_start", atomic},
	{"GOMP_ordered_start", ordered},
	{"omp_set_lock", lock},
	{"omp_set_lock_", lock},
	{"omp_set_nest_lock", nest_lock},
	{"omp_set_nest_lock_", nest_lock},
};

static const void *wrapper_for(const char *name)
{
	bool is_possible = after_prefix(name, "GOMP_") || after_prefix(name, "omp_set_");

	return is_possible ? wrapper_among(wrappers, COUNT_OF(wrappers), name) : NULL;
}

/* LLVM's runtime has libgomp's entry points too, and reports those calls through OMPT. */
static bool is_libgomp(const struct link_map *definer, const char *name)
{
	return !symbol_in(definer, "__kmpc_fork_call");
}

const struct family gomp_family = {.wrapper_for = wrapper_for, .accepts = is_libgomp};
