/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The arena's section for --metrics under the perf backend: the counters to read, and each thread's
 * totals. The timers' own are in rows of TS_KIND_COUNTS. A test compares reader.py with this file.
 */
#pragma once

#include "../abi/arena.h"

#define TS_COUNTERS 'c'
#define TS_SPANS 251

/* Where a counter's value comes from. */
enum ts_counter_kind {
	TS_COUNTER_HARDWARE, /* a perf event of the processor's */
	TS_COUNTER_SOFTWARE, /* a perf event that the kernel counts one by one, such as page faults */
	TS_COUNTER_CPU_TIME, /* the thread's CPU clock */
	TS_COUNTER_SWITCHES, /* getrusage, since a user-mode event sees no context switch */
};

/* A counter. All but `kind` are fields of perf_event_attr. */
struct ts_counter {
	u32 kind, type;
	u64 config, config1, config2;
};

/* The ticks of two readings, between which all that a thread counted is in its totals. */
struct ts_span {
	u64 start, end;
};

/* What one thread has counted. The collector estimates from samples what lies outside its spans. */
struct ts_thread_counts {
	u64 counts[TS_MAX_COUNTERS];
	u64 span_count;
	u64 padding;
	struct ts_span spans[TS_SPANS]; /* a ring, whose newest span still grows */
};

struct ts_counter_section {
	u64 counter_count;
	u64 multiplexed; /* a bit for each counter that has been scaled */
	u64 threads_lost; /* that could not open their counters, or could not go on reading them */
	struct ts_counter counters[TS_MAX_COUNTERS];
	char padding[4096 - 3 * sizeof(u64) - TS_MAX_COUNTERS * sizeof(struct ts_counter)];
	struct ts_thread_counts threads[TS_MAX_THREADS]; /* by entry */
};
