/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* What BPF and the runtime share, so that their timers nest in one tree. Needs u32 and u64. */
#pragma once

#define TS_MAX_TIMER_DEPTH 2048
#define TS_MAX_COUNTERS 8
/* The context outside every timer, and the parent of the calls that got no row of their own. */
#define TS_ROOT_CONTEXT 0
#define TS_OVERFLOW_CONTEXT 1
/* A context word is a hash of a path of timers, with the path's length in these bits. */
#define TS_DEPTH_BITS 0xfffULL
#define TS_IS_TIMER (1ULL << 63)

/*
 * A thread's place in the timer tree. Each side publishes its own innermost timer, and the deeper
 * of the two is the thread's. So neither has to mend the other's word when calls do not pair.
 * The program may write here, so BPF takes nothing in it for more than a key or a user address.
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
	u64 kernel_context;	     /* for a site's own probes */
	u64 counts[TS_MAX_COUNTERS]; /* as of the last probe that the thread hit */
	u64 heap_in_use;	     /* in a process's slot: where the runtime of `image` counts that */
	u64 padding[6];
};

/* An open timer of the runtime. */
struct ts_frame {
	u64 context;
	u64 sp; /* at or below where a function's return address lies; 0 if started by hand */
	u64 outer;
};

static inline u64 ts_context_word(u64 hash, u64 parent)
{
	return (hash & ~TS_DEPTH_BITS) | TS_IS_TIMER | ((parent & TS_DEPTH_BITS) + 1);
}

static inline int ts_is_deeper(u64 context, u64 other)
{
	return (context & TS_DEPTH_BITS) > (other & TS_DEPTH_BITS);
}

/*
 * Timers read a clock that stands still in a pause. Its word is 2 * the time that it shows + 1
 * while paused, and 2 * the time that it has missed while running.
 */
static inline u64 ts_measured_time(u64 clock, u64 now)
{
	return clock & 1 ? clock >> 1 : now - (clock >> 1);
}

static inline u64 ts_toggled_clock(u64 clock, u64 now)
{
	return (now - (clock >> 1)) << 1 | (~clock & 1);
}
