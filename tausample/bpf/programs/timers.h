/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Timers made of uprobes on a function's entry and exits. Calls pair by stack pointer. */
#pragma once

#include "counters.h"
#include "trace.h"

MAP(ts_sites, ARRAY, u32, struct ts_site, 1, BPF_F_MMAPABLE);
MAP(ts_timer_rows, ARRAY, u32, struct ts_timer_row, 1, BPF_F_MMAPABLE);
MAP(ts_timer_index, HASH, struct ts_timer_key, u32, 1, BPF_F_NO_PREALLOC);
KEYLESS_MAP(ts_free_rows, QUEUE, sizeof(u32), 1);
KEYLESS_MAP(ts_markers, RINGBUF, 0, 1);

#define NO_TIMER 0xffffffff

#define ALL_FRAMES (~0ULL)
#define MOST_FRAMES_SKIPPED 32

/* Whether another call has used the frame's place, as one does after an exception or longjmp. */
INLINE int is_overwritten(const struct ts_timer_row *row)
{
	u64 found;

	return !bpf_probe_read_user(&found, sizeof(found), row->entry_sp) && found != row->return_address;
}

/* A handler on the signal stack runs inside the timers that it interrupted, wherever that lies. */
INLINE int is_interrupted(u64 frame, u64 sp)
{
	const struct task_struct *task = bpf_get_current_task_btf();
	u64 start = task->sas_ss_sp, size = task->sas_ss_size;

	return sp - start < size && frame - start >= size;
}

INLINE void send_report(u64 context, u32 thread, u32 what, u32 peer, u64 value)
{
	struct ts_marker marker = {context, value, thread, TS_FIRST_REPORT + what, 0, peer};

	if (bpf_ringbuf_output(&ts_markers, &marker, sizeof(marker), wake_when_filling(&ts_markers)))
		COUNT(markers_lost);
}

/* Under --memory. A process that has not told us where it counts its heap has allocated nothing. */
GLOBAL int ts_note_heap(u32 index, u32 is_entry)
{
	const struct ts_state *state = element(&ts_state, 0);
	const struct member *member = state && state->tracks_heap ? member_of((void *)bpf_get_current_task()) : NULL;
	const struct ts_slot *shared = member ? slot_at(member->process_slot) : NULL;
	struct ts_timer_row *row = element(&ts_timer_rows, index);
	s64 in_use = 0;

	if (!shared || !row ||
	    (shared->image == member->image && bpf_probe_read_user(&in_use, sizeof(in_use), shared->heap_in_use)))
		return 0;
	s64 growth = is_entry ? 0 : in_use - row->heap_at_entry;

	row->heap_at_entry = in_use;
	if (!read_clock(member).counts)
		return 0;
	send_report(row->context, member->id, is_entry ? TS_IS_HEAP_AT_ENTRY : TS_IS_HEAP_AT_EXIT, 0, in_use);
	if (growth)
		send_report(row->context, member->id, growth > 0 ? TS_IS_HEAP_INCREASE : TS_IS_HEAP_DECREASE, 0,
			    growth > 0 ? growth : -growth);
	return 0;
}

struct closing {
	struct member *member;
	u64 sp, now, time;
	u32 returning_timer;
};

INLINE void publish_innermost(struct member *member, struct ts_slot *slot, u32 index)
{
	const struct ts_timer_row *row = element(&ts_timer_rows, index); /* row 0 stays empty */

	ONCE(member->open_row) = index;
	if (row) {
		slot->probe_sp = row->entry_sp;
		slot->probe_return_address = row->return_address;
		slot->probe_context = row->context;
	}
}

static long close_innermost(u32 iteration, struct closing *closing)
{
	struct member *member = closing->member;
	struct ts_timer_row *row = member->open_row ? element(&ts_timer_rows, member->open_row) : NULL;
	struct ts_slot *slot = slot_at(member->slot);
	struct ts_frame inner;

	if (!row || !slot)
		return 1;
	if ((row->entry_sp > closing->sp || is_interrupted(row->entry_sp, closing->sp)) && !is_overwritten(row))
		return 1;
	count_row(member->open_row, member, 1);
	if (row->timer == closing->returning_timer)
		ts_note_heap(member->open_row, 0);
	publish_innermost(member, slot, row->outer_row);
	ONCE(row->elapsed) = row->elapsed + 2 * closing->now - 1;
	trace_exit(member, row, closing->time);
	if (row->entry_sp != closing->sp || row->timer != closing->returning_timer)
		row->unreturned++;
	else if (ts_is_deeper(slot->runtime_context, row->context) &&
		 !bpf_probe_read_user(&inner, sizeof(inner), slot->runtime_frame) && !inner.sp)
		row->overlapped = inner.context;
	return 0;
}

/* Closes the timers whose frames are gone, or are at or below `sp`. */
INLINE void close_timers(struct member *member, u64 sp, struct moment now, u32 returning_timer)
{
	struct closing closing = {member, sp, now.measured, now.time, returning_timer};

	if (member->open_row)
		bpf_loop(TS_MAX_TIMER_DEPTH, close_innermost, &closing, 0);
}

/* Both find the innermost open timer that a thread with this stack pointer is still inside. */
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

INLINE u64 context_at(const struct member *member, u64 sp)
{
	const struct ts_slot *slot = slot_at(member->slot);
	u64 probed = member->open_row ? ts_probe_context_at(member->open_row, sp) : TS_ROOT_CONTEXT;

	if (!slot || !ts_is_deeper(slot->runtime_context, probed))
		return probed;
	u64 own = ts_runtime_context_at(slot->runtime_context, slot->runtime_frame, sp);

	return ts_is_deeper(own, probed) ? own : probed;
}

