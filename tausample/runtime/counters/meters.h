/* SPDX-License-Identifier: BSD-3-Clause */
/* Meters. A meter is one thread's open counters, and what it has last read from them. */
#pragma once

#include "events.h"

struct meter {
	u32 owner; /* the thread's id; 0 if the meter is free */
	struct thread_events events;
	struct reading readings[TS_MAX_COUNTERS]; /* the newest, which would take much of a small stack */
	u64 counts[TS_MAX_COUNTERS];		  /* as far as they have been added to the totals */
	struct scale scales[TS_MAX_COUNTERS];
	u64 phase; /* the state of the pause clock at the last reading */
};

/* Makes an empty pool. In a forked child, that replaces the parent's. */
void reset_meters(void);
/* Returns a meter for the calling thread, with no events yet; null if there is none. */
struct meter *claim_meter(void);
void release_meter(struct meter *meter);
