/* SPDX-License-Identifier: BSD-3-Clause */
/* The heap's section, its table of blocks and its events, as all the files of this folder use them. */
#pragma once

#include "../core/runtime.h"
#include "layout.h"

/* feature.c. A forked child finds its parent's here, so use process_heap(). */
extern struct ts_heap *heap_section;

/* Returns this process's section of the arena: null without --memory, and until it has an arena. */
INLINE struct ts_heap *process_heap(void)
{
	return LOAD(process.arena_epoch) ? heap_section : NULL;
}

/* blocks.c */

/* Makes the room for tables inaccessible until it is needed, so that not even a bare mlockall fills it. */
void protect_table_room(struct ts_heap *heap);
/*
 * Adds a live block, and returns false if there is no room. If a block at that address was freed
 * unseen, `replaced` gets its word, and otherwise 0.
 */
bool put_block(struct ts_heap *heap, struct ts_block block, u64 *replaced);
void prefetch_block(struct ts_heap *heap, u64 address);
/* Removes a block, and returns its word, or 0 if it is unknown. */
u64 take_block(struct ts_heap *heap, u64 address);

/* heap.c */

/* Adds a value to the thread's row for a context. `detail` tells rows of one kind apart. */
void add_memory_value(struct thread *thread, u64 context, enum ts_memory_value kind, u64 detail,
		      struct name *name, s64 value);
/* Records the bytes in use: as a value, in the peak, and in the trace. */
void add_in_use(struct thread *thread, struct ts_heap *heap, u64 context, u64 in_use);
