/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The counters of --metrics. BPF cannot read an inherited counter, so there is one for each CPU, and
 * each thread gets its share of those.
 */
#pragma once

#include "shared.h"

MAP(ts_counters, PERF_EVENT_ARRAY, u32, u32, 1, 0);
MAP(ts_row_counts, ARRAY, u32, struct ts_row_counts, 1, BPF_F_MMAPABLE);

/* Gives a slot's thread what this CPU has counted since the last call. Slot 0 is for untraced tasks. */
GLOBAL int ts_update_counts(u32 slot_index)
{
	struct ts_state *state = element(&ts_state, 0);
	struct ts_thread *thread = element(&ts_threads, slot_index);
	struct ts_slot *slot = element(&ts_slots, slot_index);
	struct ts_cpu *cpu = this_cpu();
	u64 first = (u64)bpf_get_smp_processor_id() * TS_MAX_COUNTERS;

	if (!state || !cpu || !thread || !slot)
		return 0;
	for (u32 index = 0; index < TS_MAX_COUNTERS && index < state->counter_count; index++) {
		u64 before = ONCE(cpu->counts[index]);
		/* Debian's 6.12 lacks bpf_perf_event_read_value, so the collector works out the scale. */
		s64 count = bpf_perf_event_read(&ts_counters, first + index);

		if (count < 0)
			continue;
		/* If another program has got in between, it has counted this stretch. */
		if (__sync_val_compare_and_swap(&cpu->counts[index], before, count) != before || !slot_index)
			continue;
		u64 delta = count - before;

		delta += delta * cpu->missed[index] >> TS_SCALE_BITS;
		slot->counts[index] = __sync_add_and_fetch(&thread->counts[index], delta);
	}
	return 0;
}

INLINE int has_counters(void)
{
	const struct ts_state *state = element(&ts_state, 0);

	return state && state->counter_count;
}

INLINE void update_counts(const struct tracee *tracee, struct moment now)
{
	if (has_counters())
		ts_update_counts(now.counts && !tracee->is_held ? tracee->slot : 0);
}

/*
 * Adds the thread's counts to a timer's row, as `elapsed` adds the time. `sign` is -1 when the timer
 * starts, and 1 when it stops.
 */
GLOBAL int ts_count_row(u32 row_index, u32 slot, s64 sign)
{
	struct ts_row_counts *row = element(&ts_row_counts, row_index);
	const struct ts_thread *thread = thread_at(slot);

	if (!row || !thread)
		return 0;
	for (u32 index = 0; index < TS_MAX_COUNTERS; index++)
		row->words[index] += sign * (2 * thread->counts[index] - 1);
	return 0;
}

INLINE void count_row(u32 row, const struct tracee *tracee, s64 sign)
{
	if (has_counters())
		ts_count_row(row, tracee->slot, sign);
}
