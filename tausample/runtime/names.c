/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps each name once, without locks, and copies it to the arena when a row needs it. */
#include "runtime.h"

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

struct text append(struct draft *draft, struct text text)
{
	if (text.length > LONGEST_NAME - draft->length)
		text.length = LONGEST_NAME - draft->length;
	copy(draft->bytes + draft->length, text);
	draft->length += text.length;
	return (struct text){draft->bytes, draft->length};
}

struct text append_index(struct draft *draft, long index)
{
	char digits[24], *end = digits + sizeof(digits), *start = end;
	u64 rest = index < 0 ? -(u64)index : (u64)index;

	*--start = ']';
	do
		*--start = (char)('0' + rest % 10);
	while (rest /= 10);
	if (index < 0)
		*--start = '-';
	*--start = '[';
	return append(draft, (struct text){start, (size_t)(end - start)});
}

static u64 hash_text(u64 hash, struct text text)
{
	size_t at = 0;
	u64 word;

	for (; at + sizeof(word) <= text.length; at += sizeof(word)) {
		__builtin_memcpy(&word, text.start + at, sizeof(word));
		hash = mix(hash, word);
	}
	for (word = text.length; at < text.length; at++)
		word = word << 8 | (unsigned char)text.start[at];
	return mix(hash, word);
}

static RARE struct name *make_name(u32 kind, u64 hash, struct text text, struct text detail, u64 bits)
{
	u64 size = (sizeof(struct name) + text.length + detail.length + 2 + 7) & ~7ULL;

	map_once(&name_memory, TS_NAME_BYTES);
	u64 offset = ADD(bytes_used, size);

	if (!name_memory || offset + size > TS_NAME_BYTES)
		return NULL;
	struct name *name = (void *)(name_memory + offset);
	char *after_text = copy(name->text, text);

	copy(after_text, detail);
	name->hash = hash, name->kind = kind, name->length = (u32)text.length;
	name->detail = after_text, name->group_bits = bits;
	if (kind == TIMER_NAME) {
		struct text group = {detail.start, 0};

		while (group.length < detail.length && group.start[group.length] != '|' &&
		       group.start[group.length] != ' ')
			group.length++;
		if (!(name->group = name_for(GROUP_NAME, group, "")))
			return NULL;
	}
	return name;
}

/* Names are told apart by a 64-bit hash alone, as contexts are. */
INLINE struct name *intern(u32 kind, struct text text, const char *detail, u64 bits)
{
	if (!has_collector())
		return NULL;
	u64 hash = hash_text(mix(kind, ~0ULL), text);
	struct name *fresh = NULL;

	if (kind == OTHER_NAME)
		hash = hash_text(hash, text_of(detail));
	struct name **place = &buckets[(hash >> 54) % BUCKETS];

	for (u64 path = hash;; path >>= 1) {
		if (UNLIKELY(!LOAD(*place))) {
			if (!fresh && !(fresh = make_name(kind, hash, text, text_of(detail), bits)))
				return NULL;
			CLAIM(*place, NULL, fresh);
		}
		struct name *name = LOAD(*place);

		if (name->hash == hash)
			return name;
		place = &name->next[path & 1];
	}
}

struct name *name_for(enum name_kind kind, struct text text, const char *detail)
{
	return intern(kind, text, detail, 0);
}

struct name *timer_name(struct text text, const char *groups, u64 group_bits)
{
	return intern(TIMER_NAME, text, groups, group_bits);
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

/* Returns its offset in the arena, or 0 if there is no room. */
u32 publish(struct name *name)
{
	u64 known = LOAD(name->published);
	struct text text = {name->text, name->length}, detail = text_of(name->detail);
	u64 size = text.length + detail.length + 2;

	if (known >> 32 == process.generation)
		return (u32)known;
	u64 offset = 1 + ADD(process.arena->counts.name_bytes, size);

	if (offset + size > TS_NAME_BYTES)
		return 0;
	copy(copy(process.arena->names + offset, text), detail);
	STORE(name->published, (u64)process.generation << 32 | offset);
	return (u32)offset;
}
