/* SPDX-License-Identifier: BSD-3-Clause */
/* Times OpenMP's constructs, and files a worker's timers under the path that opened its region. */
#include "openmp.h"

#include "../core/timer_stack.h"
#include "../core/trace.h"
#include "../unwind/cached_stacks.h"
#include "../wrappers/wrapped.h"
#include "lock_holders.h"

/* The collector knows these groups. */
#define GROUP "TAU_OPENMP"
#define WORKER_GROUP "TAUSAMPLE_WORKER"
#define OPENER_GROUP "TAUSAMPLE_OPENER"
/* In place of a parent, these keep our private rows apart from others. */
#define TEAMS 0x4f4d5001000ULL
#define LEVELS 0x4f4d5002000ULL
#define WAS_PARKED 1

static const char *const texts[CONSTRUCT_COUNT] = {
	[REGION] = "OpenMP_Parallel_Region",
	[IMPLICIT_TASK] = "OpenMP_Implicit_Task",
	[WORKERS_TASK] = "[tausample worker]",
	[LOOP] = "OpenMP_Work_Loop",
	[SECTIONS] = "OpenMP_Work_Sections",
	[SINGLE_EXECUTOR] = "OpenMP_Work_Single_Executor",
	[SINGLE_OTHER] = "OpenMP_Work_Single_Other",
	[WORKSHARE] = "OpenMP_Work_Workshare",
	[DISTRIBUTE] = "OpenMP_Work_Distribute",
	[WORKDISTRIBUTE] = "OpenMP_Work_Workdistribute",
	[SCOPE] = "OpenMP_Work_Scope",
	[TASK] = "OpenMP_Task",
	[TASKLOOP] = "OpenMP_Work_Taskloop",
	[TASKWAIT] = "OpenMP_Sync_Region_Taskwait",
	[TASKGROUP] = "OpenMP_Sync_Region_Taskgroup",
	[BARRIER] = "OpenMP_Sync_Region_Barrier",
	[BARRIER_IMPLICIT] = "OpenMP_Sync_Region_Barrier_Implicit",
	[BARRIER_EXPLICIT] = "OpenMP_Sync_Region_Barrier_Explicit",
	[BARRIER_IMPLEMENTATION] = "OpenMP_Sync_Region_Barrier_Implementation",
	[BARRIER_WORKSHARE] = "OpenMP_Sync_Region_Barrier_Implicit_Workshare",
	[BARRIER_PARALLEL] = "OpenMP_Sync_Region_Barrier_Implicit_Parallel",
	[BARRIER_TEAMS] = "OpenMP_Sync_Region_Barrier_Teams",
	[LOCK] = "OpenMP_Mutex_Waiting_Lock",
	[NEST_LOCK] = "OpenMP_Mutex_Waiting_Nest_Lock",
	[CRITICAL] = "OpenMP_Mutex_Waiting_Critical",
	[ATOMIC] = "OpenMP_Mutex_Waiting_Atomic",
	[ORDERED] = "OpenMP_Mutex_Waiting_Ordered",
};
static struct name *names[CONSTRUCT_COUNT];

static __thread struct {
	team_t joined; /* as a worker */
	u32 open_regions;
} own __attribute__((tls_model("initial-exec")));

/*
 * The parked timers of each worker. A worker learns that its region has ended only when the next
 * one begins, if ever. So at the last barrier it takes its timers off its stack and leaves them
 * running here, and the opener stops them. The opener touches nothing but the arena, because the
 * worker may be in a signal handler, or gone.
 */
static struct parking {
	team_t team; /* null while nothing is running */
	struct ts_total *task, *innermost;
	struct ts_slot *slot;
	u64 context, since;
	u32 arena_epoch;
	bool has_log;
} __attribute__((aligned(64))) parkings[TS_MAX_THREADS];

INLINE struct name *name_of(enum construct construct)
{
	const char *group = construct == WORKERS_TASK ? WORKER_GROUP : GROUP;

	if (UNLIKELY(!LOAD(names[construct])))
		STORE(names[construct], timer_name(text_of(texts[construct]), group, construct));
	return names[construct];
}

