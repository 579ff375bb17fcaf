/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The memory that a process shares with the collector, where its totals outlast a SIGKILL.
 * A test holds layouts.py to this file. Times are ticks of the clock that `uses_tsc` names.
 */
#pragma once

#include "../symbolize/unwind/rule.h"
#include "slot.h"

#define TS_MAX_THREADS 4096
#define TS_PAGES 16384
#define TS_ROWS_IN_PAGE 32
#define TS_BUCKETS 512
#define TS_NAME_BYTES (16 << 20)
#define TS_TOGGLES 4096
#define TS_LOGS 512
#define TS_LOG_ENTRIES 32768
#define TS_LOG_ROW_BITS 20
/* In a page's owner: it holds buckets, and no rows. */
#define TS_INDEX_PAGE 0x80000000

enum ts_row_kind {
	TS_KIND_FREE,
	TS_KIND_TIMER,
	TS_KIND_FLAT, /* one timer in all contexts; `calls` are those that got no row */
	TS_KIND_EVENT,
	TS_KIND_CONTEXT_EVENT,
	TS_KIND_METADATA,
	TS_KIND_OVERLAP, /* `parent` was stopped while the context `subject` was open inside it */
	TS_KIND_NEVER_STARTED,
	TS_KIND_UNSUPPORTED,
	TS_KIND_SHADOWED,
	TS_KIND_UNKNOWN_MPI,
	TS_KIND_PRIVATE,
	TS_KIND_COUNTS, /* of the context `subject`: words like `elapsed`, from the row's second on */
	TS_KIND_REPORT, /* an event of calls.h; `subject` is the ts_report, and below that the peer */
	TS_KIND_MEMORY, /* values, as of an event; see heap.h */
};

enum ts_flat_state { TS_FLAT_ON, TS_FLAT_THROTTLED, TS_FLAT_EXCLUDED };

enum ts_traced_as { TS_UNTRACED, TS_TRACED, TS_BEGUN_IN_PAUSE };

/* A row belongs to one thread. Recursion makes a new context, so a row is open at most once. */
struct ts_total {
	struct ts_frame frame; /* its context is the row's key, whatever the kind */
	u64 calls;
	union {
		struct {
			/* 2 * (sum of exit times - sum of entry times) + open: never seen torn. */
			u64 elapsed;
			u64 return_address;
			u64 hook; /* the instruction that called the runtime */
			struct ts_total *flat;
			union {
				u64 function_sp;	/* of the innermost function, this one included */
				struct ts_total *inner; /* while overlapping timers are put right */
			};
		};
		struct {
			u64 all_calls, all_time;
			u32 open, skipped;
			u32 state;	/* the collector may set TS_FLAT_EXCLUDED */
			u32 is_wrapper; /* and so never throttled, and kept apart by call site */
		};
		/* Sums are of the distance from the first value, which keeps the deviation precise. */
		struct {
			double first, sum, squares, min, max;
		};
		/* For reports and memory. The sums may wrap round, as only their growth is used. */
		struct {
			u64 whole_sum, low_squares, high_squares;
			s64 least, most;
		};
	};
	u64 subject; /* a function's address, or a struct name */
	u64 parent;
	u64 call_site;
	struct ts_total *next[2];
	u32 unreturned;
	u32 unseen; /* timers that were started by hand inside this call, but not opened */
	u32 name; /* an offset in `names`; 0 for a function */
	u16 kind; /* written last */
	u16 traced; /* a ts_traced_as, of its open call */
};

union ts_page {
	struct ts_total rows[TS_ROWS_IN_PAGE];
	struct ts_total *buckets[TS_BUCKETS];
};

enum ts_entry_state { TS_ENTRY_FREE, TS_ENTRY_CLAIMED, TS_ENTRY_READY };

/* The collector clears it, and the thread's pages, after the thread has ended. */
struct ts_entry {
	struct ts_slot slot; /* stands in for BPF's under the perf backend */
	u64 started;
	u64 log_length;
	u32 state;
	u32 padding[11];
};

struct ts_settings {
	u64 begin; /* the end of --delay */
	u64 clock;
	u64 throttle_calls, throttle_ticks;
	u64 salt;
	u64 shortest_logged; /* 0 for no log */
	u32 image;
	u32 slot_count;
	u32 uses_tsc, by_call_site;
	u32 counter_count;
	u32 heap_page; /* where in the arena a struct ts_heap lies; 0 for none */
	u32 trace_page; /* and a struct ts_trace */
	u32 padding;
};

struct ts_counts {
	u64 calls_lost, calls_in_signals, values_not_finite;
	u64 toggles;
	u64 name_bytes;
	u64 call_ticks; /* what one timed call costs */
	u32 pid;	/* in its own namespace; 0 until the runtime has mapped this */
	u32 entries, pages;
	u32 padding;
};

struct ts_toggle {
	u64 time, clock;
};

struct ts_arena {
	struct ts_settings settings;
	struct ts_counts counts;
	char padding[4096 - sizeof(struct ts_settings) - sizeof(struct ts_counts)];
	struct ts_toggle toggles[TS_TOGGLES];
	struct ts_entry entries[TS_MAX_THREADS];
	u32 owners[TS_PAGES]; /* an entry's index + 1 */
	char names[TS_NAME_BYTES]; /* pairs of strings */
	union ts_page pages[TS_PAGES]; /* the first stays empty, and its first row is the root */
	/* With no BPF to read the context: when each stretch ended, and the row that it was in. */
	u64 logs[][TS_LOG_ENTRIES];
};
