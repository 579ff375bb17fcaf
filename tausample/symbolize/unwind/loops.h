/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a sample's registers and stack say about the calls of Python's evaluation loop in it. Python's
 * frames are on the heap, and so not in the sample. But each loop's pointer into the bytecode is.
 */
#pragma once

#include <pthread.h>

#include "walk.h"

#define TS_WORD_SET_BITS 512

/* One call of the loop. */
struct ts_loop {
	u64 instruction; /* an address within the bytecode's present instruction; 0 if there is none */
	u64 is_certain;	 /* or else it is only from the register that usually has it */
	/* A Bloom filter of the values in its registers and its frame, among which is its Python frame. */
	u64 words[TS_WORD_SET_BITS / 64];
};

/* A sample's loops, which follow, innermost first. */
struct ts_loops {
	u64 time;
	u64 shown; /* a hash of the frames, in which all of the interpreter's own are alike */
	u32 tid, count;
	u32 is_in_native; /* the innermost loop has called code that is not the interpreter's */
	u32 is_whole;	  /* the walk has reached the root */
};

/* The loops of the samples that have been walked. */
struct ts_loop_log {
	pthread_mutex_t lock;
	struct ts_buffer records; /* of struct ts_loops */
	struct ts_map pointers;	  /* by a hint's key, where the pointer is at that address */
	struct ts_map votes;	  /* by table, how many addresses have it in each register */
};

static inline u64 ts_loops_size(u32 count)
{
	return sizeof(struct ts_loops) + count * sizeof(struct ts_loop);
}

static inline u32 ts_word_bit(u64 word, u32 which)
{
	return ts_mix(0, word) >> (64 - 16 * (which + 1)) & (TS_WORD_SET_BITS - 1);
}

static inline bool ts_loop_may_hold(const struct ts_loop *loop, u64 word)
{
	u32 first = ts_word_bit(word, 0), second = ts_word_bit(word, 1);

	return loop->words[first / 64] >> first % 64 & loop->words[second / 64] >> second % 64 & 1;
}

/*
 * Logs the walk that this thread has just made. Returns false if that shows the sample to have no
 * Python frames.
 */
bool ts_log_loops(struct ts_loop_log *log, const struct ts_walk *walk, u32 end, u32 tid, u64 time);
void ts_clear_loop_log(struct ts_loop_log *log);