static enum construct construct_of(const struct ts_total *row)
{
	const struct name *name = (const struct name *)row->subject;

	if (!row->frame.context || row->hook != BY_WRAPPER)
		return NO_CONSTRUCT;
	return names[name->group_bits % CONSTRUCT_COUNT] == name ? name->group_bits : NO_CONSTRUCT;
}

INLINE bool is_among(enum construct construct, enum construct first, enum construct last)
{
	return construct >= first && construct <= last;
}

INLINE void close_while_among(struct thread *thread, enum construct first, enum construct last)
{
	while (is_among(construct_of(thread->top), first, last))
		close_wrapped(thread, thread->top);
}

/*
 * Opens a construct's timer. It gets no stack pointer, like one started by hand, as it outlasts the
 * callback.
 */
INLINE struct ts_total *open_construct(struct thread *thread, enum construct construct, u64 site)
{
	/* libomp reports no end for a cancelled loop, or for a `single` that gcc compiled. */
	if (is_among(construct, LOOP, SCOPE) || is_among(construct, BARRIER, BARRIER_TEAMS))
		close_while_among(thread, LOOP, SCOPE);
	return open_wrapped(thread, name_of(construct), (struct caller){0, site});
}

static void reopen(struct thread *thread, enum construct construct, u64 site)
{
	if (name_of(construct))
		open_timer(thread, (struct call){(u64)name_of(construct), 0, site, BY_WRAPPER}, false);
}

/*
 * Returns a construct's open row, or null. The search ends at the innermost region, as the timer
 * may be excluded and so not open.
 */
static struct ts_total *find_open(struct thread *thread, enum construct construct)
{
	for (struct ts_total *row = thread->top; row->frame.context; row = outer_of(row)) {
		enum construct found = construct_of(row);

		if (found == construct)
			return row;
		if (is_among(found, REGION, WORKERS_TASK))
			break;
	}
	return NULL;
}

static void close_outer_construct(struct thread *thread, enum construct construct)
{
	struct ts_total *row = find_open(thread, construct);

	if (!row)
		return;
	struct moment now = read_clock();

	while (thread->top != row && construct_of(thread->top))
		close_top(thread, now);
	if (thread->top == row)
		close_top(thread, now);
	else
		close_wrapped(thread, row);
}

INLINE void close_construct(struct thread *thread, enum construct construct)
{
	if (construct_of(thread->top) == construct)
		close_wrapped(thread, thread->top);
	else
		close_outer_construct(thread, construct);
}

static struct parking *parking_of(const struct thread *thread)
{
	return &parkings[thread->entry - process.arena->entries];
}

static void park_timers(struct thread *thread)
{
	struct parking *parking = parking_of(thread);
	struct ts_total *innermost = thread->top, *task = innermost;

	if (is_among(construct_of(task), BARRIER, BARRIER_TEAMS))
		task = outer_of(task);
	if (construct_of(task) != WORKERS_TASK || !own.joined)
		return close_construct(thread, WORKERS_TASK);
	struct moment now = read_clock();

	for (struct ts_total *row = NULL; row != task;) {
		row = thread->top;
		u16 traced = row->traced;

		row->traced = TS_UNTRACED;
		close_top(thread, now);
		row->traced = traced;
		STORE(row->elapsed, row->elapsed - 2 * now.measured + 1);
	}
	STORE(thread->slot->runtime_frame, (u64)&innermost->frame);
	STORE(thread->slot->runtime_context, innermost->frame.context);
	parking->task = task, parking->innermost = innermost, parking->slot = thread->slot;
	parking->context = innermost->frame.context, parking->since = now.ticks;
	parking->arena_epoch = process.arena_epoch, parking->has_log = thread->log;
	STORE(parking->team, own.joined);
}

static void stop_running(const struct parking *parking, struct ts_total *row, struct moment now)
{
	if (UNLIKELY(row->traced))
		trace_exit_of(&this_thread, (u32)(parking - parkings), row, now.ticks);
	if (row->elapsed & 1)
		STORE(row->elapsed, row->elapsed + 2 * now.measured - 1);
}

