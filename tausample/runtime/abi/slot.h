/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* What BPF and the runtime share, so that their timers nest in one tree. Needs u32 and u64. */
#pragma once

#define TS_MAX_TIMER_DEPTH 2048
#define TS_MAX_COUNTERS 8
/* The context outside every timer, and the parent of the calls that got no row of their own. */
#define TS_ROOT_CONTEXT 0
#define TS_OVERFLOW_CONTEXT 1
/* A context hash identifies a path of timers. These low bits of it hold the path's length. */
#define TS_DEPTH_BITS 0xfffULL
#define TS_IS_TIMER (1ULL << 63)

/*
 * A thread's position in the timer tree. BPF and the runtime each publish the context hash of their
 * own innermost timer, and the deeper of the two is the thread's context. So neither has to correct
 * the other's hash when starts and stops do not pair.
 * The program can write here, so BPF uses a value from a slot only as a key or as a user address.
 */
struct ts_slot {
	u32 thread, image;
	u32 tid;	  /* in the thread's own PID namespace */
	u32 process_slot; /* the slot whose `clock` is its process's */
	u64 probe_context;
	u64 probe_sp, probe_return_address;
	u64 runtime_context;
	u64 runtime_frame; /* the address of a struct ts_frame */
	u64 clock;
	u64 kernel_context;	     /* the innermost kernel timer's, for a user's own BPF programs */
	u64 counts[TS_MAX_COUNTERS]; /* as of the last probe that the thread hit */
	/*
	 * In a process's slot: the address of a 64-bit level that a feature of the runtime of `image`
	 * keeps, and that BPF reports at the entry and exit of each uprobe timer.
	 */
	u64 edge_gauge;
	u64 padding[6];
};

/* An open timer of the runtime. */
struct ts_frame {
	u64 context;
	u64 sp; /* at or below where a function's return address lies; 0 if started by hand */
	u64 outer;
};

/* Makes the context hash of a timer from a raw hash and its parent's context hash. */
static inline u64 ts_context_word(u64 hash, u64 parent)
{
	return (hash & ~TS_DEPTH_BITS) | TS_IS_TIMER | ((parent & TS_DEPTH_BITS) + 1);
}

static inline int ts_is_deeper(u64 context, u64 other)
{
	return (context & TS_DEPTH_BITS) > (other & TS_DEPTH_BITS);
}

/*
 * Returns the measured time, which stands still during a pause. The clock word `clock` is 2 * the
 * measured time + 1 while paused, and 2 * the total time spent in pauses while running.
 */
static inline u64 ts_measured_time(u64 clock, u64 now)
{
	return clock & 1 ? clock >> 1 : now - (clock >> 1);
}

/* Returns the clock word after a pause or resumption at `now`. */
static inline u64 ts_toggled_clock(u64 clock, u64 now)
{
	return (now - (clock >> 1)) << 1 | (~clock & 1);
}
