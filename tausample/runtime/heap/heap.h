/* SPDX-License-Identifier: BSD-3-Clause */
/* --memory in the process: the allocator's wrappers, their stacks, and what they record. */
#pragma once

#include "events.h"

/* wrappers.c */

/* One call of the allocator. A realloc has both blocks. */
struct heap_call {
	struct caller caller;
	u64 fp;	       /* the caller's frame pointer */
	u64 freed;     /* a block's word, or 0 */
	void *to_free; /* in place of that, a block that is still in the table */
	void *address;
	u64 size;
};

struct family;

/* Returns the family of malloc and its kin, or null if those are not to be redirected. */
const struct family *allocator_family(void);
void redirect_loaders_allocator(void);
/*
 * Has a sanitizer, if there is one, report its blocks in place of the wrappers. Call it as the
 * executable starts.
 */
void hook_sanitizer(void);

/* stacks.c */

struct path {
	u32 depth;
	u64 frames[TS_LONGEST_PATH + 1];
};

/*
 * Returns the call path of an allocator's call, or null if there is no room. The path is valid
 * until the thread's next walk. The thread must have entered the runtime.
 */
struct path *walk_stack(struct thread *thread, const struct heap_call *call);
/* Invalidates the cached unwind rules: once a library is closed, another may take its addresses. */
void forget_rules(void);

/* heap.c */

/*
 * Removes a block from the table, and returns its word, or 0. Call it before the allocator can
 * reuse the address.
 */
u64 take_live_block(void *address);
void put_block_back(void *address, u64 word);
void record_heap_call(const struct heap_call *call);
void note_exit(void);
/* Records the bytes in use as the innermost timer opens or closes, and their change during the call. */
void note_heap_at_edge(struct thread *thread, bool is_entry);