/*
 * Stops a worker's parked timers. Returns false if a parent process parked them, or a thread whose
 * rows have since been given to another.
 */
static bool stop_parked(struct parking *parking)
{
	struct ts_arena *arena = process.arena;
	bool is_valid = parking->arena_epoch == process.arena_epoch && parking->innermost->frame.context == parking->context;

	if (is_valid) {
		struct moment now = read_clock();
		const struct ts_total *outer = outer_of(parking->task) ?: arena->pages[0].rows;
		struct ts_entry *entry = &arena->entries[parking - parkings];

		stop_running(parking, parking->innermost, now);
		stop_running(parking, parking->task, now);
		if (parking->has_log && now.ticks - parking->since >= process.settings.shortest_logged) {
			u64 length = entry->log_length, index = parking->innermost - arena->pages[0].rows;

			arena->logs[parking - parkings][length % TS_LOG_ENTRIES] = now.ticks << TS_LOG_ROW_BITS | index;
			STORE(entry->log_length, length + 1);
		}
		STORE(parking->slot->runtime_frame, (u64)&outer->frame);
		STORE(parking->slot->runtime_context, outer->frame.context);
	}
	STORE(parking->team, NULL);
	return is_valid;
}

/* Resumes a parked worker whose region goes on. Returns the row that it was waiting in, or null. */
static struct ts_total *unpark_timers(struct thread *thread)
{
	struct parking *parking = parking_of(thread);

	if (!LOAD(parking->team) || !stop_parked(parking) || !own.joined)
		return NULL;
	open_wrapped_under(thread, name_of(WORKERS_TASK), own.joined->hook, false);
	return parking->innermost;
}

INLINE struct thread *enter_to_begin(void)
{
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		count_refusal();
	return thread;
}

void begin_construct(enum construct construct, u64 site)
{
	struct thread *thread = enter_to_begin();

	if (!thread)
		return;
	open_construct(thread, construct, site);
	leave_runtime(thread);
}

void end_construct(enum construct construct)
{
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		return;
	/* If it is still parked, that barrier was not the last after all. */
	if (!is_among(construct, BARRIER, BARRIER_TEAMS) || !unpark_timers(thread))
		close_construct(thread, construct);
	leave_runtime(thread);
}

u64 begin_lock_wait(enum construct construct, u64 lock, u64 site)
{
	struct thread *thread = enter_to_begin();

	if (!thread)
		return 0;
	open_wrapped(thread, name_of(construct), (struct caller){0, site});
	leave_runtime(thread);
	return holder_of(lock);
}

void end_lock_wait(enum construct construct, u64 lock, u64 site, u64 holder)
{
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	note_holder(lock, site);
	if (!thread)
		return;
	const struct ts_total *wait = thread->top;
	u64 began = thread->changed_at;

	close_construct(thread, construct);
	if (UNLIKELY(holder != site && thread->changed_at - began >= SHORTEST_LOCK_WAIT) && holder &&
	    construct_of(wait) == construct)
		add_wait_behind(thread, wait, holder, thread->changed_at - began);
	leave_runtime(thread);
}

/* The collector gets the opener's callers as a chain of rows that are never opened. */
static RARE u64 add_callers(struct thread *thread, u64 context, const struct local_stack *stack)
{
	struct name *name = timer_name(text_of("[tausample opener]"), OPENER_GROUP, 0);
	u64 path = context;

	for (u32 index = stack->count; name && index--;) {
		u64 address = stack->addresses[index], key = ts_context_word(hash_of(path, address), 0);

		if (!*place_of(thread, key) && !add_row(thread, TS_KIND_TIMER, key, path, (u64)name, name, address))
			return context;
		path = key;
	}
	return path;
}

/*
 * Returns the team for the present call path: a private row, whose `hook` is the parent context of
 * the workers' timers.
 */
