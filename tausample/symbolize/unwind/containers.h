/* SPDX-License-Identifier: BSD-3-Clause */
/* A growing buffer and a hash map. Both are empty when zeroed, and neither has a lock. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "rule.h"

struct ts_buffer {
	u8 *data;
	u64 size, capacity;
};

/* Returns the place of `size` more bytes at the buffer's end; null if memory has run out. */
static inline void *ts_extend(struct ts_buffer *buffer, u64 size)
{
	if (buffer->size + size > buffer->capacity) {
		u64 capacity = (buffer->size + size) * 3 / 2 + 4096;
		u8 *data = realloc(buffer->data, capacity);

		if (!data)
			return NULL;
		buffer->data = data;
		buffer->capacity = capacity;
	}
	buffer->size += size;
	return buffer->data + buffer->size - size;
}

static inline bool ts_append(struct ts_buffer *buffer, const void *bytes, u64 size)
{
	void *place = ts_extend(buffer, size);

	if (place)
		memcpy(place, bytes, size);
	return place;
}

/* Hands a buffer's memory over to `taker`, and leaves it empty. */
static inline void ts_hand_over(struct ts_buffer *buffer, struct ts_buffer *taker)
{
	*taker = *buffer;
	*buffer = (struct ts_buffer){0};
}

static inline u64 ts_mix(u64 hash, u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 32;
}

/* A map from nonzero keys to pointers, with linear probing. */
struct ts_map {
	struct ts_map_entry {
		u64 key;
		void *value;
	} *entries;
	u64 capacity, count; /* the capacity is a power of two */
};

/* Returns the entry that has the key, or else the free one where it belongs. */
static inline struct ts_map_entry *ts_map_entry(const struct ts_map *map, u64 key)
{
	u64 index = ts_mix(0, key) & (map->capacity - 1);

	while (map->entries[index].key && map->entries[index].key != key)
		index = (index + 1) & (map->capacity - 1);
	return &map->entries[index];
}

static inline void *ts_map_get(const struct ts_map *map, u64 key)
{
	return map->count ? ts_map_entry(map, key)->value : NULL;
}

/* Returns false if memory has run out. */
static inline bool ts_map_put(struct ts_map *map, u64 key, void *value)
{
	if (2 * (map->count + 1) > map->capacity) {
		struct ts_map larger = {NULL, map->capacity ? 2 * map->capacity : 64, map->count};

		if (!(larger.entries = calloc(larger.capacity, sizeof(*larger.entries))))
			return false;
		for (u64 i = 0; i < map->capacity; i++)
			if (map->entries[i].key)
				*ts_map_entry(&larger, map->entries[i].key) = map->entries[i];
		free(map->entries);
		*map = larger;
	}
	struct ts_map_entry *entry = ts_map_entry(map, key);

	map->count += !entry->key;
	*entry = (struct ts_map_entry){key, value};
	return true;
}

/* Returns a key's value, which is made of `size` zeros if it is new. Null if memory has run out. */
static inline void *ts_map_value(struct ts_map *map, u64 key, u64 size)
{
	void *value = ts_map_get(map, key);

	if (!value && (value = calloc(1, size)) && !ts_map_put(map, key, value)) {
		free(value);
		return NULL;
	}
	return value;
}

/* Removes a key, and returns its value; null if it was not there. */
static inline void *ts_map_remove(struct ts_map *map, u64 key)
{
	void *value = ts_map_get(map, key);

	if (!value)
		return NULL;
	struct ts_map_entry *entry = ts_map_entry(map, key);
	u64 mask = map->capacity - 1;

	*entry = (struct ts_map_entry){0};
	map->count--;
	/* The entries that follow may have been pushed past this one, so they are placed anew. */
	for (u64 i = (u64)(entry - map->entries + 1) & mask; map->entries[i].key; i = (i + 1) & mask) {
		struct ts_map_entry moved = map->entries[i];

		map->entries[i] = (struct ts_map_entry){0};
		*ts_map_entry(map, moved.key) = moved;
	}
	return value;
}

/* Empties a map. `release`, unless it is null, is called for each value. */
static inline void ts_map_clear(struct ts_map *map, void (*release)(void *))
{
	for (u64 i = 0; release && i < map->capacity; i++)
		if (map->entries[i].key)
			release(map->entries[i].value);
	free(map->entries);
	*map = (struct ts_map){0};
}
