/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* What the programs and Python exchange. A test holds layouts.py to this file. */
#pragma once

#include "../../symbolize/unwind/rule.h"
#include "../../runtime/slot.h"
#include "../../runtime/calls.h"

#define TS_MAX_KERNEL_FRAMES 127
#define TS_MAX_MAPPINGS 256
#define TS_STACK_COPY_BYTES 65536
#define TS_TEXT_BYTES 4096
#define TS_CPU_WORDS 16
#define TS_MAX_WAIT_ROWS 131072
#define TS_SCALE_BITS 10
#define TS_PLACES 4
#define TS_CLASS_SHIFT 24
#define TS_FIRST_REPORT 0x90000000 /* in a marker's site, with a ts_report added */

struct ts_state {
	/* Set by the collector. */
	u64 begin; /* the end of --delay */
	u32 starts_paused, by_call_site;
	u32 holds_root; /* the root process is not the program until its exec */
	u32 measures_waits, takes_stacks, samples_a_counter;
	u32 counter_count;
	u32 wait_rows_freed;
	u32 tracks_heap;
	u32 is_root_refused; /* set by the programs */
	u32 root_pid, collector_pid;
	u32 census; /* the task iterator reports on members instead of adopting */
	/* Set by the programs. */
	u32 pid_level; /* of the collector's PID namespace */
	u32 last_thread, last_image, last_slot, last_timer_row;
	u32 last_wait_row, wait_rows_made;
	u64 user_namespace; /* the collector's */
	u64 threads_started, threads_ended;
	u64 samples_seen, samples_lost, events_lost, threads_lost;
	u64 timer_calls_lost, timer_calls_overflowed, markers_lost, samples_paused, waits_lost;
	u64 threads_dropped, threads_without_slot;
	u64 trace_events_lost, trace_messages_lost;
	u64 trace_is_stopped; /* set by the collector */
	u64 threads_adopted;
	u64 samples_of_others; /* in no recording; with it, the kernel's count of runs can be checked */
};

/* What is fixed at load time: the daemon's client if there is one, and --trace. */
struct ts_owner {
	u64 capabilities;
	u32 is_set, uid, gid, traces;
};

/* By process slot, in a recording that has an owner. */
struct ts_process {
	u64 closed_since; /* it is in an exec that may change its identity, or it is gone */
	u32 is_gone;
	/* If a thread's start is lost, its process's slot can be given away; so these say whose it is. */
	u32 pid;
	u32 sealed_pid; /* the same, if all its threads have no_new_privs for good */
	u32 unused;
};

enum ts_sample_kind { TS_SAMPLE_RUNNING, TS_SAMPLE_PREEMPTED, TS_SAMPLE_WAIT_STACK };

/* Sent up to the last counter that is in use. */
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
	u16 is_in_probe; /* it interrupted an instruction that the kernel runs out of line */
	u16 kind;
	u64 counts[TS_MAX_COUNTERS]; /* since the thread's last sample */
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
	TS_SLEEPER,
	TS_SIGNAL,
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

/* A thread that was asleep at attach. */
struct ts_sleeper {
	struct ts_event event;
	u64 ticket;
	struct ts_cursor cursor;
	u64 saved[21];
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
	TS_OF_LIBRARY = 256,	   /* it is in a function of MPI or OpenSHMEM */
	TS_JUMPS = 512,		   /* it leaves for another function, and not for the caller */
};

struct ts_function {
	struct ts_shape shape;
	u32 abi;
	s64 layout[TS_LAYOUT_WORDS]; /* see mpi_layout.py; addresses count from the probed instruction */
};

/* A probed instruction. The uprobe's cookie is its index, and above that the link's number. */
struct ts_site {
	u32 timer;
	u16 flags;
	u16 operand;
	u32 bytes_before, bytes_after; /* the extent of its function */
	struct ts_function function;   /* at the entry of a library's */
};

struct ts_marker {
	u64 context, value;
	u32 thread, site;
	u32 is_paused;
	s32 peer;
};

struct ts_traced {
	u64 time, subject, value, detail;
	u32 thread;
	u16 kind, reason; /* of a wait */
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
	u64 entry_sp;	    /* for a kernel timer, when it began */
	u64 return_address; /* what stood at entry_sp */
	u32 thread; /* written last; 0 in a free row */
	u32 timer;
	u32 outer_row;
	u32 slot;
	u64 unreturned;
	u64 overlapped; /* a context of the runtime that was still open when this one returned */
	s64 heap_at_entry;
	u64 traced; /* of its open call: 1 if the start was sent; 2 + the measured time if that was in a pause */
};

struct ts_row_counts {
	s64 words[TS_MAX_COUNTERS];
};

/* The top bits of a kernel timer. The low ones say which of its class it is. */
enum ts_class {
	TS_CLASS_SYSCALL = 0x80,
	TS_CLASS_OTHER_SYSCALL,
	TS_CLASS_FAULT,
	TS_CLASS_IRQ,
	TS_CLASS_VECTOR,
	TS_CLASS_SOFTIRQ,
	TS_CLASS_TRACEPOINT,
	TS_CLASS_FUNCTION,
	TS_CLASS_SITE_PROBE,
};

/* Lower reasons are the numbers of system calls. */
enum ts_wait { TS_WAIT_PREEMPTED = 0x1000, TS_WAIT_STOPPED, TS_WAIT_DISK, TS_WAIT_FAULT, TS_WAIT_OTHER };

struct ts_wait_row {
	u64 key; /* 0 in a row for one wait, which the collector frees once it is done */
	u64 context;
	u64 ticket; /* names its stack; 0 for none */
	s64 count;
	s64 blocked, runnable; /* as `elapsed` in a timer's row */
	u32 thread;	       /* written last; 0 in a free row */
	u32 slot, reason, is_done;
};

struct ts_place {
	u32 hash, row;
};

struct ts_preemption {
	u64 context, callers, leaf;
	u32 generation, end;
	u32 thread; /* 0 if there is none */
	u32 padding;
};

/* Beside each slot, what the program must not write. The collector clears it for the next thread. */
struct ts_thread {
	u64 counts[TS_MAX_COUNTERS], counts_sampled[TS_MAX_COUNTERS];
	u64 cpus_allowed[TS_CPU_WORDS], cpus_used[TS_CPU_WORDS];
	u64 waiting_since, running_since, unsampled_time;
	u64 credit_from;
	u64 waits_not_walked;
	struct ts_place places[TS_PLACES]; /* where it has blocked lately */
	struct ts_preemption preempted;
	u32 wait_row, is_runnable;
	u32 last_cpu, migrations;
	u64 is_untraced; /* beside a process's slot; set by the collector, until the next exec */
};

struct ts_cpu {
	u64 outsider; /* the running task, if that is known not to be a member */
	u64 counts[TS_MAX_COUNTERS];
	u32 missed[TS_MAX_COUNTERS]; /* what multiplexing hides for each event counted, in fixed point */
	u64 padding[3];
};
