/* SPDX-License-Identifier: BSD-3-Clause */
/* Turns the allocator's calls into events, and keeps count of the bytes in use. */
#include "heap.h"

#include "../core/trace.h"

/* With half of the room gone, new paths keep only this many frames. */
#define SHORT_PATH 4
/* The bytes in use go into the trace when they have changed by one part in this many. */
#define TRACED_CHANGE 1024

static u64 size_of(u64 word)
{
	return (word >> TS_SITE_BITS) - 1;
}

void add_memory_value(struct thread *thread, u64 context, enum ts_memory_value kind, u64 detail,
		      struct name *name, s64 value)
{
	struct ts_total *row = row_for(thread, TS_HEAP, context, detail << 8 | kind, name);

	if (row)
		add_whole_number(row, value);
}

static RARE u32 new_site(struct ts_heap *heap, u64 key, u64 context, const struct path *path)
{
	u64 index = ADD(heap->site_count, 1) + 1, first = ADD(heap->frame_count, path->depth);

	if (index >= TS_SITES || first + path->depth > TS_SITE_FRAMES)
		return 0;
	struct ts_heap_site *site = &heap->sites[index];

	for (u32 at = 0; at < path->depth; at++)
		heap->frames[first + at] = path->frames[at];
	site->key = key, site->context = context;
	site->first_frame = (u32)first, site->depth = path->depth;
	return (u32)index;
}

/* As with names, a bucket is a binary tree on the key's bits, and the key alone tells sites apart. */
static u32 find_site(struct ts_heap *heap, u64 context, const struct path *path, bool may_add)
{
	u64 key = mix(context, process.settings.salt);

	for (u32 at = 0; at < path->depth; at++)
		key = mix(key, path->frames[at]);
	u32 *place = &heap->buckets[(key >> 50) % TS_SITE_BUCKETS], fresh = 0;

	for (u64 bits = key;; bits >>= 1) {
		if (UNLIKELY(!LOAD(*place))) {
			if (!may_add || (!fresh && !(fresh = new_site(heap, key, context, path))))
				return 0;
			CLAIM(*place, 0, fresh);
		}
		u32 index = LOAD(*place);

		if (heap->sites[index].key == key)
			return index;
		place = &heap->sites[index].next[bits & 1];
	}
}

static u32 site_of_path(struct ts_heap *heap, u64 context, struct path *path)
{
	bool has_room = heap->site_count < TS_SITES / 2 && heap->frame_count < TS_SITE_FRAMES / 2;
	u32 site = find_site(heap, context, path, has_room || path->depth <= SHORT_PATH);

	if (UNLIKELY(!site) && path->depth > SHORT_PATH) {
		path->frames[SHORT_PATH] = TS_CUT_FRAME;
		path->depth = SHORT_PATH + 1;
		site = find_site(heap, context, path, true);
	}
	return site;
}

static u32 site_of(struct thread *thread, struct ts_heap *heap, u64 context, const struct heap_call *call)
{
	struct path *path = walk_stack(thread, call);
	u32 site = path ? site_of_path(heap, context, path) : 0;

	if (UNLIKELY(!site || path->frames[path->depth - 1] == TS_CUT_FRAME))
		ADD(heap->stacks_cut, 1);
	return site;
}

/*
 * Adds or subtracts a block's bytes, and returns the bytes in use. A site saves its share of a peak
 * at its first change after that peak, so a new peak costs nothing.
 */
static u64 count_bytes(struct ts_heap *heap, u64 word, s64 sign)
{
	struct ts_heap_site *site = &heap->sites[word % TS_SITES];
	u64 peak = LOAD(heap->peak), change = (u64)sign * size_of(word);
	u64 before = ADD(site->bytes, change);

	if (site->peak != peak)
		site->bytes_at_peak = before, site->peak = peak;
	return ADD(heap->in_use, change) + change;
}

static u64 add_block(struct ts_heap *heap, void *address, u64 word)
{
	u64 replaced;

	if (UNLIKELY(!put_block(heap, (struct ts_block){(u64)address, word}, &replaced))) {
		ADD(heap->blocks_lost, 1);
		return LOAD(heap->in_use);
	}
	if (UNLIKELY(replaced))
		count_bytes(heap, replaced, -1);
	return count_bytes(heap, word, 1);
}

