/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Timers made of uprobes on a function's entry and exits. Calls pair by stack pointer. */
#pragma once

#include "shared.h"

MAP(ts_sites, ARRAY, u32, struct ts_site, 1, BPF_F_MMAPABLE);
MAP(ts_timer_rows, ARRAY, u32, struct ts_timer_row, 1, BPF_F_MMAPABLE);
MAP(ts_timer_index, HASH, struct ts_timer_key, u32, 1, BPF_F_NO_PREALLOC);
KEYLESS_MAP(ts_free_rows, QUEUE, sizeof(u32), 1);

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
INLINE int is_interrupted(const struct ts_timer_row *row, u64 sp)
{
	const struct task_struct *task = bpf_get_current_task_btf();
	u64 start = task->sas_ss_sp, size = task->sas_ss_size;

	return sp - start < size && row->entry_sp - start >= size;
}

struct closing {
	struct member *member;
	u64 sp, now;
	u32 returning_timer;
};

static long close_innermost(u32 iteration, struct closing *closing)
{
	struct member *member = closing->member;
	struct ts_timer_row *row = member->open_row ? element(&ts_timer_rows, member->open_row) : NULL;
	u64 *context = context_of(member);

	if (!row || !context)
		return 1;
	if ((row->entry_sp > closing->sp || is_interrupted(row, closing->sp)) && !is_overwritten(row))
		return 1;
	ONCE(*context) = row->parent;
	ONCE(row->elapsed) = row->elapsed + 2 * closing->now - 1;
	member->open_row = row->outer_row;
	if (row->entry_sp != closing->sp || row->timer != closing->returning_timer)
		COUNT(timers_abandoned);
	return 0;
}

/* Closes the timers whose frames are gone, or are at or below `sp`. */
INLINE void close_timers(struct member *member, u64 sp, u64 now, u32 returning_timer)
{
	struct closing closing = {member, sp, now, returning_timer};

	if (member->open_row)
		bpf_loop(TS_MAX_TIMER_DEPTH, close_innermost, &closing, 0);
}

/* The context of a sample with this user stack pointer: open timers that it is outside of are not. */
GLOBAL u64 ts_context_at(u64 context, u32 open_row, u64 sp)
{
	for (u32 step = 0; step < MOST_FRAMES_SKIPPED && open_row; step++) {
		const struct ts_timer_row *row = element(&ts_timer_rows, open_row);

		if (!row || ((row->entry_sp >= sp || is_interrupted(row, sp)) && !is_overwritten(row)))
			break;
		context = row->parent;
		open_row = row->outer_row;
	}
	return context;
}

/* The row for `timer` under `parent`, made on first use. 0 when there is no room. */
GLOBAL u32 ts_timer_row(u32 thread, u64 parent, u32 timer)
{
	struct ts_timer_key key = {mix(mix(parent, 0x5851f42d4c957f2dULL), timer) | 2, thread};
	struct ts_state *state = element(&ts_state, 0);
	u32 *known = bpf_map_lookup_elem(&ts_timer_index, &key);

	if (known || !state)
		return known ? *known : 0;
	u32 index = allocate(&ts_timer_rows, &ts_free_rows, &state->last_timer_row);
	struct ts_timer_row *row = element(&ts_timer_rows, index);

	if (!index || !row || bpf_map_update_elem(&ts_timer_index, &key, &index, BPF_ANY))
		return 0;
	ONCE(row->context) = key.context;
	ONCE(row->parent) = parent;
	ONCE(row->timer) = timer;
	ONCE(row->thread) = thread;
	return index;
}

INLINE void enter_timer(struct member *member, const struct ts_site *site, u64 sp, u64 now)
{
	struct ts_timer_row *outer = element(&ts_timer_rows, member->open_row);
	u64 *context = context_of(member);

	if (site->flags & TS_LOOPS_TO_ENTRY && member->open_row && outer && outer->entry_sp == sp &&
	    outer->timer == site->timer)
		return;
	/* A frame as deep as this new one is gone: an exception or longjmp passed its exits. */
	close_timers(member, sp, now, NO_TIMER);
	outer = element(&ts_timer_rows, member->open_row); /* row 0 stays empty, with depth 0 */
	if (!outer || !context) {
		COUNT(timer_calls_lost);
		return;
	}
	u32 index = outer->depth < TS_MAX_TIMER_DEPTH ? ts_timer_row(member->id, *context, site->timer) : 0;
	int overflowed = !index;

	if (overflowed)
		index = ts_timer_row(member->id, TS_OVERFLOW_CONTEXT, site->timer);
	struct ts_timer_row *row = element(&ts_timer_rows, index);

	if (!index || !row) {
		COUNT(timer_calls_lost);
		return;
	}
	row->calls++;
	if (overflowed) {
		COUNT(timer_calls_overflowed);
		return;
	}
	ONCE(row->entry_sp) = sp;
	bpf_probe_read_user(&row->return_address, sizeof(row->return_address), sp);
	ONCE(row->outer_row) = member->open_row;
	row->depth = outer->depth + 1;
	ONCE(row->elapsed) = row->elapsed - 2 * now + 1;
	ONCE(member->open_row) = index;
	ONCE(*context) = row->context;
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

INLINE int on_probe(struct machine_registers *registers)
{
	struct member *member = member_of((void *)bpf_get_current_task());
	const struct ts_site *site = element(&ts_sites, bpf_get_attach_cookie(registers));
	u64 now = bpf_ktime_get_ns();

	if (!member || !site)
		return 0;
	if (site->flags & TS_ENTERS)
		enter_timer(member, site, registers->sp, now);
	if (leaves_function(site, registers))
		close_timers(member, registers->sp, now, site->timer);
	return 0;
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
