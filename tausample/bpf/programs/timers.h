/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * Timers made of uprobes on a function's entry and exits. An exit is matched to its entry by the stack
 * pointer.
 */
#pragma once

#include "counters.h"
#include "python/sites.h"
#include "trace.h"

MAP(ts_probe_points, ARRAY, u32, struct ts_probe_point, 1, BPF_F_MMAPABLE);
MAP(ts_timer_rows, ARRAY, u32, struct ts_timer_row, 1, BPF_F_MMAPABLE);
MAP(ts_timer_index, HASH, struct ts_timer_key, u32, 1, BPF_F_NO_PREALLOC);
KEYLESS_MAP(ts_free_rows, QUEUE, sizeof(u32), 1);
KEYLESS_MAP(ts_markers, RINGBUF, 0, 1);

#define NO_TIMER 0xffffffff

#define ALL_FRAMES (~0ULL)
#define MOST_FRAMES_SKIPPED 32

/*
 * Whether another call has overwritten the frame's return address, as happens after an exception or a
 * longjmp.
 */
INLINE int is_overwritten(const struct ts_timer_row *row)
{
	u64 found;

	return !bpf_probe_read_user(&found, sizeof(found), row->entry_sp) && found != row->return_address;
}

/*
 * Whether `sp` is on the signal stack and `frame` is not. A handler there runs inside the timers that
 * it interrupted, whichever of the two stacks has the higher address.
 */
INLINE int is_interrupted(u64 frame, u64 sp)
{
	const struct task_struct *task = bpf_get_current_task_btf();
	u64 start = task->sas_ss_sp, size = task->sas_ss_size;

	return sp - start < size && frame - start >= size;
}

/* A feature with a letter has 256 reports of its own, which sampler/sources/markers.py picks out. */
#define FEATURE_REPORT(letter, number) ((letter) << 8 | (number))

/* Sends a value to the collector as a marker. `what` is a ts_report or a FEATURE_REPORT. */
INLINE void send_report(u64 context, u32 thread, u32 what, u32 peer, u64 value)
{
	struct ts_marker marker = {context, value, thread, TS_FIRST_REPORT + what, 0, peer};

	if (bpf_ringbuf_output(&ts_markers, &marker, sizeof(marker), wake_when_filling(&ts_markers)))
		COUNT(markers_lost);
}

/*
 * The hook for optional features, which tausample.bpf.c defines. It runs when a uprobe timer's call
 * has begun, and when that call returns.
 */
INLINE void at_timer_edge(u32 row, u32 is_entry);

struct closing {
	struct tracee *tracee;
	u64 sp, now, time;
	u32 returning_timer;
};

/* Makes a row the thread's innermost uprobe timer, and shows that to the runtime. */
INLINE void publish_innermost(struct tracee *tracee, struct ts_slot *slot, u32 index)
{
	const struct ts_timer_row *row = element(&ts_timer_rows, index); /* row 0 stays empty */

	ONCE(tracee->open_row) = index;
	if (row) {
		slot->probe_sp = row->entry_sp;
		slot->probe_return_address = row->return_address;
		slot->probe_context = row->context;
	}
}

static long close_innermost(u32 iteration, struct closing *closing)
{
	struct tracee *tracee = closing->tracee;
	struct ts_timer_row *row = tracee->open_row ? element(&ts_timer_rows, tracee->open_row) : NULL;
	struct ts_slot *slot = slot_at(tracee->slot);
	struct ts_frame inner;

	if (!row || !slot)
		return 1;
	if ((row->entry_sp > closing->sp || is_interrupted(row->entry_sp, closing->sp)) && !is_overwritten(row))
		return 1;
	count_row(tracee->open_row, tracee, 1);
	if (row->timer == closing->returning_timer)
		at_timer_edge(tracee->open_row, 0);
	publish_innermost(tracee, slot, row->outer_row);
	ONCE(row->elapsed) = row->elapsed + 2 * closing->now - 1;
	trace_exit(tracee, row, closing->time);
	if (row->entry_sp != closing->sp || row->timer != closing->returning_timer)
		row->unreturned++;
	else if (ts_is_deeper(slot->runtime_context, row->context) &&
		 !bpf_probe_read_user(&inner, sizeof(inner), slot->runtime_frame) && !inner.sp)
		row->overlapped = inner.context;
	return 0;
}

/* Closes the timers whose frames are gone, or are at or below `sp`. */
INLINE void close_timers(struct tracee *tracee, u64 sp, struct moment now, u32 returning_timer)
{
	struct closing closing = {tracee, sp, now.measured, now.time, returning_timer};

	if (tracee->open_row)
		bpf_loop(TS_MAX_TIMER_DEPTH, close_innermost, &closing, 0);
}

/*
 * Returns the context hash of the innermost uprobe timer that a thread with this stack pointer is still
 * inside.
 */