static __attribute__((noinline)) void trace_in_use(struct thread *thread, struct ts_heap *heap, u64 in_use)
{
	u64 last = LOAD(heap->last_traced);

	if ((in_use > last ? in_use - last : last - in_use) > last / TRACED_CHANGE &&
	    trace_event(thread, TS_TRACE_LEVEL, read_ticks(), in_use, 0, TS_HEAP))
		STORE(heap->last_traced, in_use);
}

void add_in_use(struct thread *thread, struct ts_heap *heap, u64 context, u64 in_use)
{
	for (u64 peak; (peak = LOAD(heap->peak)) < in_use && !CLAIM(heap->peak, peak, in_use);)
		;
	add_memory_value(thread, context, TS_MEMORY_IN_USE, 0, NULL, (s64)in_use);
	if (TRACES)
		trace_in_use(thread, heap, in_use);
}

u64 take_live_block(void *address)
{
	struct ts_heap *heap = process_heap();

	return heap ? take_block(heap, (u64)address) : 0;
}

void put_block_back(void *address, u64 word)
{
	struct ts_heap *heap = process_heap();

	count_bytes(heap, word, -1);
	add_block(heap, address, word);
}

static void record(struct thread *thread, struct ts_heap *heap, const struct heap_call *call)
{
	prefetch_block(heap, (u64)(call->address ?: call->to_free)); /* it arrives during the walk */
	u64 context = thread ? present_context(thread, call->caller) : 0, in_use = 0;
	u32 site = thread ? site_of(thread, heap, context, call) : 0;
	u64 freed = call->to_free ? take_block(heap, (u64)call->to_free) : call->freed;

	if (!freed && !call->address)
		return;
	if (freed)
		in_use = count_bytes(heap, freed, -1);
	if (call->address)
		in_use = add_block(heap, call->address, (call->size + 1) << TS_SITE_BITS | site);
	if (!thread)
		return;
	if (freed)
		add_memory_value(thread, context, TS_MEMORY_FREE, site, NULL, (s64)size_of(freed));
	if (call->address)
		add_memory_value(thread, context, TS_MEMORY_ALLOCATE, site, NULL, (s64)call->size);
	add_in_use(thread, heap, context, in_use);
}

/* Blocks are followed even where no event is recorded, or a free there would look like a leak. */
void record_heap_call(const struct heap_call *call)
{
	/* A forked child that only frees what it inherited needs no arena. */
	if (call->to_free && !process_heap())
		return;
	bool is_for_runtime = this_thread.busy > call->caller.sp;
	struct thread *thread = is_for_runtime ? NULL : enter_runtime(call->caller.sp);
	struct ts_heap *heap = process_heap();

	if (heap)
		record(is_measuring() ? thread : NULL, heap, call);
	if (thread)
		leave_runtime(thread);
	else if (heap)
		count_refusal();
}

/* Later destructors may still free, so the collector waits for the end before it counts leaks. */
__attribute__((destructor)) void note_exit(void)
{
	struct ts_heap *heap = process_heap();

	if (heap && !is_child_of_vfork())
		STORE(heap->has_exited, 1);
}

void note_heap_at_edge(struct thread *thread, bool is_entry)
{
	u64 context = thread->top->frame.context;
	struct ts_total *entry = row_for(thread, TS_KIND_PRIVATE, context, TS_MEMORY_AT_ENTRY, NULL);
	s64 in_use = (s64)LOAD(process_heap()->in_use);

	if (!entry)
		return;
	s64 growth = is_entry ? 0 : in_use - (s64)entry->calls;

	entry->calls = (u64)in_use;
	if (!is_measuring())
		return;
	add_memory_value(thread, context, is_entry ? TS_MEMORY_AT_ENTRY : TS_MEMORY_AT_EXIT, 0, NULL, in_use);
	if (growth)
		add_memory_value(thread, context, growth > 0 ? TS_MEMORY_INCREASE : TS_MEMORY_DECREASE, 0, NULL,
				 growth > 0 ? growth : -growth);
}
