/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The arena: the memory that a process shares with the collector, where its totals outlast a
 * SIGKILL. A test compares reader/layouts.py with this file. Times are ticks of the clock that
 * `uses_tsc` names.
 */
#pragma once

#include "../../symbolize/unwind/rule.h"
#include "slot.h"

#define TS_MAX_THREADS 4096
#define TS_PAGES 16384
#define TS_ROWS_IN_PAGE 32
#define TS_BUCKETS 512
#define TS_NAME_BYTES (16 << 20)
#define TS_TOGGLES 4096
#define TS_LOG_ENTRIES 32768
#define TS_LOG_ROW_BITS 20
#define TS_MAX_SECTIONS 8
/* The kind of the section that is a struct ts_trace. The other kinds are the letters of features. */
#define TS_TRACE_SECTION 't'
/* A flag in a page's owner: the page holds a thread's hash buckets, and no rows. */
#define TS_INDEX_PAGE 0x80000000

enum ts_row_kind {
	TS_KIND_FREE,
	TS_KIND_TIMER,
	TS_KIND_FLAT, /* one timer in all contexts; `calls` are those that got no row */
	TS_KIND_EVENT,
	TS_KIND_CONTEXT_EVENT,
	TS_KIND_METADATA,
	TS_KIND_OVERLAP, /* timer `parent` was stopped while the context `subject` was open inside it */
	TS_KIND_NEVER_STARTED,
	TS_KIND_UNSUPPORTED,
	TS_KIND_SHADOWED,
	TS_KIND_UNKNOWN_MPI,
	TS_KIND_PRIVATE,
	TS_KIND_COUNTS, /* counters of the context `subject`, encoded like `elapsed`, from byte 8 on */
	TS_KIND_REPORT, /* a value that an MPI call reports; `subject` is ts_report << 32 | peer */
	TS_KIND_FIRST_FEATURE = 'a', /* from here on, a feature's letter: whole numbers, as of an event */
};

enum ts_flat_state { TS_FLAT_ON, TS_FLAT_THROTTLED, TS_FLAT_EXCLUDED };

enum ts_traced_as { TS_UNTRACED, TS_TRACED, TS_BEGUN_IN_PAUSE };

/*
 * A row: one thread's totals for one timer, event or remark in one context. Recursion makes a new
 * context, so a timer's row is open at most once at a time.
 */
struct ts_total {
	struct ts_frame frame; /* its context is the row's key, whatever the kind */
	u64 calls;
	union {
		struct {
			/*
			 * 2 * (sum of exit times - sum of entry times) + 1 if open. As one word, it
			 * is never seen half updated.
			 */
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
			u32 is_wrapper; /* a wrapper's timer is never throttled, and has a row per call site */
		};
		/* Sums are of the distance from the first value, which keeps the deviation precise. */
		struct {
			double first, sum, squares, min, max;
		};
		/* For reports and features. The sums may wrap round, as only their deltas are used. */
		struct {
			u64 whole_sum, low_squares, high_squares;
			s64 least, most;
		};
	};
	u64 subject; /* a function's address, or a struct name */
	u64 parent;
	u64 call_site; /* a return address, or a line of Python; see python/layout.h */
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

/*
 * A thread's entry in the arena. The collector clears it, and the thread's pages, after the thread
 * has ended.
 */
struct ts_entry {
	struct ts_slot slot; /* stands in for BPF's under the perf backend */
	u64 started;
	u64 log_length;
	u32 state;
	u32 padding[11];
};

/* What the collector tells the runtime, before it sends the arena. */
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
	u32 log_count; /* the first so many entries have a log */
};

/* What the runtime counts for the whole process: its losses, and how much of the arena it uses. */
struct ts_counts {
	u64 calls_lost, calls_in_signals, values_not_finite;
	u64 toggles;
	u64 name_bytes;
	u64 call_ticks; /* what one timed call costs */
	/* The ticks at which the process called to start MPI or OpenSHMEM, and to end it; or 0. */
	u64 mpi_init, mpi_finalize;
	u32 pid;	/* in its own namespace; 0 until the runtime has mapped this */
	u32 entries, pages;
	u32 padding;
};

/* A pause or resumption: its tick, and the clock word from then on (see ts_measured_time). */
struct ts_toggle {
	u64 time, clock;
};

/* An optional part of the arena. Sections follow the logs, and begin at a page boundary. */
struct ts_section {
	u64 kind;	  /* a letter; 0 in an unused row of the table */
	u64 offset, size; /* in bytes, from the arena's start */
};

struct ts_arena {
	struct ts_settings settings;
	struct ts_counts counts;
	struct ts_section sections[TS_MAX_SECTIONS];
	char padding[4096 - sizeof(struct ts_settings) - sizeof(struct ts_counts) -
		     TS_MAX_SECTIONS * sizeof(struct ts_section)];
	struct ts_toggle toggles[TS_TOGGLES];
	struct ts_entry entries[TS_MAX_THREADS];
	u32 owners[TS_PAGES]; /* an entry's index + 1 */
	char names[TS_NAME_BYTES]; /* pairs of strings */
	union ts_page pages[TS_PAGES]; /* the first stays empty, and its first row is the root */
	/*
	 * The context logs, for the perf backend, where no BPF program reads a sample's context.
	 * Each item has the tick at which a thread left a row, above the index of that row.
	 */
	u64 logs[][TS_LOG_ENTRIES];
};
