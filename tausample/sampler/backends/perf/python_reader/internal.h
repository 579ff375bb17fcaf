/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of the reader of Python frames share. All but the notices need the reader's lock. */
#pragma once

#define TS_PYTHON_TABLE_BYTES (4 << 20)
#define TS_PYTHON_FUNCTION static inline

#include "../../../../symbolize/python/reader.h"
#include "../../../../symbolize/python/threads.h"
#include "../reader/threads.h"
#include "python_reader.h"

#define MILLISECOND 1000000ULL
#define PAGE_BYTES 4096
#define MOST_SPANS 128
/* Readings that are closer than this count as one look at their thread. */
#define LONGEST_BURST 200000
/* A sample is matched with at most this many readings on either side of it. */
#define NEAR_READINGS 1024
/* A code object's contents that were read while they were being freed do not come out the same twice. */
#define DESCRIPTIONS_TO_CONFIRM 2

/* The part of one page that recent walks have read. */
struct span {
	u64 page;
	u16 start, end;
	u16 idle_walks;
	bool is_copied;
};

/* A thread's spans. They are copied in one system call before a walk, as if at one moment. */
struct plan {
	struct span spans[MOST_SPANS];
	u32 count;
};

/* The way to a process's memory. It is the context of a struct ts_python_walk. */
struct memory {
	s32 tid, fd;
	int error;	   /* the errno of the last failure */
	struct plan *plan; /* if null, each read is a system call */
	u8 (*pages)[PAGE_BYTES]; /* the copies of the plan's spans */
};

/* A code object, for as long as one stays at its address. */
struct code {
	u64 address, identity, bytecode, key;
	u32 size;
	u32 references;
	u64 first_seen, last_seen, described_at;
	u32 descriptions; /* how often its contents were read, with this result */
	u32 predecessors; /* how many others have been seen at its address */
	u32 epoch;	  /* in which its description was given out */
	bool is_unique;	  /* its identity proves its contents */
	bool is_gone;
};

struct frame {
	u64 address;
	u64 bytecode; /* the copy that its thread runs */
	struct code *code;
	u32 instruction;
	bool is_entry;
	/* The evidence that the next frame has called it; see calls.c. */
	bool is_held, has_lasted;
};

/* The frames of a reading, innermost first. A thread's equal readings share them. */
struct stack {
	u64 hash;
	u64 first_seen, last_seen;
	u32 references, depth;
	bool is_whole;
	bool may_call_kernel;
	u32 stand_ins;	 /* how many samples it has stood in for */
	s64 unexplained; /* the time that its readings stand for, and that no sample or wait does */
	struct frame frames[];
};

/* The result of one walk. */
struct walked {
	u32 depth;
	bool is_whole;
	bool is_current;   /* as far as can be told, the innermost frame was running when it was copied */
	bool has_new_code; /* that has taken the place of other code */
	struct frame frames[TS_PYTHON_MAX_FRAMES]; /* each holds a reference to its code */
};

struct reading {
	u64 time;
	u64 weight; /* the time that it stands for */
	struct stack *stack;
};

struct process {
	u32 pid;
	u64 serial; /* unlike that of any other process or program */
	int memory_fd;
	bool is_nested, is_refused;
	struct ts_python_interpreter interpreter;
	struct ts_map codes; /* by address */
	u64 first_read_at;
	u64 loops, matched_loops; /* in its samples; and those whose pointer has led to a frame */
	u64 replaced_at;     /* when a code object was last found in the place of another */
};

struct thread {
	struct process *process;
	u32 tid, own_tid;
	u64 state, pthread; /* `state` is 0 until it is found */
	u64 searched_at, search_pause;
	u64 read_at, active_until;
	u64 lacked_at; /* the time of its last sample that had unknown frames */
	struct plan plan;
	struct ts_buffer readings; /* of struct reading, the oldest first */
	struct ts_map stacks;	   /* by hash */
};

struct notice {
	u32 pid, tid;
};

