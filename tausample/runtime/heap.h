/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What --memory adds to the arena: the live blocks, and the places that allocated them. The
 * collector reads it after the process has ended. A test holds heap.py to this file.
 */
#pragma once

#include "arena.h"

#define TS_SHARDS 64
#define TS_SITE_BITS 18
#define TS_SITES (1 << TS_SITE_BITS)
#define TS_SITE_BUCKETS 16384
#define TS_SITE_FRAMES (8 << 20)
#define TS_LONGEST_PATH 128
/* Above a frame's address lie some bits of its file's build id, since addresses get reused. */
#define TS_MARK_SHIFT 48
/* In place of the outermost frame of a stack that is not whole. */
#define TS_CUT_FRAME 1
/* A table's word is its offset in `tables`, with the logarithm of its length in these bits. */
#define TS_TABLE_BITS 63

/* The `subject` of a row of kind TS_KIND_MEMORY, in its low byte. */
enum ts_memory_value {
	TS_MEMORY_ALLOCATE, /* for these two, the rest of it is an index in `sites` */
	TS_MEMORY_FREE,
	TS_MEMORY_IN_USE,
	TS_MEMORY_AT_ENTRY,
	TS_MEMORY_AT_EXIT,
	TS_MEMORY_INCREASE,
	TS_MEMORY_DECREASE,
	TS_MEMORY_CLASS, /* the rest have a name */
	TS_MEMORY_CLASS_IF_LISTED,
	TS_MEMORY_CLASS_LIVE,
	TS_MEMORY_NOT_TRACKED,
};

/* A stack under a context, in all threads. Site 0 has the blocks that got none, as in a pause. */
struct ts_heap_site {
	u64 key, context;
	u64 bytes;
	u64 bytes_at_peak, peak; /* unless `peak` is the heap's, `bytes` has not changed since that */
	u32 first_frame, depth;
	u32 next[2];
	u64 padding;
};

struct ts_block {
	u64 address; /* 0 for a free place */
	u64 word;    /* its size + 1, above its site */
};

/* An open hash table for some of the addresses. */
struct ts_shard {
	u64 table;
	u64 count;
	u32 lock;
	u32 padding[11];
};

struct ts_heap {
	u64 in_use, peak;
	u64 table_room, table_bytes; /* the collector sets the first */
	u64 blocks_lost, stacks_cut;
	u64 site_count, frame_count;
	u64 has_exited;
	char padding[4096 - 9 * sizeof(u64)];
	struct ts_shard shards[TS_SHARDS];
	u32 buckets[TS_SITE_BUCKETS];
	struct ts_heap_site sites[TS_SITES];
	u64 frames[TS_SITE_FRAMES]; /* innermost first */
	char tables[];
};
