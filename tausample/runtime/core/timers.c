/* SPDX-License-Identifier: BSD-3-Clause */
/* Timers that the program starts and stops by hand. */
#include "timer_stack.h"

#include "../python/python.h"

#define CALLS_IN_A_TRIAL 32
#define TRIALS 6

u64 disabled_group_bits;

INLINE bool is_enabled(const struct name *name)
{
	return name && name->kind == TIMER_NAME && name->group_bits & ~disabled_group_bits &&
	       !name->group->is_disabled;
}

static RARE void skip_start(struct thread *thread, struct name *name)
{
	struct ts_total *flat = NULL;

	if (name)
		flat = row_for(thread, TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, (u64)name, name);
	else
		ADD(process.arena->counts.calls_lost, 1);
	if (flat && !is_off(flat))
		flat->skipped++;
}

static __attribute__((noinline)) void start_slowly(struct name *name, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return count_refusal();
	close_gone(thread, (struct call){0, caller.sp, 0, 0});
	const struct ts_total *outer = thread->top;

	if (process.settings.by_call_site)
		caller = as_written(thread, caller);
	if (is_enabled(name))
		open_timer(thread, (struct call){(u64)name, 0, caller.pc, 0}, true);
	else
		skip_start(thread, name);
	if (thread->top == outer)
		count_unseen(thread, 1);
	leave_runtime(thread);
}

void start_timer(struct name *name, struct caller caller)
{
	struct thread *thread = UNLIKELY(!is_enabled(name)) ? NULL : enter_quickly(caller.sp);

	if (!thread || !open_quickly(thread, (struct call){(u64)name, 0, caller.pc, 0}, caller.sp))
		start_slowly(name, caller);
}

static __attribute__((noinline)) void stop_elsewhere(struct thread *thread, struct name *name,
						     struct caller caller)
{
	struct ts_total *flat = flat_of(thread, (u64)name), *row;

	if (flat && (is_off(flat) || flat->skipped)) {
		flat->skipped -= !is_off(flat);
		return count_unseen(thread, -1);
	}
	close_gone(thread, (struct call){0, caller.sp, 0, 0});
	for (row = thread->top; row->frame.context && row->subject != (u64)name;)
		row = outer_of(row);
	if (row->frame.context) {
		u64 probed = thread->slot->probe_context;

		if (row == thread->top && ts_is_deeper(probed, row->frame.context))
			note_overlap(thread, row, probed);
		close_overlapped(thread, row);
	} else if (thread->excused_stops) {
		thread->excused_stops--;
	} else if ((row = row_for(thread, TS_KIND_NEVER_STARTED, 0, (u64)name, name))) {
		row->calls++;
	}
}

static __attribute__((noinline)) void stop_slowly(struct name *name, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	const struct ts_total *row = thread->top;

	if (UNLIKELY(row->subject != (u64)name || row->flat->skipped ||
		     ts_is_deeper(thread->slot->probe_context, row->frame.context)))
		stop_elsewhere(thread, name, caller);
	else
		close_top(thread, read_clock());
	leave_runtime(thread);
}

void stop_timer(struct name *name, struct caller caller)
{
	if (UNLIKELY(!name))
		return;
	struct thread *thread = enter_quickly(caller.sp);

	if (!thread || !close_quickly(thread, (u64)name, 0))
		stop_slowly(name, caller);
}

void start_named(struct text text, const char *groups, struct caller caller)
{
	start_timer(timer_name(text, groups, USER_GROUP), caller);
}

void stop_named(struct text text, struct caller caller)
{
	stop_timer(timer_name(text, USER_TIMER, USER_GROUP), caller);
}

static struct name *innermost_by_hand(struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return NULL;
	struct ts_total *row = thread->top;

	while (row->frame.sp && !row->unseen)
		row = outer_of(row);
	struct name *name = row->unseen ? NULL : (struct name *)row->subject;

	if (row->unseen)
		row->unseen--;
	leave_runtime(thread);
	return name;
}

void stop_innermost(struct caller caller)
{
	stop_timer(innermost_by_hand(caller), caller);
}

void stop_all(struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	thread->excused_stops += thread->open_by_hand;
	for (struct moment now = read_clock(); thread->top->frame.context;)
		close_top(thread, now);
	leave_runtime(thread);
}

/* A dynamic timer is `name[0]`, `name[1]` and so on, counted in each thread. They may nest. */
static struct name *iteration(struct thread *thread, struct text text, const char *groups, bool starts)
{
	struct name *series = name_for(OTHER_NAME, text, "");
	struct ts_total *counter = series ? row_for(thread, TS_KIND_PRIVATE, 0, (u64)series, NULL) : NULL;
	char index[INDEX_BYTES];

	if (!counter || (!starts && !counter->open))
		return counter ? timer_name(text, groups, USER_GROUP) : NULL;
	u64 depth = starts ? ++counter->open : counter->open--;
	struct ts_total *level = row_for(thread, TS_KIND_PRIVATE, depth, (u64)series, NULL);

	if (level && starts)
		level->hook = (u64)timer_from(PIECES(text, index_text(index, (long)counter->calls++)), groups, USER_GROUP);
	return level ? (struct name *)level->hook : NULL;
}

void time_iteration(struct text text, const char *groups, bool starts, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return starts ? count_refusal() : (void)0;
	struct name *name = iteration(thread, text, groups, starts);

	leave_runtime(thread);
	(starts ? start_timer : stop_timer)(name, caller);
}

/*
 * Measures a timed call's cost, for the run summary's estimate of overhead. The collector hides
 * this timer.
 */
void measure_call_cost(void)
{
	struct name *name = timer_name(text_of("[tausample trial]"), "TAUSAMPLE_TRIAL", ~0ULL);
	u64 best = ~0ULL;

	for (int trial = 0; name && trial < TRIALS; trial++) {
		u64 start = read_ticks();

		for (int call = 0; call < CALLS_IN_A_TRIAL; call++) {
			start_timer(name, CALLER);
			stop_timer(name, CALLER);
		}
		u64 ticks = (read_ticks() - start) / CALLS_IN_A_TRIAL;

		if (ticks < best)
			STORE(process.arena->counts.call_ticks, best = ticks + 1);
	}
}
