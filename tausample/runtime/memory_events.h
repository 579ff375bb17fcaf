/* SPDX-License-Identifier: BSD-3-Clause */
/* What the runtime's files on memory share. */
#pragma once

#include "heap.h"
#include "runtime.h"

/* Null without --memory. */
INLINE struct ts_heap *heap_in_arena(void)
{
	u64 page = process.settings.heap_page;

	return page ? (void *)((char *)process.arena + page * PAGE_BYTES) : NULL;
}

/* Null too until the process has its arena. */
INLINE struct ts_heap *own_heap(void)
{
	return LOAD(process.generation) ? heap_in_arena() : NULL;
}

/* blocks.c */

/* False if there is no room. `replaced` gets the word of a block whose free was not seen, or 0. */
bool put_block(struct ts_heap *heap, struct ts_block block, u64 *replaced);
void prefetch_block(struct ts_heap *heap, u64 address);
u64 take_block(struct ts_heap *heap, u64 address);

/* heap.c */

/* `detail` tells rows of one kind apart. */
void add_memory_value(struct thread *thread, u64 context, enum ts_memory_value kind, u64 detail,
		      struct name *name, s64 value);
void add_in_use(struct thread *thread, struct ts_heap *heap, u64 context, u64 in_use);
