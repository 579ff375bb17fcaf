/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The runtime's core: the connection to the collector, the clock, each thread's rows in the arena,
 * timers and events. The other folders build on it, and each has a header of its own.
 */
#pragma once

#include "base.h"
#include "names.h"

/* connection.c */

#define MOST_FEATURES 5

struct thread;
/* What a feature does when a timer opens or closes. See features.h. */
typedef void (*edge_hook)(struct thread *thread, bool is_entry);

enum state { UNCONNECTED, CONNECTING, CONNECTED, FAILED };

/*
 * The process's connection to the collector. It is all zero again in a forked child, which must not
 * write its parent's totals.
 */
struct process {
	u32 arena_epoch; /* numbers the arenas of this process and its parents; 0 until connected */
	u32 state;
	u32 is_toggling;
	u32 pid;	 /* 0 if unknown. A child of vfork shares all this, but has another */
	u32 is_crowded;	 /* waiting for room for a thread has been in vain */
	u64 early_losses;
	u64 early_calls; /* by signal handlers, while it was connecting */
	struct ts_settings settings;
	struct ts_arena *arena;
	struct ts_slot *slots;
	struct ts_trace *trace;			 /* null without --trace */
	edge_hook edge_hooks[MOST_FEATURES + 1]; /* ends with a null */
} __attribute__((aligned(PAGE_BYTES)));

extern struct process process;

/* What the collector has asked of each process, through its variable. See runtime.Requests. */
extern struct requests {
	u32 letters; /* a bit for each of a to z */
	u32 filters; /* the number of seccomp filters that the collector is under too */
} asked;

/* The core's own requests. The other letters are those of features. */
#define WRAP_MPI 'm'	    /* and OpenSHMEM */
#define WAIT_FOR_PROBES 'r' /* do the start-up handshake, so as to have uprobes before running */

INLINE bool is_requested(char letter)
{
	return asked.letters >> (letter - 'a') & 1;
}

/*
 * Finds the collector, and does the start-up handshake. Returns false unless this copy of the
 * runtime has a collector to serve. The constructor calls it.
 */
bool start_connection(char **variables);
bool has_collector(void);
/* Fetches the process's arena, if it has none yet. Returns whether it has one. */
bool connect_process(void);
u32 current_tid(void);
/* The running thread's id as the C library has it, which takes no system call. 0 if unknown. */
u32 tid_in_c_library(void);
/* Such a child must not record: it would take the memory that it shares with its parent for its own. */
bool is_child_of_vfork(void);

/* clock.c */

u64 monotonic_time(void);
void set_paused(bool is_paused);

INLINE u64 read_ticks(void)
{
	return process.settings.uses_tsc ? read_tsc() : monotonic_time();
}

/* Returns whether the process is neither paused nor within --delay. It reads the clock only with a delay. */
INLINE bool is_measuring(void)
{
	return !(LOAD(process.settings.clock) & 1) &&
	       !(process.settings.begin && read_ticks() < process.settings.begin);
}

/*
 * A reading of the clock: the ticks, the ticks without pauses, and whether a call that starts now
 * is counted.
 */
struct moment {
	u64 ticks, measured;
	bool counts;
};

INLINE struct moment read_clock(void)
{
	/*
	 * Load the clock word first: a pause that began after the ticks were read would lie in
	 * their future.
	 */
	u64 clock = LOAD(process.settings.clock), ticks = read_ticks();
	bool is_early = ticks < process.settings.begin;
	u64 measured = ts_measured_time(clock, is_early ? process.settings.begin : ticks);

	return (struct moment){ticks, measured, !is_early && !(clock & 1)};
}

/* rows.c */

/* The runtime's state for one thread. */
struct thread {
	/*
	 * These three hold an arena_epoch + 1, since a thread's memory is zero before the loader
	 * has set it up.
	 */
	u32 admitted_in;
	u32 quick_in;	 /* if the settings allow the quick paths */
	u32 refused_in;	 /* if there was no room for it */
	u32 failures;	 /* to find a page, since the last success */
	u64 busy;	 /* the stack pointer of the call that is in the runtime */
	struct ts_total *top; /* the open rows, linked by frame.outer, are the timer stack */
	struct ts_slot *slot;
	struct ts_total **buckets;
	struct ts_total *spare_row;
	struct ts_entry *entry;
	u64 *log;
	u64 changed_at;
	u64 unsettled; /* a uprobe timer's context that BPF has declined to close */
	u32 number; /* Tau_get_thread()'s answer + 1 */
	u32 kokkos_regions;
	u32 open_by_hand;
	u32 excused_stops; /* of timers that a parent process started */
	struct ts_trace_block *block;
	u64 blocks_freed; /* when it took that */
};

extern __thread struct thread this_thread __attribute__((tls_model("initial-exec")));

