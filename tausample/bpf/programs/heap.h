/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The BPF side of --memory: reports the size of the heap at each entry and exit of a uprobe timer. */
#pragma once

#include "../../runtime/heap/values.h"
#include "timers.h"

/* Fixed at load time, so without --memory the verifier removes the calls. */
const volatile u32 ts_tracks_heap SECTION(".rodata.heap") = 0;

/* For each timer row, the bytes that were in use when its open call began. */
MAP(ts_entry_heaps, ARRAY, u32, s64, 1, 0);

/*
 * Sends the heap's size as a marker, and at an exit also how it has changed. The runtime keeps the
 * count, and publishes its address. A process that has not done so yet has allocated nothing.
 */
GLOBAL int ts_report_heap(u32 index, u32 is_entry)
{
	const struct tracee *tracee = tracee_of((void *)bpf_get_current_task());
	const struct ts_slot *shared = tracee ? slot_at(tracee->process_slot) : NULL;
	struct ts_timer_row *row = element(&ts_timer_rows, index);
	s64 *at_entry = element(&ts_entry_heaps, index);
	s64 in_use = 0;

	if (!shared || !row || !at_entry ||
	    (shared->image == tracee->image && bpf_probe_read_user(&in_use, sizeof(in_use), shared->edge_gauge)))
		return 0;
	s64 delta = is_entry ? 0 : in_use - *at_entry;

	*at_entry = in_use;
	if (!read_clock(tracee).counts)
		return 0;
	u32 level = is_entry ? TS_MEMORY_AT_ENTRY : TS_MEMORY_AT_EXIT;
	u32 change = delta > 0 ? TS_MEMORY_INCREASE : TS_MEMORY_DECREASE;

	send_report(row->context, tracee->id, FEATURE_REPORT(TS_HEAP, level), 0, in_use);
	if (delta)
		send_report(row->context, tracee->id, FEATURE_REPORT(TS_HEAP, change), 0, delta > 0 ? delta : -delta);
	return 0;
}

INLINE void heap_at_timer_edge(u32 row, u32 is_entry)
{
	if (ts_tracks_heap)
		ts_report_heap(row, is_entry);
}
