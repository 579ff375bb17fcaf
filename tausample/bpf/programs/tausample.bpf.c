/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The one source file of the BPF object. The programs share maps, so they are compiled together, and
 * the loader chooses which of them to load.
 */
#include "heap.h"
#include "io/io.h"
#include "kernel_events.h"
#include "library_calls.h"
#include "sample.h"
#include "timers.h"
#include "traced_tasks.h"

/* Calls each optional feature that measures something where a uprobe timer starts and stops. */
INLINE void at_timer_edge(u32 row, u32 is_entry)
{
	heap_at_timer_edge(row, is_entry);
}

char ts_license[] SECTION("license") = "Dual BSD/GPL";