GLOBAL u64 ts_probe_context_at(u32 open_row, u64 sp)
{
	for (u32 step = 0; open_row; step++) {
		const struct ts_timer_row *row = element(&ts_timer_rows, open_row);

		if (!row)
			break;
		if (step == MOST_FRAMES_SKIPPED ||
		    ((row->entry_sp >= sp || is_interrupted(row->entry_sp, sp)) && !is_overwritten(row)))
			return row->context;
		open_row = row->outer_row;
	}
	return TS_ROOT_CONTEXT;
}

/* Does the same for the runtime's timers, whose frames are linked in the program's memory. */
GLOBAL u64 ts_runtime_context_at(u64 context, u64 address, u64 sp)
{
	struct ts_frame frame;

	for (u32 step = 0; step < MOST_FRAMES_SKIPPED; step++) {
		if (bpf_probe_read_user(&frame, sizeof(frame), address))
			break;
		context = frame.context;
		if (!frame.sp || frame.sp >= sp || is_interrupted(frame.sp, sp))
			break;
		address = frame.outer;
	}
	return context;
}

/* Returns the thread's context hash: the deeper of the uprobes' and the runtime's. */
INLINE u64 context_at(const struct tracee *tracee, u64 sp)
{
	const struct ts_slot *slot = slot_at(tracee->slot);
	u64 probed = tracee->open_row ? ts_probe_context_at(tracee->open_row, sp) : TS_ROOT_CONTEXT;

	if (!slot || !ts_is_deeper(slot->runtime_context, probed))
		return probed;
	u64 own = ts_runtime_context_at(slot->runtime_context, slot->runtime_frame, sp);

	return ts_is_deeper(own, probed) ? own : probed;
}

/*
 * Returns the row for `timer` under `parent`, and for a call site if one is given. Returns 0 if there
 * is no room.
 */
GLOBAL u32 ts_timer_row(u32 thread, u32 slot, u64 parent, u32 timer, u64 call_site)
{
	struct ts_state *state = element(&ts_state, 0);
	u64 hash = mix(mix(parent, 0x5851f42d4c957f2dULL), timer);

	if (!state)
		return 0;
	/* An address means something else in another process. */
	if (call_site && parent != TS_OVERFLOW_CONTEXT)
		hash = mix(mix(hash, call_site), thread);
	struct ts_timer_key key = {ts_context_word(hash, parent), thread};
	u32 *known = bpf_map_lookup_elem(&ts_timer_index, &key);

	if (known)
		return *known;
	u32 index = allocate(&ts_timer_rows, &ts_free_rows, &state->last_timer_row);
	struct ts_timer_row *row = element(&ts_timer_rows, index);

	if (!index || !row || bpf_map_update_elem(&ts_timer_index, &key, &index, BPF_ANY))
		return 0;
	ONCE(row->context) = key.context;
	ONCE(row->parent) = parent;
	ONCE(row->timer) = timer;
	ONCE(row->slot) = slot;
	ONCE(row->call_site) = call_site;
	ONCE(row->thread) = thread;
	return index;
}

/* Whether a hit at a function's entry is only a jump back to its first instruction, and no new call. */
INLINE int loops_to_entry(const struct tracee *tracee, const struct ts_probe_point *point, u64 sp)
{
	struct ts_timer_row *row = element(&ts_timer_rows, tracee->open_row);
	int loops = point->flags & TS_LOOPS_TO_ENTRY && tracee->open_row && row && row->entry_sp == sp &&
		    row->timer == point->timer;

	if (loops)
		row->hits++;
	return loops;
}

/* Returns a function's return address, given the stack pointer at its entry. */
INLINE u64 return_address_at(u64 sp)
{
	u64 address = 0;

	bpf_probe_read_user(&address, sizeof(address), sp);
	return address;
}

/* Starts a timer. With a `call_site` of 0, the calls from all lines share one row. */
INLINE void enter_timer(struct tracee *tracee, u32 timer, u64 sp, struct moment now, u64 call_site)
{
	struct ts_timer_row *row;
	struct ts_slot *slot = slot_at(tracee->slot);
	u64 parent = context_at(tracee, sp + 1);
	u32 index = 0;

	if ((parent & TS_DEPTH_BITS) < TS_MAX_TIMER_DEPTH && parent != TS_OVERFLOW_CONTEXT)
		index = ts_timer_row(tracee->id, tracee->slot, parent, timer, call_site);
	int overflowed = !index;

	if (overflowed)
		index = ts_timer_row(tracee->id, tracee->slot, TS_OVERFLOW_CONTEXT, timer, 0);
	row = element(&ts_timer_rows, index);
	if (!index || !row || !slot) {
		COUNT(timer_calls_lost);
		return;
	}
	row->hits++;
	row->calls += now.counts;
	if (overflowed) {
		if (now.counts)
			COUNT(timer_calls_overflowed);
		return;
	}
	ONCE(row->entry_sp) = sp;
	ONCE(row->return_address) = return_address_at(sp);
	ONCE(row->outer_row) = tracee->open_row;
	ONCE(row->elapsed) = row->elapsed - 2 * now.measured + 1;
	trace_entry(tracee, row, now);
	count_row(index, tracee, -1);
	at_timer_edge(index, 1);
	publish_innermost(tracee, slot, index);
}

