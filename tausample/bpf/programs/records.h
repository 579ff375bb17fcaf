/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The structures that the programs and Python exchange. A test compares bpf/layouts.py and
 * backend/records.py with this file.
 */
#pragma once

#include "../../symbolize/unwind/rule.h"
#include "../../runtime/abi/slot.h"
#include "../../runtime/abi/calls.h"

#define TS_MAX_KERNEL_FRAMES 127
#define TS_MAX_MAPPINGS 256
#define TS_STACK_COPY_BYTES 65536
#define TS_TEXT_BYTES 4096
#define TS_CPU_WORDS 16
#define TS_MAX_WAIT_ROWS 131072
#define TS_SCALE_BITS 10
#define TS_RECENT_WAITS 4
#define TS_CLASS_SHIFT 24
#define TS_FIRST_REPORT 0x90000000 /* a marker's `site` is this plus a ts_report */

/* The settings and the loss counts of a recording. */
struct ts_state {
	/* Set by the collector. */
	u64 begin; /* the end of --delay */
	u32 starts_paused, by_call_site;
	u32 holds_root; /* the root process is not the program until its exec */
	u32 measures_waits, takes_stacks, samples_a_counter;
	u32 counter_count;
	u32 wait_rows_freed;
	u32 is_root_refused; /* set by the programs */
	u32 root_pid, collector_pid;
	u32 is_final_scan; /* the task iterator reports each traced task's status, and adopts none */
	/* Set by the programs. */
	u32 pid_level; /* of the collector's PID namespace */
	u32 last_thread, last_image, last_slot, last_timer_row;
	u32 last_wait_row, wait_rows_made;
	u32 python_epoch; /* set by the collector: 0 until there is an interpreter; a new one has all sent again */
	u64 user_namespace; /* the collector's */
	u64 threads_started, threads_ended;
	u64 samples_seen, samples_lost, samples_skipped, events_lost, threads_lost;
	u64 timer_calls_lost, timer_calls_overflowed, markers_lost, samples_paused, waits_lost;
	u64 threads_dropped, threads_without_slot, python_walks_dropped;
	u64 trace_events_lost, trace_messages_lost;
	u64 trace_is_stopped; /* set by the collector */
	u64 threads_adopted;
	u64 samples_of_others; /* not recorded; it lets a test check the kernel's count of runs */
};

/* The constants that are fixed at load time: the daemon's client if there is one, and --trace. */
struct ts_owner {
	u64 capabilities;
	u32 is_set, uid, gid, traces;
};

/* Whether the daemon's client may see a process's mappings. There is one for each process slot. */
struct ts_process {
	u64 closed_since; /* when it began an exec that may change its identity, or ended; else 0 */
	u32 is_gone;
	/*
	 * If a thread's start event is lost, its process's slot can be given to another process. So the
	 * two pids say whose slot it is.
	 */
	u32 pid;
	u32 sealed_pid; /* the same, if all its threads have no_new_privs for good */
	u32 unused;
};

enum ts_sample_kind { TS_SAMPLE_RUNNING, TS_SAMPLE_PREEMPTED, TS_SAMPLE_WAIT_STACK };

/* A sample whose stack BPF has walked. It is sent only up to the last counter in use. */
struct ts_sample {
	u64 time;
	u64 context;
	u64 callers;	  /* the hash of a ts_chain or of a ts_joined_chain; 0 for none */
	u64 kernel_chain; /* the same for the kernel's stack */
	u64 leaf;
	u64 weight;
	u32 thread;
	u32 generation; /* the version of the address space that the walk used */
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
	TS_STACK_COPY_SAMPLE,
	TS_SLEEPER,
	TS_SIGNAL,
	TS_PYTHON_CHAIN,
	TS_JOINED_CHAIN,
	TS_PYTHON_SITE,
	TS_DESCRIPTION_PIECE,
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
	u64 peak_pages; /* of the process, if this is its end and they are known */
	char name[16];
};

/* A piece of a new program's arguments or environment. */
struct ts_text {
	struct ts_event event;
	u64 size;
	char text[TS_TEXT_BYTES];
};

/* A chain of callers, innermost first. It is sent once, and only up to its last frame. */
struct ts_chain {
	struct ts_event event;
	u64 hash;
	u64 frames[TS_MAX_FRAMES];
};

/*
 * A sample whose walk BPF could not finish, for deferred unwinding. It is sent only up to the end of
 * the stack copy. Its `callers` is the hash of a ts_python_chain, or 0.
 */
