/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * Timers for what the kernel does in a thread. They form a stack of their own beneath the program's
 * timers. An interrupt leaves that stack as it found it, so it may come at any point.
 */
#pragma once

#include "timers.h"

#define MOST_KERNEL_LEVELS 16
#define KERNEL_TIMER(class, number) ((u32)(class) << TS_CLASS_SHIFT | ((u32)(number) & 0xffff))
#define CLASS_OF(row) ((row)->timer >> TS_CLASS_SHIFT)

INLINE u64 user_word(const struct task_struct *task, u32 offset)
{
	u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (char *)bpf_task_pt_regs((void *)task) + offset);
	return word;
}

#define USER_REGISTER(task, name) user_word(task, __builtin_offsetof(struct machine_registers, name))

/* Returns the context hash of the running thread, its kernel timers included. */
INLINE u64 running_context(const struct tracee *tracee)
{
	const struct ts_timer_row *row = tracee->kernel_row ? element(&ts_timer_rows, tracee->kernel_row) : NULL;
	const struct ts_slot *slot = slot_at(tracee->slot);

	if (row)
		return row->context;
	if (!tracee->open_row && !(slot && slot->runtime_context))
		return TS_ROOT_CONTEXT;
	return context_at(tracee, USER_REGISTER(bpf_get_current_task_btf(), sp));
}

/*
 * Returns the context hash for a sample in the kernel, without the interrupt that takes the sample.
 * Returns 0 outside the kernel's timers.
 */
INLINE u64 sampled_kernel_context(const struct tracee *tracee)
{
	const struct ts_timer_row *row = element(&ts_timer_rows, tracee->kernel_row);

	for (u32 level = 0; row && level < MOST_KERNEL_LEVELS; level++) {
		if (CLASS_OF(row) == TS_CLASS_VECTOR)
			return (row = element(&ts_timer_rows, row->outer_row)) ? row->context : 0;
		if (!row->outer_row)
			break;
		row = element(&ts_timer_rows, row->outer_row);
	}
	return (row = element(&ts_timer_rows, tracee->kernel_row)) ? row->context : 0;
}

INLINE void set_kernel_row(struct tracee *tracee, u32 index)
{
	const struct ts_timer_row *row = element(&ts_timer_rows, index);
	struct ts_slot *slot = slot_at(tracee->slot);

	ONCE(tracee->kernel_row) = index;
	if (slot && row)
		slot->kernel_context = row->context;
}

/* Counts a call. Returns its row, or 0. */
INLINE u32 count_kernel_call(struct tracee *tracee, u32 timer, struct moment now)
{
	u32 index = ts_timer_row(tracee->id, tracee->slot, running_context(tracee), timer, 0);
	struct ts_timer_row *row = element(&ts_timer_rows, index);

	if (!index || !row) {
		COUNT(timer_calls_lost);
		return 0;
	}
	__sync_fetch_and_add(&row->calls, now.counts);
	return index;
}

/*
 * Returns the time for a timer's start or stop. An interrupt that came after `now` was read, and before
 * the stack of timers changed, is counted under the row `then_open`. So the start or stop moves to the
 * end of that interrupt, to make the times agree.
 */
INLINE struct moment after_interrupts(const struct tracee *tracee, u32 then_open, struct moment now)
{
	struct moment end = {ONCE(tracee->closed_time), ONCE(tracee->closed_measured), now.counts};

	return end.time > now.time && ONCE(tracee->closed_in) == then_open ? end : now;
}

INLINE void open_kernel_timer(struct tracee *tracee, u32 timer, struct moment now)
{
	u32 index = count_kernel_call(tracee, timer, now);
	struct ts_timer_row *row = element(&ts_timer_rows, index);

	if (!index || !row || row->elapsed & 1)
		return;
	ONCE(row->outer_row) = tracee->kernel_row;
	update_counts(tracee, now);
	count_row(index, tracee, -1);
	set_kernel_row(tracee, index);
	now = after_interrupts(tracee, row->outer_row, now);
	row->entry_sp = now.measured;
	ONCE(row->elapsed) = row->elapsed - 2 * now.measured + 1;
	trace_entry(tracee, row, now);
}

struct kernel_closing {
	struct tracee *tracee;
	struct moment now;
	u32 last; /* a timer, or NO_TIMER for all */
};

static long close_kernel_row(u32 iteration, struct kernel_closing *closing)
{
	struct tracee *tracee = closing->tracee;
	u32 index = tracee->kernel_row;
	struct ts_timer_row *row = index ? element(&ts_timer_rows, index) : NULL;

	if (!row)
		return 1;
	/* A fault that fails has no end event. It counts, but with no time. */
	int is_stale = CLASS_OF(row) == TS_CLASS_FAULT && row->timer != closing->last;

	set_kernel_row(tracee, row->outer_row);
	struct moment now = closing->now = after_interrupts(tracee, index, closing->now);

	ONCE(tracee->closed_in) = row->outer_row;
	ONCE(tracee->closed_measured) = now.measured;
	ONCE(tracee->closed_time) = now.time;
	ONCE(row->elapsed) = row->elapsed + 2 * (is_stale ? row->entry_sp : now.measured) - 1;
	trace_exit(tracee, row, now.time - (is_stale ? now.measured - row->entry_sp : 0));
	count_row(index, tracee, 1);
	return row->timer == closing->last;
}

/* Closes `timer` if it is open, along with any inside it whose ends were missed. */
INLINE void close_kernel_timers(struct tracee *tracee, u32 timer, struct moment now)
{
	struct kernel_closing closing = {tracee, now, timer};
	u32 index = tracee->kernel_row;

	for (u32 level = 0; timer != NO_TIMER && index && level < MOST_KERNEL_LEVELS; level++) {
		const struct ts_timer_row *row = element(&ts_timer_rows, index);

		if (!row || row->timer == timer)
			break;
		index = row->outer_row;
	}
	if (index) {
		update_counts(tracee, now);
		bpf_loop(4 * MOST_KERNEL_LEVELS, close_kernel_row, &closing, 0);
	}
}