/* Sends the value of a USDT marker. */
INLINE void send_marker(struct tracee *tracee, const struct ts_probe_point *point, u32 index,
			const struct machine_registers *registers, struct moment now)
{
	struct ts_marker marker = {context_at(tracee, registers->sp), register_at(registers, point->operand),
				   tracee->id, index, !now.counts, 0};
	u64 size = point->bytes_after, address = marker.value + (s32)point->bytes_before;

	OPAQUE(size);
	if ((point->flags & TS_READS_MEMORY &&
	     (size > sizeof(marker.value) || bpf_probe_read_user(&marker.value, size, address))) ||
	    bpf_ringbuf_output(&ts_markers, &marker, sizeof(marker), wake_when_filling(&ts_markers)))
		COUNT(markers_lost);
	else if (now.counts)
		trace(tracee, TS_TRACE_MARK, now.time, marker.value, index);
}

INLINE int leaves_function(const struct ts_probe_point *point, const struct machine_registers *registers)
{
	if (point->flags & TS_IF_TAKEN)
		return jump_is_taken(point->operand, registers->flags);
	if (point->flags & TS_IF_TARGET_OUTSIDE)
		return register_at(registers, point->operand) - (registers->ip - point->bytes_before) >=
		       (u64)point->bytes_before + point->bytes_after;
	return point->flags & TS_LEAVES;
}

struct hit {
	struct tracee *tracee;
	const struct ts_probe_point *point;
	u32 index;
	struct moment now;
};

/* Fills in `hit` for the uprobe that has fired. Returns 0 if the hit is not to be counted. */
INLINE int take_hit(struct machine_registers *registers, struct hit *hit)
{
	struct tracee *tracee = observed(bpf_get_current_task_btf());
	u64 cookie = bpf_get_attach_cookie(registers);
	const struct ts_probe_point *point = element(&ts_probe_points, cookie);
	u32 link = cookie >> 32;

	if (!tracee || !point)
		return 0;
	/* While a link is being replaced both fire, and the kernel runs the newer one first. */
	if (registers->ip == tracee->last_probed && link < tracee->last_link)
		return 0;
	tracee->last_probed = registers->ip;
	tracee->last_link = link;
	*hit = (struct hit){tracee, point, cookie, read_clock(tracee)};
	update_counts(tracee, hit->now);
	return 1;
}

INLINE u64 call_site_of(const struct tracee *tracee, const struct ts_probe_point *point,
			const struct machine_registers *registers)
{
	const struct ts_state *state = element(&ts_state, 0);

	/* gcc gives a body's first instruction the line of its pragma, and the call often another. */
	if (point->flags & TS_SITE_IS_BODY)
		return first_argument(registers) + 1;
	if (state && state->by_call_site)
		return site_of_call(tracee, return_address_at(registers->sp), registers->sp);
	return point->flags & TS_BY_CALL_SITE ? return_address_at(registers->sp) : 0;
}

INLINE int on_hit(struct machine_registers *registers, const struct hit *hit)
{
	const struct ts_probe_point *point = hit->point;
	struct tracee *tracee = hit->tracee;
	struct moment now = hit->now;

	if (point->flags & TS_MARKS)
		send_marker(tracee, point, hit->index, registers, now);
	if (point->flags & TS_ENTERS && !loops_to_entry(tracee, point, registers->sp)) {
		/* A frame as deep as this new one is gone: an exception or longjmp passed its exits. */
		close_timers(tracee, registers->sp, now, NO_TIMER);
		enter_timer(tracee, point->timer, registers->sp, now, call_site_of(tracee, point, registers));
	}
	if (point->flags & TS_SETTLES)
		close_timers(tracee, first_argument(registers), now, NO_TIMER);
	else if (leaves_function(point, registers))
		close_timers(tracee, registers->sp, now, point->timer);
	return 0;
}

INLINE int on_probe(struct machine_registers *registers)
{
	struct hit hit;

	return take_hit(registers, &hit) ? on_hit(registers, &hit) : 0;
}

/* The kernel ties a program to one way of attaching, so there is one for each. */
SECTION("uprobe") int ts_probe_multi(struct machine_registers *registers)
{
	return on_probe(registers);
}

SECTION("uprobe") int ts_probe_single(struct machine_registers *registers)
{
	return on_probe(registers);
}
