/* SPDX-License-Identifier: BSD-3-Clause */
/* A thread's stack of timers, both the compiler's and those started by hand. */
#pragma once

#include "runtime.h"

/* One call of a timer. `sp` and `hook` are 0 for one that is started by hand. */
struct call {
	u64 subject, sp, return_address, hook;
};

/* A value of `hook`: a wrapper passes this call on, and the call's subject is a name. */
#define BY_WRAPPER 1

/* Opens a timer. `is_new_call` is false when an interrupted call goes on, which is not counted again. */
void open_timer(struct thread *thread, struct call call, bool is_new_call);
void close_top(struct thread *thread, struct moment now);
/* Closes the timers of the functions that longjmp or an exception has left. */
void close_gone(struct thread *thread, struct call call);
/* Closes the timers from the innermost to `last`, and counts them as calls that never returned. */
void abandon_down_to(struct thread *thread, const struct ts_total *last);
/* Closes a timer that need not be the innermost. */
void close_overlapped(struct thread *thread, struct ts_total *stopped);
void note_overlap(struct thread *thread, const struct ts_total *stopped, u64 inner);

INLINE struct ts_total *outer_of(const struct ts_total *row)
{
	return (struct ts_total *)row->frame.outer;
}

INLINE u64 context_of(const struct thread *thread)
{
	u64 probed = LOAD(thread->slot->probe_context), own = thread->top->frame.context;

	return ts_is_deeper(probed, own) ? probed : own;
}

/* Makes a row the thread's context, publishes it to BPF, and logs the one that it replaces. */
INLINE void make_innermost(struct thread *thread, struct ts_total *row, u64 ticks)
{
	if (thread->log) {
		/* Taking a sample takes time, so a shorter stretch than this had none. */
		if (ticks - thread->changed_at >= process.settings.shortest_logged) {
			u64 length = thread->entry->log_length;
			u64 index = ((u64)thread->top - (u64)process.arena->pages) / sizeof(*row);

			thread->log[length % TS_LOG_ENTRIES] = ticks << TS_LOG_ROW_BITS | index;
			STORE(thread->entry->log_length, length + 1);
		}
	}
	thread->changed_at = ticks;
	thread->top = row;
	STORE(thread->slot->runtime_frame, (u64)&row->frame);
	STORE(thread->slot->runtime_context, row->frame.context);
}

INLINE void close_innermost(struct thread *thread, struct moment now)
{
	struct ts_total *row = thread->top, *flat = row->flat;

	/* A signal handler that jumps out of the runtime can leave a row half opened or closed. */
	if (!UNLIKELY(~row->elapsed & 1))
		STORE(row->elapsed, row->elapsed + 2 * now.measured - 1);
	make_innermost(thread, outer_of(row), now.ticks);
	thread->open_by_hand -= !row->frame.sp;
	if (UNLIKELY(--flat->open))
		return;
	flat->all_time += now.measured;
	if (UNLIKELY(flat->all_calls > process.settings.throttle_calls) && !flat->state && !flat->is_wrapper &&
	    flat->all_time < (unsigned __int128)flat->all_calls * process.settings.throttle_ticks)
		flat->state = TS_FLAT_THROTTLED;
}

INLINE void open_row(struct thread *thread, struct ts_total *row, struct call call, struct moment now)
{
	struct ts_total *flat = row->flat;

	row->frame.sp = call.sp, row->frame.outer = (u64)thread->top;
	row->function_sp = call.sp ?: thread->top->function_sp;
	row->return_address = call.return_address, row->hook = call.hook;
	row->unseen = 0;
	thread->open_by_hand += !call.sp;
	if (!UNLIKELY(flat->open++))
		flat->all_time -= now.measured;
	make_innermost(thread, row, now.ticks);
	if (!UNLIKELY(row->elapsed & 1))
		STORE(row->elapsed, row->elapsed - 2 * now.measured + 1);
	flat->all_calls += now.counts;
	STORE(row->calls, row->calls + now.counts);
}

/* Returns the words that hold a timer's counts, or null if there is no room for them. */
INLINE u64 *counts_of_row(struct thread *thread, const struct ts_total *row)
{
	u64 *words = (u64 *)row_for(thread, TS_KIND_COUNTS, 0, row->frame.context, NULL);

	return words ? words + 1 : NULL;
}

/* Adds a thread's counts at a timer's edge to those words, which are encoded like `elapsed`. */
INLINE void add_edge_counts(u64 *words, const u64 *counts, u32 counter_count, bool is_entry)
{
	for (u32 index = 0; words && index < counter_count; index++) {
		u64 change = 2 * counts[index] - 1;

		if ((words[index] & 1) != is_entry)
			STORE(words[index], is_entry ? words[index] - change : words[index] + change);
	}
}

INLINE bool may_have_gone_functions(const struct thread *thread, u64 sp)
{
	return thread->top->function_sp - 1 < sp;
}

/*
 * Counts the timers that were started by hand but not opened, so that a stop with no name does not
 * end the timer around them.
 */
INLINE void count_unseen(struct thread *thread, int change)
{
	struct ts_total *row = thread->top;

	if (row->frame.context && (change > 0 || row->unseen))
		row->unseen += (u32)change;
}

/* A timer is only ever switched off between its calls, so that starts and stops still pair. */
INLINE bool is_off(const struct ts_total *flat)
{
	return flat->state && !flat->open;
}

INLINE struct ts_total *flat_of(struct thread *thread, u64 subject)
{
	return *place_of(thread, key_of(TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, subject));
}

INLINE u64 hash_of(u64 parent, u64 subject)
{
	return mix(parent ^ process.settings.salt, subject);
}

/*
 * The quick paths are the common case in a straight line: a context seen before, a running clock,
 * and no uprobe timer open. They leave the runtime, and say whether they have done the job.
 */
INLINE bool read_running_clock(struct moment *now)
{
	u64 clock = LOAD(process.settings.clock), ticks = read_tsc();

	*now = (struct moment){ticks, ticks - (clock >> 1), true};
	return !UNLIKELY(clock & 1 || ticks < process.settings.begin);
}

INLINE bool open_quickly(struct thread *thread, struct call call, u64 sp)
{
	u64 parent = thread->top->frame.context;
	struct ts_total *row = *place_of(thread, ts_context_word(hash_of(parent, call.subject), parent));
	struct moment now;
	bool is_done = false;

	if (UNLIKELY(!row || thread->slot->probe_context || may_have_gone_functions(thread, sp)))
		is_done = false;
	else if (!UNLIKELY(row->flat->state | row->flat->skipped) && (is_done = read_running_clock(&now)))
		open_row(thread, row, call, now);
	else if ((is_done = is_off(row->flat)) && !call.sp)
		count_unseen(thread, 1);
	leave_runtime(thread);
	return is_done;
}

INLINE bool close_quickly(struct thread *thread, u64 subject, u64 lowest_sp)
{
	const struct ts_total *row = thread->top;
	struct moment now;
	bool is_done = !UNLIKELY(row->subject != subject || row->frame.sp < lowest_sp || row->flat->skipped ||
				 thread->slot->probe_context) && read_running_clock(&now);

	if (is_done)
		close_innermost(thread, now);
	leave_runtime(thread);
	return is_done;
}