/* The program's call into the runtime: where its return address lies, and what that address is. */
struct caller {
	u64 sp, pc;
};

#define CALLER ((struct caller){RETURN_ADDRESS_PLACE, (u64)__builtin_return_address(0)})

struct thread *enter_slowly(u64 sp);
/* Counts a lost call, after enter_runtime() has refused a start or an event. */
void count_refusal(void);
/*
 * Returns whether `sp` is on the signal stack and `frame` is not, so that a handler has interrupted
 * `frame`.
 */
bool is_interrupted(u64 frame, u64 sp);
/*
 * add_row() makes a row, and row_for() finds or makes one. Both return null if there is no room,
 * which row_for() counts as a lost call.
 */
struct ts_total *add_row(struct thread *thread, u32 kind, u64 key, u64 parent, u64 subject,
			 struct name *name, u64 call_site);
struct ts_total *row_for(struct thread *thread, u32 kind, u64 parent, u64 subject, struct name *name);

/*
 * Marks the thread as inside the runtime, and returns its state; leave_runtime() must follow.
 * Returns null if this call is not to be measured.
 */
INLINE struct thread *enter_runtime(u64 sp)
{
	struct thread *thread = &this_thread;

	if (UNLIKELY(thread->admitted_in != process.arena_epoch + 1 || thread->busy))
		return enter_slowly(sp);
	thread->busy = sp;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return thread;
}

/* enter_runtime() for the quick paths. It returns null wherever more than the usual would have to be done. */
INLINE struct thread *enter_quickly(u64 sp)
{
	struct thread *thread = &this_thread;

	if (UNLIKELY(thread->quick_in != process.arena_epoch + 1 || thread->busy))
		return NULL;
	thread->busy = sp;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return thread;
}

INLINE void leave_runtime(struct thread *thread)
{
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	thread->busy = 0;
}

/* Hashes two words. */
INLINE u64 mix(u64 first, u64 second)
{
	unsigned __int128 product = (unsigned __int128)(first ^ second) * 0x9e3779b97f4a7c15ULL;

	return (u64)product ^ (u64)(product >> 64);
}

/*
 * Returns the link that points, or would point, to a key's row. A bucket is a binary tree on the
 * key's bits, so the table never has to be resized.
 */
INLINE struct ts_total **place_of(struct thread *thread, u64 key)
{
	struct ts_total **place = &thread->buckets[(key >> 54) % TS_BUCKETS];

	for (u64 bits = key >> 12; *place && UNLIKELY((*place)->frame.context != key); bits >>= 1)
		place = &(*place)->next[bits & 1];
	return place;
}

INLINE u64 key_of(u32 kind, u64 parent, u64 subject)
{
	return ts_context_word(mix(mix(parent, process.settings.salt + kind), subject), parent);
}

/*
 * Adds a value to a row's moments, in integers. Floating point would have to hide its exceptions
 * from the program, at several times the cost.
 */
INLINE void add_whole_number(struct ts_total *row, s64 value)
{
	unsigned __int128 squares = (unsigned __int128)row->high_squares << 64 | row->low_squares;

	squares += (unsigned __int128)((__int128)value * value);
	row->low_squares = (u64)squares, row->high_squares = (u64)(squares >> 64);
	row->whole_sum += (u64)value;
	row->least = !row->calls || value < row->least ? value : row->least;
	row->most = !row->calls || value > row->most ? value : row->most;
	STORE(row->calls, row->calls + 1);
}

/* timers.c */

#define USER_GROUP 0x80000000UL
#define USER_TIMER "TAU_USER"
#define USER_PHASE "TAU_USER|TAU_PHASE"

extern u64 disabled_group_bits;

void start_timer(struct name *name, struct caller caller);
void stop_timer(struct name *name, struct caller caller);
void start_named(struct text text, const char *groups, struct caller caller);
void stop_named(struct text text, struct caller caller);
void stop_innermost(struct caller caller);
void stop_all(struct caller caller);
void time_iteration(struct text text, const char *groups, bool starts, struct caller caller);
/* Returns the thread's context hash, after closing the timers that longjmp or an exception has left. */
u64 present_context(struct thread *thread, struct caller caller);
void measure_call_cost(void);
/* Traps into BPF, which closes the uprobe timers below `sp` and updates the thread's counters. */
void tausample_settle(u64 sp) __attribute__((visibility("protected")));

/* events.c */

/* Adds a value to an event. */
void trigger(struct name *event, double value, struct caller caller);
void set_metadata(struct text key, struct text value);
/* Tells the collector a name, such as an unsupported function's, in a row of that ts_row_kind. */
void remark(u32 kind, const char *text);
/* Adds a warning to the recording. `code` is one of those in catalog/libtausample.py. */
void note(const char *code);
