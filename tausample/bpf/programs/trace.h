/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Sends the single events of --trace. Without that option, the verifier removes all of this. */
#pragma once

#include "identity.h"

KEYLESS_MAP(ts_trace_ring, RINGBUF, 0, 1);

#define TRACES (ts_owner.traces)

/* Sends an event. Returns whether it was sent. */
GLOBAL int ts_trace(const struct ts_traced *event, u32 process_slot)
{
	const struct ts_state *state = element(&ts_state, 0);
	const struct ts_thread *process = thread_at(process_slot);

	if (!TRACES || !event || !state || state->trace_is_stopped || (process && process->is_untraced))
		return 0;
	if (!fuller_than(&ts_trace_ring, ts_trace_eighths(event->kind)) &&
	    !bpf_ringbuf_output(&ts_trace_ring, event, sizeof(*event), wake_when_filling(&ts_trace_ring)))
		return 1;
	COUNT(trace_events_lost);
	if (event->kind == TS_TRACE_SEND || event->kind == TS_TRACE_RECEIVE)
		COUNT(trace_messages_lost);
	return 0;
}

/*
 * Sends an event with no detail. It is a function of its own, to keep the event off the stacks of the
 * programs that call it.
 */
GLOBAL int ts_trace_plain(u64 thread_and_slot, u32 kind, u64 time, u64 subject, u64 value)
{
	struct ts_traced event = {time, subject, value, 0, thread_and_slot >> 32, kind, 0};

	return ts_trace(&event, (u32)thread_and_slot);
}

INLINE int trace(const struct tracee *tracee, u32 kind, u64 time, u64 subject, u64 value)
{
	return TRACES && ts_trace_plain((u64)tracee->id << 32 | tracee->process_slot, kind, time, subject, value);
}

INLINE void trace_entry(const struct tracee *tracee, struct ts_timer_row *row, struct moment now)
{
	if (TRACES)
		row->traced = now.counts || read_clock(tracee).counts ?
				      trace(tracee, TS_TRACE_ENTER, now.time, row->context, 0) :
				      2 + now.measured;
}

/*
 * Sends a timer's stop. A call that outlasts the pause in which it began is shown from when measuring
 * resumed.
 */
INLINE void trace_exit(const struct tracee *tracee, struct ts_timer_row *row, u64 time)
{
	if (!TRACES)
		return;
	if (row->traced > 1) {
		struct moment now = read_clock(tracee);
		u64 start = now.time - now.measured + row->traced - 2;

		row->traced = now.counts && start < time && trace(tracee, TS_TRACE_ENTER, start, row->context, 0);
	}
	if (row->traced)
		trace(tracee, TS_TRACE_LEAVE, time, row->context, 0);
	row->traced = 0;
}