struct ts_stack_copy_sample {
	struct ts_event event;
	struct ts_sample sample;
	struct ts_cursor cursor; /* where the walk is to continue */
	u32 depth;		 /* how many frames have been walked */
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

/* The key of a heuristic rule, for code that the unwind table does not cover. */
struct ts_hint_key {
	u32 first_row;
	u32 address;
	u32 is_for_stretch; /* it holds for the whole row that starts at that address */
};

/* What a probe point does. */
enum ts_probe_flag {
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
	TS_BY_CALL_SITE = 1024,	   /* the calls of each line have a row of their own */
	TS_SITE_IS_BODY = 2048,	   /* its first argument is a function, which stands for the call site */
};

/* How to read the arguments of a function of MPI or OpenSHMEM. */
struct ts_function {
	struct ts_shape shape;
	u32 abi;
	s64 layout[TS_LAYOUT_WORDS]; /* see mpi_layout.py; addresses count from the probed instruction */
};

/*
 * A probe point: what to do at a probed instruction. The low half of a uprobe's cookie is the point's
 * index, and the high half is the link's number.
 */
struct ts_probe_point {
	u32 timer;
	u16 flags;
	u16 operand;
	u32 bytes_before, bytes_after; /* the extent of its function */
	struct ts_function function;   /* set at the entry of a library's function */
};

/* A single value. `site` says what it is: a probe point's index, a kernel timer or a report. */
struct ts_marker {
	u64 context, value;
	u32 thread, site;
	u32 is_paused;
	s32 peer;
};

/* An event of --trace. */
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
	u64 hits; /* the calls, with those during a pause */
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
	u64 call_site; /* a return address or a ts_python_site's hash, in a row for the calls of one line */
	/*
	 * For --trace: 1 if the open call's start was sent, or 2 + the measured time if it began in a
	 * pause.
	 */
	u64 traced;
};

/* A timer row's totals on the counters, each made as `elapsed` is. */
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
	TS_CLASS_BCC,
};

/* Why a thread waits. A reason below these is the number of a system call. */
enum ts_wait { TS_WAIT_PREEMPTED = 0x1000, TS_WAIT_STOPPED, TS_WAIT_DISK, TS_WAIT_FAULT, TS_WAIT_OTHER, TS_WAIT_GIL };

/* The sum of one thread's waits with one context, reason and stack. */
struct ts_wait_row {
	u64 key; /* 0 in a row for one wait, which the collector frees once it is done */
	u64 context;
	u64 ticket; /* identifies the sample that has its stack; 0 for none */
	s64 count;
	s64 blocked, runnable; /* as `elapsed` in a timer's row */
	u32 thread;	       /* written last; 0 in a free row */
	u32 slot, reason, is_done;
};

/* Where a thread has blocked lately, and the row that it used there. */
struct ts_recent_wait {
	u32 hash, row;
};

/* The stack at which a thread was preempted. It is sent when the thread runs again. */
struct ts_preemption {
	u64 context, callers, leaf;
	u32 generation, end;
	u32 thread; /* 0 if there is none */
	u32 padding;
};

/*
 * A thread's state that the program must not be able to write, under the same index as its ts_slot. The
 * collector clears it for the next thread.
 */
struct ts_thread {
	u64 counts[TS_MAX_COUNTERS], counts_sampled[TS_MAX_COUNTERS];
	u64 cpus_allowed[TS_CPU_WORDS], cpus_used[TS_CPU_WORDS];
	u64 waiting_since, running_since, unsampled_time;
	u64 ran_before_wait; /* the kernel's count of its CPU time, when its open wait began */
	u64 credit_from;
	u64 waits_not_walked;
	struct ts_recent_wait recent_waits[TS_RECENT_WAITS];
	struct ts_preemption preempted;
	u32 wait_row, is_runnable;
	u32 last_cpu, migrations;
	u64 is_untraced; /* In a process's slot: the collector has turned --trace off for it, until its next exec */
	u64 python_state; /* the address of the interpreter's state for it, as last found */
};

struct ts_cpu {
	u64 untraced_task; /* the running task, if it is known not to be traced */
	u64 counts[TS_MAX_COUNTERS];
	u32 missed[TS_MAX_COUNTERS]; /* the events that multiplexing hides for each one counted, in fixed point */
	u64 ticks; /* of its clock in traced threads, to choose those that are sampled at a lowered rate */
	u64 padding[2];
};