static team_t team_at(struct thread *thread, u64 site, u64 sp)
{
	const struct local_stack *stack = local_stack_above(sp, site);
	u64 context = context_of(thread), subject = mix(context, stack ? stack->hash : 0);
	struct ts_total *team = *place_of(thread, key_of(TS_KIND_PRIVATE, TEAMS, subject));

	if (team)
		return team;
	/* Each path costs every worker rows, which must not crowd out the program's own timers. */
	if (process.arena->counts.pages > TS_PAGES / 2)
		stack = NULL, subject = mix(context, 0);
	if ((team = row_for(thread, TS_KIND_PRIVATE, TEAMS, subject, NULL)))
		team->hook = stack ? add_callers(thread, context, stack) : context;
	return team;
}

/* Returns the private row whose `hook` is the team of the innermost region that this thread has opened. */
static struct ts_total *present_level(struct thread *thread)
{
	return own.open_regions ? row_for(thread, TS_KIND_PRIVATE, LEVELS, own.open_regions, NULL) : NULL;
}

team_t begin_region(u64 site, u64 sp)
{
	struct thread *thread = enter_to_begin();

	own.open_regions++;
	if (!thread)
		return NULL;
	close_gone(thread, (struct call){0, sp, 0, 0});
	open_construct(thread, REGION, site);
	team_t team = team_at(thread, site, sp);
	struct ts_total *level = present_level(thread);

	if (level)
		level->hook = (u64)team;
	leave_runtime(thread);
	return level ? team : NULL;
}

void begin_implicit_task(team_t team)
{
	struct thread *thread = enter_to_begin();

	if (!thread)
		return;
	if (own.open_regions) {
		open_construct(thread, IMPLICIT_TASK, 0);
	} else {
		if (LOAD(parking_of(thread)->team))
			stop_parked(parking_of(thread));
		own.joined = team;
		open_wrapped_under(thread, name_of(WORKERS_TASK), team ? team->hook : TS_ROOT_CONTEXT, true);
	}
	leave_runtime(thread);
}

void begin_last_barrier(enum construct barrier, u64 site)
{
	struct thread *thread = enter_to_begin();

	if (!thread)
		return;
	open_construct(thread, barrier, site);
	if (!own.open_regions)
		park_timers(thread);
	leave_runtime(thread);
}

void end_implicit_task(void)
{
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		return;
	const struct ts_total *level = present_level(thread);
	team_t team = level ? (team_t)level->hook : NULL;

	for (u32 index = 0; team && index < LOAD(process.arena->counts.entries) && index < TS_MAX_THREADS; index++)
		if (LOAD(parkings[index].team) == team)
			stop_parked(&parkings[index]);
	close_while_among(thread, BARRIER, BARRIER_TEAMS);
	close_construct(thread, own.open_regions ? IMPLICIT_TASK : WORKERS_TASK);
	leave_runtime(thread);
}

void end_region(void)
{
	own.open_regions -= own.open_regions > 0;
	end_construct(REGION);
}

bool is_in_region(void)
{
	return own.open_regions || own.joined;
}

static void resume(struct thread *thread, const struct ts_total *row)
{
	enum construct construct = construct_of(row);

	if (!is_among(construct, TASK, BARRIER_TEAMS))
		return;
	resume(thread, outer_of(row));
	reopen(thread, construct, row->return_address);
}

/*
 * A task does not nest in the wait or task that it interrupts. So a wait is only waiting, and
 * recursive tasks do not make a context for every way down.
 */
u64 switch_task(u64 next)
{
	struct thread *thread = next & AT_SITE ? enter_to_begin() : enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		return 0;
	const struct ts_total *parked = own.joined ? unpark_timers(thread) : NULL;
	u64 prior = parked ? (u64)parked | WAS_PARKED : (u64)thread->top;

	close_while_among(thread, TASK, BARRIER_TEAMS);
	if (next & HAS_RUN) {
		reopen(thread, TASK, next & SITE_BITS);
	} else if (next & AT_SITE) {
		open_construct(thread, TASK, next & SITE_BITS);
	} else if (next - (u64)process.arena->pages < sizeof(process.arena->pages)) { /* not so after fork */
		resume(thread, (const struct ts_total *)(next & ~WAS_PARKED));
		if (next & WAS_PARKED)
			park_timers(thread);
	}
	leave_runtime(thread);
	return prior;
}
