/* SPDX-License-Identifier: BSD-3-Clause */
/* What libtausample_memory.so calls in libtausample.so. */
#pragma once

#include "heap.h"
#include "runtime.h"

struct path {
	u32 depth;
	u64 frames[TS_LONGEST_PATH + 1];
};

/* One call of the allocator. A realloc has both blocks. */
struct heap_call {
	struct caller caller;
	u64 fp; /* the caller's frame pointer */
	void (*walk)(const struct heap_call *call, struct path *path);
	u64 freed;     /* a block's word, or 0 */
	void *to_free; /* in place of that, a block that is still in the table */
	void *address;
	u64 size;
};

#define HEAP_CALL __attribute__((visibility("default")))

/* Gives the block's word, or 0. It has to come before the allocator can reuse the address. */
HEAP_CALL u64 tausample_take_block(void *address);
HEAP_CALL void tausample_put_block_back(void *address, u64 word);
HEAP_CALL void tausample_record_heap_call(const struct heap_call *call);
HEAP_CALL void tausample_note_exit(void);
