/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* What the programs and Python exchange. A test holds layouts.py to this file. */
#pragma once

#include "../../symbolize/unwind/rule.h"
#include "../../runtime/slot.h"

#define TS_MAX_KERNEL_FRAMES 127
#define TS_MAX_MAPPINGS 256
#define TS_STACK_COPY_BYTES 65536
#define TS_TEXT_BYTES 4096

struct ts_state {
	/* Set by the collector. */
	u64 begin; /* the end of --delay */
	u32 starts_paused, by_call_site;
	u32 root_pid, collector_pid;
	u32 census; /* the task iterator reports on members instead of adopting */
	/* Set by the programs. */
	u32 pid_level; /* of the collector's PID namespace */
	u32 last_thread, last_image, last_slot, last_timer_row;
	u64 threads_started, threads_ended;
	u64 samples_seen, samples_lost, events_lost, threads_lost;
	u64 timer_calls_lost, timer_calls_overflowed, markers_lost, samples_paused;
};

struct ts_sample {
	u64 time;
	u64 context;
	u64 callers;	  /* hash of a chain; 0 for none */
	u64 kernel_chain; /* likewise */
	u64 leaf;
	u64 weight;
	u32 thread;
	u32 generation; /* of the mappings that the walk used */
	u32 end;
	u32 is_in_probe; /* it interrupted an instruction that the kernel runs out of line */
};

enum ts_event_kind {
	TS_THREAD_STARTED,
	TS_THREAD_ADOPTED,
	TS_THREAD_ENDED,
	TS_THREAD_STATUS,
	TS_EXECUTED,
	TS_ARGUMENTS,
	TS_ENVIRONMENT,
	TS_CHAIN,
	TS_KERNEL_CHAIN,
	TS_LATE_SAMPLE,
};

struct ts_event {
	u32 kind;
	u32 thread;
	u64 time;
};

struct ts_thread_event {
	struct ts_event event;
	u32 pid, tid, parent_pid;
	u32 image;
	u32 slot, process_slot;
	u64 cpu_time;
	char name[16];
};

struct ts_text {
	struct ts_event event;
	u64 size;
	char text[TS_TEXT_BYTES];
};

/* Sent up to its last frame, innermost first. */
struct ts_chain {
	struct ts_event event;
	u64 hash;
	u64 frames[TS_MAX_FRAMES];
};

/* A walk that BPF could not finish. Sent up to the end of the stack copy. */
struct ts_late_sample {
	struct ts_event event;
	struct ts_sample sample;
	struct ts_cursor cursor; /* where to go on from */
	u32 depth;		 /* the frames before that */
	u32 stack_is_cut;
	u64 frames[TS_MAX_FRAMES];
	u8 stack[TS_STACK_COPY_BYTES];
};

struct ts_mapping {
	u64 start, end;
	u64 table_base;
	u32 first_row, row_count;
};

/* The mappings of one process image whose tables are loaded, sorted. */
struct ts_space {
	u32 generation;
	u32 count;
	struct ts_mapping mappings[TS_MAX_MAPPINGS];
};

struct ts_hint_key {
	u32 first_row;
	u32 address;
	u32 is_for_stretch; /* it holds for the whole row that starts at that address */
};

enum ts_site_flag {
	TS_ENTERS = 1,
	TS_LOOPS_TO_ENTRY = 2,
	TS_LEAVES = 4,
	TS_IF_TAKEN = 8,	/* operand: the jump's condition */
	TS_IF_TARGET_OUTSIDE = 16, /* operand: the register that holds the target */
	TS_SETTLES = 32,	   /* its first argument is a stack pointer to close timers by */
	TS_MARKS = 64,		   /* operand: the register that holds the value */
	TS_READS_MEMORY = 128,	   /* the value is bytes_after bytes, at bytes_before from there */
};

/* A probed instruction. The uprobe's cookie is its index, and above that the link's number. */
struct ts_site {
	u32 timer;
	u16 flags;
	u16 operand;
	u32 bytes_before, bytes_after; /* the extent of its function */
};

struct ts_marker {
	u64 context, value;
	u32 thread, site;
	u32 is_paused, padding;
};

struct ts_timer_key {
	u64 context;
	u64 thread;
};

/*
 * One thread's totals in one context. Recursion makes a new context, so a row is open at most
 * once, and the open rows, linked by outer_row, are the thread's timer stack.
 */
struct ts_timer_row {
	u64 context, parent;
	u64 calls;
	u64 hits; /* calls, paused ones included */
	/* 2 * (sum of exit times - sum of entry times) + open: one word, so no reader sees it torn. */
	s64 elapsed;
	u64 entry_sp;
	u64 return_address; /* what stood at entry_sp */
	u32 thread; /* written last; 0 in a free row */
	u32 timer;
	u32 outer_row;
	u32 process_slot;
	u64 unreturned;
	u64 overlapped; /* a context of the runtime that was still open when this one returned */
};
