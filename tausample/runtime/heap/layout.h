/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The arena's section for --memory: the live blocks, and their allocation sites. The collector
 * reads it after the process has ended. A test compares reader.py with this file.
 */
#pragma once

#include "../abi/arena.h"
#include "values.h"

#define TS_SHARDS 64
#define TS_SITE_BITS 18
#define TS_SITES (1 << TS_SITE_BITS)
#define TS_SITE_BUCKETS 16384
#define TS_SITE_FRAMES (8 << 20)
#define TS_LONGEST_PATH 128
/* From this bit up, a frame holds a mark: 16 bits of its file's build id, since libraries reuse addresses. */
#define TS_MARK_SHIFT 48
/* In place of the outermost frame of a stack that is not whole. */
#define TS_CUT_FRAME 1
/* A shard's `table` is an offset in `tables`, with the logarithm of the table's length in these bits. */
#define TS_TABLE_BITS 63

/*
 * An allocation site: a stack under a timer context, in all threads. Site 0 has the blocks that got
 * no site, as during a pause.
 */
struct ts_heap_site {
	u64 key, context;
	u64 bytes;
	u64 bytes_at_peak, peak; /* unless `peak` is the heap's, `bytes` has not changed since that */
	u32 first_frame, depth;
	u32 next[2];
	u64 padding;
};

struct ts_block {
	u64 address; /* 0 in an unused cell of a table */
	u64 word;    /* (size + 1) << TS_SITE_BITS | site */
};

/* One shard of the live blocks: a hash table with open addressing, and its lock. */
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
	u64 last_traced; /* `in_use`, when it last went into the trace */
	char padding[4096 - 10 * sizeof(u64)];
	struct ts_shard shards[TS_SHARDS];
	u32 buckets[TS_SITE_BUCKETS];
	struct ts_heap_site sites[TS_SITES];
	u64 frames[TS_SITE_FRAMES]; /* innermost first. Some may be lines of Python; see python/layout.h */
	char tables[];
};