/* The row for `timer` under `parent`, and for a call site if one is given. 0 when there is no room. */
GLOBAL u32 ts_timer_row(u32 thread, u32 slot, u64 parent, u32 timer, u64 return_address)
{
	struct ts_state *state = element(&ts_state, 0);
	u64 hash = mix(mix(parent, 0x5851f42d4c957f2dULL), timer);

	if (!state)
		return 0;
	/* An address means something else in another process. */
	if (return_address && parent != TS_OVERFLOW_CONTEXT)
		hash = mix(mix(hash, return_address), thread);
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
	ONCE(row->return_address) = return_address;
	ONCE(row->thread) = thread;
	return index;
}

INLINE int loops_to_entry(const struct member *member, const struct ts_site *site, u64 sp)
{
	struct ts_timer_row *row = element(&ts_timer_rows, member->open_row);
	int loops = site->flags & TS_LOOPS_TO_ENTRY && member->open_row && row && row->entry_sp == sp &&
		    row->timer == site->timer;

	if (loops)
		row->hits++;
	return loops;
}

INLINE void enter_timer(struct member *member, u32 timer, u64 sp, struct moment now, int by_call_site)
{
	struct ts_timer_row *row;
	struct ts_slot *slot = slot_at(member->slot);
	u64 return_address = 0;

	bpf_probe_read_user(&return_address, sizeof(return_address), sp);
	u64 parent = context_at(member, sp + 1);
	u32 index = 0;

	if ((parent & TS_DEPTH_BITS) < TS_MAX_TIMER_DEPTH && parent != TS_OVERFLOW_CONTEXT)
		index = ts_timer_row(member->id, member->slot, parent, timer, by_call_site ? return_address : 0);
	int overflowed = !index;

	if (overflowed)
		index = ts_timer_row(member->id, member->slot, TS_OVERFLOW_CONTEXT, timer, 0);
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
	ONCE(row->return_address) = return_address;
	ONCE(row->outer_row) = member->open_row;
	ONCE(row->elapsed) = row->elapsed - 2 * now.measured + 1;
	trace_entry(member, row, now);
	count_row(index, member, -1);
	ts_note_heap(index, 1);
	publish_innermost(member, slot, index);
}

INLINE void send_marker(struct member *member, const struct ts_site *site, u32 index,
			const struct machine_registers *registers, struct moment now)
{
	struct ts_marker marker = {context_at(member, registers->sp), register_at(registers, site->operand),
				   member->id, index, !now.counts, 0};
	u64 size = site->bytes_after, address = marker.value + (s32)site->bytes_before;

	OPAQUE(size);
	if ((site->flags & TS_READS_MEMORY &&
	     (size > sizeof(marker.value) || bpf_probe_read_user(&marker.value, size, address))) ||
	    bpf_ringbuf_output(&ts_markers, &marker, sizeof(marker), wake_when_filling(&ts_markers)))
		COUNT(markers_lost);
	else if (now.counts)
		trace(member, TS_TRACE_MARK, now.time, marker.value, index);
}

INLINE int leaves_function(const struct ts_site *site, const struct machine_registers *registers)
{
	if (site->flags & TS_IF_TAKEN)
		return jump_is_taken(site->operand, registers->flags);
	if (site->flags & TS_IF_TARGET_OUTSIDE)
		return register_at(registers, site->operand) - (registers->ip - site->bytes_before) >=
		       (u64)site->bytes_before + site->bytes_after;
	return site->flags & TS_LEAVES;
}

struct hit {
	struct member *member;
	const struct ts_site *site;
	u32 index;
	struct moment now;
};

/* Zero if it is not to be counted. */
INLINE int take_hit(struct machine_registers *registers, struct hit *hit)
{
	struct member *member = observed(bpf_get_current_task_btf());
	u64 cookie = bpf_get_attach_cookie(registers);
	const struct ts_site *site = element(&ts_sites, cookie);
	u32 link = cookie >> 32;

	if (!member || !site)
		return 0;
	/* While a link is being replaced both fire, and the kernel runs the newer one first. */
	if (registers->ip == member->last_probed && link < member->last_link)
		return 0;
	member->last_probed = registers->ip;
	member->last_link = link;
	*hit = (struct hit){member, site, cookie, read_clock(member)};
	update_counts(member, hit->now);
	return 1;
}

INLINE int on_hit(struct machine_registers *registers, const struct hit *hit)
{
	const struct ts_state *state = element(&ts_state, 0);
	const struct ts_site *site = hit->site;
	struct member *member = hit->member;
	struct moment now = hit->now;

	if (site->flags & TS_MARKS)
		send_marker(member, site, hit->index, registers, now);
	if (site->flags & TS_ENTERS && !loops_to_entry(member, site, registers->sp)) {
		/* A frame as deep as this new one is gone: an exception or longjmp passed its exits. */
		close_timers(member, registers->sp, now, NO_TIMER);
		enter_timer(member, site->timer, registers->sp, now, state && state->by_call_site);
	}
	if (site->flags & TS_SETTLES)
		close_timers(member, first_argument(registers), now, NO_TIMER);
	else if (leaves_function(site, registers))
		close_timers(member, registers->sp, now, site->timer);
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
