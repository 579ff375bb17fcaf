/* SPDX-License-Identifier: BSD-3-Clause */
#define _GNU_SOURCE
#define TS_PYTHON_TABLE_BYTES (4 << 20)
#define TS_PYTHON_FUNCTION static inline

#include "reader.h"

#include <sys/uio.h>

#include "threads.h"

#define PAGE_BYTES 4096
/* More than this many states and interpreters are taken for a cycle. */
#define MOST_THREADS 65536

/* The target's pages that one reading has copied so far. */
struct memory {
	const struct ts_python_reading *reading;
	struct ts_map pages;
};

static int read_page(const struct ts_python_reading *reading, u64 address, void *into)
{
	struct iovec ours = {into, PAGE_BYTES}, theirs = {(void *)address, PAGE_BYTES};

	if (reading->read_page)
		return reading->read_page(address, into);
	return process_vm_readv(reading->tid, &ours, 1, &theirs, 1, 0) != PAGE_BYTES;
}

static const u8 *page_at(struct memory *memory, u64 address)
{
	u8 *page = address ? ts_map_get(&memory->pages, address) : NULL;

	if (page || !address || !(page = malloc(PAGE_BYTES)))
		return page;
	if (!read_page(memory->reading, address, page) && ts_map_put(&memory->pages, address, page))
		return page;
	free(page);
	return NULL;
}

TS_PYTHON_INLINE int ts_python_read(struct ts_python_walk *walk, void *into, u64 address, u32 size)
{
	for (u32 done = 0; done < size;) {
		u32 offset = (address + done) % PAGE_BYTES;
		u32 part = size - done < PAGE_BYTES - offset ? size - done : PAGE_BYTES - offset;
		const u8 *page = page_at((struct memory *)walk->context, address + done - offset);

		if (!page)
			return -1;
		memcpy((u8 *)into + done, page + offset, part);
		done += part;
	}
	return 0;
}

/* Begins the walk at the thread's first state that has frames. */
static int begin_at_thread(struct ts_python_walk *walk, u32 own_tid)
{
	int result = ts_python_first_thread(walk);

	for (u32 count = 0; result == TS_PYTHON_MORE; count++) {
		if (count == MOST_THREADS)
			return TS_PYTHON_BROKEN;
		result = ts_python_next_thread(walk);
		if (result != TS_PYTHON_MORE || !walk->thread.state || ts_python_own_tid(walk) != own_tid)
			continue;
		int begun = ts_python_begin(walk, walk->thread.state, 0);

		if (begun != TS_PYTHON_WHOLE)
			return begun;
	}
	return result;
}

/* Gives the frame its key, and adds the description. `keys` has those of this reading, by address. */
static int add_code(struct ts_python_walk *walk, struct ts_map *keys, struct ts_buffer *descriptions)
{
	if ((walk->frame.key = (u64)ts_map_get(keys, walk->code.address)))
		return TS_PYTHON_WHOLE;
	int result = ts_python_key(walk);

	if (result != TS_PYTHON_WHOLE)
		return result;
	void *place = ts_extend(descriptions, ts_python_description_size(&walk->description));

	if (!place || ts_python_describe(walk, place) || !ts_map_put(keys, walk->code.address, (void *)walk->frame.key))
		return TS_PYTHON_UNREADABLE;
	return TS_PYTHON_WHOLE;
}

static int walk_frames(struct ts_python_walk *walk, struct ts_map *keys, struct ts_python_reading *reading)
{
	for (u32 step = 0; step < 2 * TS_PYTHON_MAX_FRAMES; step++) {
		int result = ts_python_step(walk);

		if (result == TS_PYTHON_MORE)
			continue;
		if (result != TS_PYTHON_CODE && result != TS_PYTHON_BOUNDARY)
			return result;
		if (reading->depth == TS_PYTHON_MAX_FRAMES)
			break;
		if (result == TS_PYTHON_CODE && (result = add_code(walk, keys, &reading->descriptions)) != TS_PYTHON_WHOLE)
			return result;
		reading->frames[reading->depth++] = walk->frame;
	}
	return TS_PYTHON_CUT;
}

int ts_python_read_stack(struct ts_python_reading *reading)
{
	struct memory memory = {.reading = reading};
	struct ts_python_walk walk = {.interpreter = reading->interpreter, .context = (u64)&memory};
	struct ts_map keys = {0};

	reading->descriptions = (struct ts_buffer){0};
	reading->depth = 0;
	int result = begin_at_thread(&walk, reading->own_tid);

	if (result == TS_PYTHON_MORE)
		result = walk_frames(&walk, &keys, reading);
	ts_map_clear(&keys, NULL);
	ts_map_clear(&memory.pages, free);
	return result;
}

u64 ts_python_key_of(const void *bytes)
{
	struct ts_python_description description;

	memcpy(&description, bytes, sizeof(description));
	const u8 *piece = (const u8 *)bytes + sizeof(description);
	const u32 sizes[TS_PYTHON_PIECES] = {description.name_size, description.file_size, description.table_size};
	u64 hash = ts_python_first_hash(&description);

	for (u32 index = 0; index < TS_PYTHON_PIECES; piece += sizes[index++]) {
		for (u64 done = 0; done < sizes[index]; done += 8) {
			u64 word = 0;

			memcpy(&word, piece + done, sizes[index] - done < 8 ? sizes[index] - done : 8);
			hash = ts_python_mix(hash, word);
		}
	}
	return hash | 1;
}
