/* SPDX-License-Identifier: BSD-3-Clause */
/* One thread's perf events. Only that thread may open and read them. */
#pragma once

#include "../core/runtime.h"

#include "readings.h"

#include <sys/resource.h>

/* An event that is read through its descriptor. */
struct member {
	u64 id; /* the kernel's, which shows whether `fd` is still this event */
	int fd;
};

/* What a read of a group gives. */
struct group_values {
	u64 size, enabled, running, counts[TS_MAX_COUNTERS];
};

struct thread_events {
	const struct perf_event_mmap_page *pages[TS_MAX_COUNTERS]; /* by counter; null if not mapped */
	struct member group[TS_MAX_COUNTERS];			   /* the other events, the leader first */
	u32 group_size;
	union { /* the kernel's answers, which would take much of a small stack */
		struct group_values values;
		struct rusage usage;
	};
};

/* A copy of what the collector has asked for, which the program cannot overwrite through the arena. */
extern struct wanted_counters {
	u32 count;
	struct ts_counter each[TS_MAX_COUNTERS];
} wanted_counters;

/* Opens all the wanted counters, or none. */
bool open_events(struct thread_events *events);
/* Reads all the wanted counters. It fails in a sandbox, and if the program has closed a descriptor. */
bool read_events(struct thread_events *events, struct reading *readings);
void close_events(struct thread_events *events);
/* Closes what a forked child has of its parent's events: the descriptors, but not the pages. */
void close_inherited_events(struct thread_events *events);