struct ts_python_reader {
	pthread_mutex_t lock;
	struct ts_loop_log *log;
	u64 period;
	u32 cpu_count;
	u64 interval; /* between a thread's readings, at present */
	u64 skipped_time;
	struct ts_map processes, threads; /* by pid and by tid */
	u64 serials;
	struct ts_map calls; /* see calls.c */
	struct ts_buffer loops; /* of struct ts_loops, for the samples that are still to come */
	struct ts_map loop_index; /* by thread and time, their offsets plus 1 */
	u64 indexed;		  /* the bytes that the index covers */

	struct ts_python_news news;
	struct ts_map sent; /* keys and the hashes of chains; and those of pairs, with their first leaf */
	u32 epoch;

	u8 pages[MOST_SPANS][PAGE_BYTES];
	struct ts_buffer description;

	int wake_fd;
	bool is_stopping;
	u64 sampled_time; /* of all threads, Python's or not */
	pthread_mutex_t notice_lock; /* for these */
	struct ts_buffer notices;
	bool is_idle;
};

static inline struct reading *readings_of(const struct thread *thread)
{
	return (struct reading *)thread->readings.data;
}

static inline s64 reading_count(const struct thread *thread)
{
	return (s64)(thread->readings.size / sizeof(struct reading));
}

/* Returns the key of a frame's code, if that is confirmed. */
static inline u64 name_of(const struct frame *frame)
{
	return frame->code->descriptions >= DESCRIPTIONS_TO_CONFIRM ? frame->code->key : TS_PYTHON_UNKNOWN_KEY;
}

static inline u64 distance(u64 first, u64 second)
{
	return first > second ? first - second : second - first;
}

/* memory.c. read_memory returns nonzero on failure. */
void copy_spans(struct memory *memory);
int read_memory(struct memory *memory, void *into, u64 address, u64 size);

TS_PYTHON_INLINE int ts_python_read(struct ts_python_walk *walk, void *into, u64 address, u32 size)
{
	return read_memory((struct memory *)walk->context, into, address, size);
}

/* codes.c */
struct code *code_for(struct ts_python_reader *reader, struct thread *thread, const struct ts_python_code *header,
		      u64 now);
bool was_there(struct ts_python_reader *reader, struct thread *thread, struct code *code, u64 time);
void release_code(void *code);

/* calls.c */
bool is_running(struct memory *memory, const struct ts_python_layout *layout, const struct frame *frame);
bool is_next_to_caller(const struct frame *callee);
bool is_held_by_next(struct memory *memory, const struct ts_python_layout *layout, const struct frame *callee);
void count_call(struct ts_python_reader *reader, const struct frame *callee);
bool is_called_by_next(const struct ts_python_reader *reader, const struct frame *callee);
bool is_worth_watching(const struct ts_python_reader *reader, const struct frame *callee);

/* readings.c */
void read_thread(struct ts_python_reader *reader, struct thread *thread);

/* history.c */
void keep_reading(struct ts_python_reader *reader, struct thread *thread, const struct walked *walked, u64 time);
s64 first_reading_after(const struct thread *thread, u64 time);
void drop_old_readings(struct thread *thread, u64 time);
void drop_all_readings(struct thread *thread);

/* schedule.c. thread_for returns null if the process is not watched. */
struct thread *thread_for(struct ts_python_reader *reader, u32 pid, u32 tid);
void keep_reading_after(struct ts_python_reader *reader, struct thread *thread, u64 time);

/* joining.c */
void drop_old_loops(struct ts_python_reader *reader, u64 time);

/* chains.c */
struct chain {
	u32 depth;
	bool is_whole, has_unknown;
	struct ts_python_frame frames[TS_PYTHON_MAX_FRAMES];
};

void empty_chain(struct chain *chain);
void add_frame(struct chain *chain, u64 key, u32 instruction, bool is_entry);
u32 add_callers(const struct ts_python_reader *reader, struct chain *chain, const struct stack *stack, u32 index);
void add_runs(const struct ts_python_reader *reader, struct chain *chain, const struct stack *stack, u32 index);
u64 send_chain(struct ts_python_reader *reader, const struct chain *chain);

/* matching.c. Returns false if the sample has no Python frames. */
bool find_frames(struct ts_python_reader *reader, struct thread *thread, const struct ts_loops *loops,
		 const struct ts_python_sample *sample, struct chain *chain);
