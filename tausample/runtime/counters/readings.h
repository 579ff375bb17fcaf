/* SPDX-License-Identifier: BSD-3-Clause */
/* The arithmetic of counters: reading one through its mapped page, and scaling a multiplexed one. */
#pragma once

#include "layout.h"

#include <linux/perf_event.h>
#include <stdbool.h>

#define SCALE_BITS 16
/* A counter is scaled by the share of at least so many nanoseconds that it ran for. */
#define SCALE_WINDOW 200000000
/* Missing less than this part of the time is no multiplexing. */
#define NEGLIGIBLE_SHARE 1024

/* A counter's value, and the nanoseconds for which it was wanted and was on the processor. */
struct reading {
	u64 count, enabled, running;
};

/*
 * Reads a hardware counter of the calling thread, as linux/perf_event.h describes it. The kernel
 * changes `lock` whenever it moves the counter, which it can do between any two instructions.
 * The times are as of the last such move, which is recent enough for their ratio.
 */
static inline struct reading read_mapped_counter(const volatile struct perf_event_mmap_page *page,
						 u64 (*read_register)(u32 number))
{
	struct reading reading;
	u32 sequence;

	do {
		sequence = page->lock;
		reading = (struct reading){(u64)page->offset, page->time_enabled, page->time_running};
		u32 index = page->index; /* 0 while the counter is off the processor */

		if (page->cap_user_rdpmc && index) {
			u32 unused_bits = 64 - page->pmc_width;

			reading.count += (u64)((s64)(read_register(index - 1) << unused_bits) >> unused_bits);
		}
	} while (page->lock != sequence);
	return reading;
}

/* What scaling remembers about one counter. */
struct scale {
	struct reading older, newer; /* the window begins at the older */
	u64 fraction;		     /* of a count, left over from the last call */
	bool was_multiplexed;
};

/* Returns the estimate of what a counter would have counted in place of `delta`, had it always run. */
static inline u64 scaled_delta(struct scale *scale, u64 delta, struct reading now)
{
	u64 enabled = now.enabled - scale->older.enabled, running = now.running - scale->older.running;

	if (now.enabled - scale->newer.enabled >= SCALE_WINDOW) {
		scale->older = scale->newer;
		scale->newer = now;
	}
	if (running >= enabled - enabled / NEGLIGIBLE_SHARE)
		return delta;
	scale->was_multiplexed = true;
	for (; enabled >> (64 - SCALE_BITS); enabled /= 2)
		running /= 2;
	if (!running)
		return delta;
	unsigned __int128 product = (unsigned __int128)delta * ((enabled << SCALE_BITS) / running) + scale->fraction;

	scale->fraction = (u64)product % (1 << SCALE_BITS);
	return (u64)(product >> SCALE_BITS);
}
