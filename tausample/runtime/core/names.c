/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps each name once, without locks, and copies it to the arena when a row needs it. */
#include "runtime.h"

#include "../guest/guest.h"

#define BUCKETS 1024
#define RECENT_NAMES 1024

char *name_memory;
static u64 bytes_used;
static struct name *buckets[BUCKETS];

struct text text_of(const char *string)
{
	size_t length = 0;

	while (string && length < LONGEST_NAME && string[length])
		length++;
	return (struct text){string, length};
}

static char *copy(char *to, struct text text)
{
	for (size_t at = 0; at < text.length; at++)
		*to++ = text.start[at];
	*to = 0;
	return to + 1;
}

struct text index_text(char *buffer, long index)
{
	char *end = buffer + INDEX_BYTES, *start = end;
	u64 rest = index < 0 ? -(u64)index : (u64)index;

	*--start = ']';
	do
		*--start = (char)('0' + rest % 10);
	while (rest /= 10);
	if (index < 0)
		*--start = '-';
	*--start = '[';
	return (struct text){start, (size_t)(end - start)};
}

INLINE size_t least(size_t one, size_t other)
{
	return one < other ? one : other;
}

/* Hashes the joined and truncated text, so the hash does not depend on how the text is divided. */
INLINE u64 hash_pieces(u64 hash, struct pieces pieces)
{
	u64 word = 0, length = 0;

	for (const struct text *piece = pieces.first; piece < pieces.first + pieces.count; piece++) {
		const char *next = piece->start;

		for (size_t left = least(piece->length, LONGEST_NAME - length), step; left; left -= step) {
			step = length % sizeof(word) || left < sizeof(word) ? 1 : sizeof(word);
			if (step == 1)
				word |= (u64)(unsigned char)*next << 8 * (length % sizeof(word));
			else
				__builtin_memcpy(&word, next, sizeof(word));
			next += step, length += step;
			if (length % sizeof(word) == 0)
				hash = mix(hash, word), word = 0;
		}
	}
	return mix(mix(hash, word), length);
}

static RARE struct name *make_name(u32 kind, u64 hash, struct pieces pieces, const struct text *detail, u64 bits)
{
	size_t length = 0;

	for (size_t index = 0; index < pieces.count; index++)
		length = least(length + pieces.first[index].length, LONGEST_NAME);
	u64 size = (sizeof(struct name) + length + detail->length + 2 + 7) & ~7ULL;

	if (!LOAD(name_memory) && may_make_system_calls())
		map_once(&name_memory, TS_NAME_BYTES);
	u64 offset = ADD(bytes_used, size);

	if (!name_memory || offset + size > TS_NAME_BYTES)
		return NULL;
	struct name *name = (void *)(name_memory + offset);

	for (const struct text *piece = pieces.first; piece < pieces.first + pieces.count; piece++) {
		struct text kept = {piece->start, least(piece->length, length - name->length)};

		copy(name->text + name->length, kept);
		name->length += (u32)kept.length;
	}
	copy(name->text + length + 1, *detail);
	name->hash = hash, name->kind = kind;
	name->detail = name->text + length + 1, name->group_bits = bits;
	if (kind == TIMER_NAME) {
		struct text group = {detail->start, 0};

		while (group.length < detail->length && group.start[group.length] != '|' &&
		       group.start[group.length] != ' ')
			group.length++;
		if (!(name->group = name_for(GROUP_NAME, group, "")))
			return NULL;
	}
	return name;
}

/* Names are told apart by a 64-bit hash alone, as contexts are. */
INLINE struct name *intern(u32 kind, struct pieces pieces, const struct text *detail, u64 bits, bool may_add)
{
	if (!has_collector())
		return NULL;
	u64 hash = hash_pieces(mix(kind, ~0ULL), pieces);
	struct name *fresh = NULL;

	if (kind == OTHER_NAME)
		hash = hash_pieces(hash, (struct pieces){detail, 1});
	struct name **place = &buckets[(hash >> 54) % BUCKETS];

	for (u64 path = hash;; path >>= 1) {
		if (UNLIKELY(!LOAD(*place))) {
			if (!may_add || (!fresh && !(fresh = make_name(kind, hash, pieces, detail, bits))))
				return NULL;
			CLAIM(*place, NULL, fresh);
		}
		struct name *name = LOAD(*place);

		if (name->hash == hash)
			return name;
		place = &name->next[path & 1];
	}
}

struct name *name_from(enum name_kind kind, struct pieces pieces, const struct text *detail)
{
	return intern(kind, pieces, detail, 0, true);
}

struct name *name_for(enum name_kind kind, struct text text, const char *detail)
{
	return name_from(kind, PIECES(text), (struct text[]){text_of(detail)});
}

struct name *existing_name(enum name_kind kind, struct text text, const char *detail)
{
	return intern(kind, PIECES(text), (struct text[]){text_of(detail)}, 0, false);
}

struct name *timer_from(struct pieces pieces, const char *groups, u64 group_bits)
{
	return intern(TIMER_NAME, pieces, (struct text[]){text_of(groups)}, group_bits, true);
}

struct name *timer_name(struct text text, const char *groups, u64 group_bits)
{
	return timer_from(PIECES(text), groups, group_bits);
}

/* Most strings are literals, so the last name at that address is worth comparing first. */
struct name *timer_called(const char *string, const char *groups)
{
	static struct name *recent[RECENT_NAMES];
	struct name **place = &recent[mix((u64)string, 0) % RECENT_NAMES], *name = LOAD(*place);

	if (name && string) {
		const char *kept = name->text, *given = string;

		while (*kept && *kept == *given)
			kept++, given++;
		if (*kept == *given)
			return name;
	}
	if (!has_collector())
		return NULL;
	STORE(*place, name = timer_name(text_of(string), groups, USER_GROUP));
	return name;
}

u32 publish(struct name *name)
{
	u64 known = LOAD(name->published);
	struct text text = {name->text, name->length}, detail = text_of(name->detail);
	u64 size = text.length + detail.length + 2;

	if (known >> 32 == process.arena_epoch)
		return (u32)known;
	u64 offset = 1 + ADD(process.arena->counts.name_bytes, size);

	if (offset + size > TS_NAME_BYTES)
		return 0;
	copy(copy(process.arena->names + offset, text), detail);
	STORE(name->published, (u64)process.arena_epoch << 32 | offset);
	return (u32)offset;
}
