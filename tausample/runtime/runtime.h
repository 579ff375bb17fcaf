/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The runtime's own interfaces. It runs before the C library is initialised, inside signal
 * handlers, and in glibc and musl programs alike. So it takes no lock that a call could wait on
 * (but see blocks.c), allocates nothing from the heap, and makes its own system calls, which also
 * leaves errno alone.
 */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>

#include "arena.h"
#include "trace_kinds.h"
#include "x86_64.h"

#pragma GCC visibility push(hidden)

#define INLINE static inline __attribute__((always_inline))
#define RARE __attribute__((noinline, cold))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)
#define CLAIM(place, old, new) __sync_bool_compare_and_swap(&(place), old, new)
#define LONGEST_NAME 4096

/* The kernel copies the set before it looks at the invalid command. */
INLINE bool is_readable(const u64 *word)
{
	return system_call(SYS_rt_sigprocmask, -1, (long)word, 0, sizeof(*word), 0) == -EINVAL;
}

/* exports.c */

struct binding {
	void *target;
	u64 is_own;
	void *own;
	const char *name;
};

/* Defines an exported function. build_native.py finds these for the empty defaults. */
#define EXPORT(result, name, ...)                                                          \
	static __attribute__((used)) result own_##name(__VA_ARGS__);                                             \
	static __attribute__((used)) struct binding binding_##name = {0, 0, own_##name, #name}; \
	JUMP_THROUGH(#name, "binding_" #name, "own_" #name);                                             \
	static result own_##name(__VA_ARGS__)

#define NEEDLESS(name)           \
	EXPORT(long, name, void) \
	{                        \
		return 0;        \
	}

#define UNSUPPORTED(name)                          \
	EXPORT(long, name, void)                   \
	{                                          \
		remark(TS_KIND_UNSUPPORTED, #name); \
		return 0;                          \
	}

void *bind_export(struct binding *binding, u64 caller);
bool is_defined_elsewhere(const char *name);
void tausample_settle(u64 sp) __attribute__((visibility("protected")));

/* loaded.c */

void count_start_up_objects(void);

/* names.c */

enum name_kind { TIMER_NAME, EVENT_NAME, CONTEXT_EVENT_NAME, GROUP_NAME, OTHER_NAME };

/* What the API hands out as a handle. It is private memory, so it stays valid across fork. */
struct name {
	u64 hash;
	struct name *next[2];
	u64 published; /* the generation, and the offset in that arena */
	union {
		u64 group_bits;
		s64 live_bytes; /* of an allocation class */
	};
	struct name *group; /* the first in `detail` */
	u32 kind;
	u32 length;
	bool is_disabled;
	const char *detail; /* a timer's groups, or a metadata value */
	char text[];
};

struct text {
	const char *start;
	size_t length;
};

/* A name that is being put together. */
struct draft {
	size_t length;
	char bytes[LONGEST_NAME + 1];
};

extern char *name_memory;

struct text text_of(const char *string);
struct text append(struct draft *draft, struct text text);
struct text append_index(struct draft *draft, long index);
/* These give null with no collector or no room. The first `detail` given for a timer holds. */
struct name *name_for(enum name_kind kind, struct text text, const char *detail);
struct name *timer_name(struct text text, const char *groups, u64 group_bits);
struct name *timer_called(const char *string, const char *groups);
u32 publish(struct name *name);

/* Null unless the program's handle is one of ours. */
INLINE struct name *as_name(const void *handle)
{
	return name_memory && (u64)handle - (u64)name_memory < TS_NAME_BYTES ? (void *)handle : NULL;
}

/* connection.c */

enum state { UNCONNECTED, CONNECTING, CONNECTED, FAILED };

/* All zero again in a forked child, which must not write its parent's totals. */
struct process {
	u32 generation; /* 0 until connected */
	u32 state;
	u32 is_toggling;
	u32 pid;	 /* 0 if unknown. A child of vfork shares all this, but has another */
	u32 is_crowded;	 /* waiting for room for a thread has been in vain */
	u64 early_losses;
	u64 early_calls; /* by signal handlers, while it was connecting */
	struct ts_settings settings;
	struct ts_arena *arena;
	struct ts_slot *slots;
} __attribute__((aligned(PAGE_BYTES)));

extern struct process process;

bool has_collector(void);
bool connect_process(void);
void *map_memory(size_t size, int flags, long fd);
/* Private memory for whichever thread asks first. `place` stays null if there is none. */
void map_once(char **place, size_t size);
const char *after_prefix(const char *text, const char *prefix);

/* clock.c */

u64 monotonic_time(void);
void set_paused(bool is_paused);

INLINE u64 read_ticks(void)
{
	return process.settings.uses_tsc ? read_tsc() : monotonic_time();
}

/* Neither paused nor within --delay. It reads the clock only if there is a delay. */
INLINE bool is_measuring(void)
{
	return !(LOAD(process.settings.clock) & 1) &&
	       !(process.settings.begin && read_ticks() < process.settings.begin);
}

struct moment {
	u64 ticks, measured;
	bool counts;
};

INLINE struct moment read_clock(void)
{
	/* The word first: a pause that began after the ticks were read would lie in their future. */
	u64 clock = LOAD(process.settings.clock), ticks = read_ticks();
	bool is_early = ticks < process.settings.begin;
	u64 measured = ts_measured_time(clock, is_early ? process.settings.begin : ticks);

	return (struct moment){ticks, measured, !is_early && !(clock & 1)};
}

/* rows.c */

struct thread {
	/* These hold the generation + 1. Before the loader has set up a thread, its memory is zero. */
	u32 admitted_in;
	u32 quick_in;	 /* if the settings allow the quick paths */
	u32 refused_in;	 /* if there was no room for it */
	u64 busy;	 /* the stack pointer of the call that is in the runtime */
	struct ts_total *top; /* the open rows, linked by frame.outer, are the timer stack */
	struct ts_slot *slot;
	struct ts_total **buckets;
	struct ts_total *spare_row;
	struct ts_entry *entry;
	u64 *log;
	u64 changed_at;
	u64 unsettled; /* a probe context that BPF would not close */
	u32 failures; /* to find a page, since the last success */
	u32 number;   /* Tau_get_thread()'s answer + 1 */
	u32 kokkos_regions;
	u32 open_by_hand;
	u32 excused_stops; /* of timers that a parent process started */
	struct ts_trace_block *block;
	u64 blocks_freed; /* when it took that */
};

extern __thread struct thread this_thread __attribute__((tls_model("initial-exec")));

/* The program's call into the runtime. */
struct caller {
	u64 sp, pc;
};

#define CALLER ((struct caller){RETURN_ADDRESS_PLACE, (u64)__builtin_return_address(0)})

struct thread *enter_slowly(u64 sp);
/* After enter_runtime() has refused a start or an event. */
void count_refusal(void);
bool is_interrupted(u64 frame, u64 sp);
/* Both give null if there is no room; row_for() counts that as a lost call. */
struct ts_total *add_row(struct thread *thread, u32 kind, u64 key, u64 parent, u64 subject,
			 struct name *name, u64 call_site);
struct ts_total *row_for(struct thread *thread, u32 kind, u64 parent, u64 subject, struct name *name);

/* Null if this call is not to be measured. Otherwise leave_runtime() must follow. */
INLINE struct thread *enter_runtime(u64 sp)
{
	struct thread *thread = &this_thread;

	if (UNLIKELY(thread->admitted_in != process.generation + 1 || thread->busy))
		return enter_slowly(sp);
	thread->busy = sp;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return thread;
}

/* The same, but it gives up wherever that would have to do more. */
INLINE struct thread *enter_quickly(u64 sp)
{
	struct thread *thread = &this_thread;

	if (UNLIKELY(thread->quick_in != process.generation + 1 || thread->busy))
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

INLINE u64 mix(u64 first, u64 second)
{
	unsigned __int128 product = (unsigned __int128)(first ^ second) * 0x9e3779b97f4a7c15ULL;

	return (u64)product ^ (u64)(product >> 64);
}

/* A bucket is a binary tree on the key's bits, so it never has to be resized. */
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

/* Floating point would have to hide its exceptions from the program, at several times the cost. */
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

extern u64 disabled_group_bits;

void start_timer(struct name *name, struct caller caller);
void stop_timer(struct name *name, struct caller caller);
void start_named(struct text text, const char *groups, struct caller caller);
void stop_named(struct text text, struct caller caller);
void stop_innermost(struct caller caller);
void stop_all(struct caller caller);
void time_iteration(struct text text, const char *groups, bool starts, struct caller caller);
u64 present_context(struct thread *thread, struct caller caller);
void measure_call_cost(void);

/* wrapped.c */

/* The collector leaves such a function's frame out of stacks; all else of ours is overhead. */
#define FORWARDS __attribute__((section("tausample_forwards"), noinline))

/* Both are for a thread that has entered the runtime. Null means that no timer was opened. */
struct ts_total *open_wrapped(struct thread *thread, struct name *name, struct caller caller);
void close_wrapped(struct thread *thread, struct ts_total *opened);

/* events.c */

void trigger(struct name *event, double value, struct caller caller);
void set_metadata(struct text key, struct text value);
void remark(u32 kind, const char *text);

/* blocks.c */

void close_table_room(void);

/* heap.c */

void publish_heap(const struct thread *thread);
/* Under --memory, for the innermost timer. */
void note_heap_at_edge(struct thread *thread, bool is_entry);

/* trace.c. All are for a thread that has entered the runtime, under --trace. */

#define TRACES UNLIKELY(process.settings.trace_page)

bool trace_event(struct thread *thread, u32 kind, u64 ticks, u64 subject, u64 value, u32 detail);
void trace_entry(struct thread *thread, struct ts_total *row, u64 ticks, bool is_measured);
void trace_exit(struct thread *thread, struct ts_total *row, u64 ticks);
/* For a row of another thread's. */
void trace_exit_of(struct thread *thread, u32 entry, struct ts_total *row, u64 ticks);
void trace_heap(struct thread *thread, u64 in_use);

/* tau_api.c */

#define USER_GROUP 0x80000000UL
#define USER_TIMER "TAU_USER"
#define USER_PHASE "TAU_USER|TAU_PHASE"

void enable_groups(u64 bits, bool is_enabled);
void enable_group_named(struct text group, bool is_enabled);

/* next_definitions.c */

void hide_unbacked_wrappers(void);

/* kokkos.c */

void serve_old_kokkos(char **variables);
