/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps one record for each distinct code object, without locks. Names thus outlive the process. */
#include "records.h"

u64 readable_python_pages[KNOWN_PYTHON_PAGES];

/* A file's name, as a str holds it. */
struct file_name {
	const u8 *bytes;
	u32 length, width;
};

/* Whether the name has an ASCII text at an index. */
static bool has_at(struct file_name name, u32 index, const char *text)
{
	for (; *text; text++, index++) {
		u32 character = 0;

		for (u32 byte = 0; index < name.length && byte < name.width; byte++)
			character |= (u32)name.bytes[index * name.width + byte] << 8 * byte;
		if (character != (u32)*text)
			return false;
	}
	return true;
}

/* The opposite of `is_users` in text/python_paths.py. */
static bool is_library_file(struct file_name name)
{
	bool is_in_bin = false;

	for (u32 at = 0; at < name.length; at++) {
		if (!has_at(name, at, "/"))
			continue;
		if (has_at(name, at, "/site-packages/") || has_at(name, at, "/dist-packages/") ||
		    has_at(name, at, "/lib/python3") || has_at(name, at, "/lib64/python3"))
			return true;
		is_in_bin = at >= 4 && has_at(name, at - 4, "/bin/");
	}
	return is_in_bin || has_at(name, 0, "<frozen ") || has_at(name, 0, "<string>");
}

static RARE u32 new_record(struct ts_python_walk *walk)
{
	const struct ts_python_description *description = &walk->description;
	u64 bytes = offsetof(struct ts_code_record, description) + ts_python_description_size(description);
	u64 words = (bytes + sizeof(u64) - 1) / sizeof(u64), index = 1 + ADD(python_lines->words_used, words);

	if (index + words > TS_RECORD_WORDS)
		return 0;
	struct ts_code_record *record = record_at((u32)index);

	if (ts_python_describe(walk, &record->description))
		return 0;
	record->is_library = is_library_file((struct file_name){(const u8 *)(record + 1) + description->name_size,
								 description->file_size / description->file_width,
								 description->file_width});
	return (u32)index;
}

static __attribute__((noinline)) u32 record_by_key(struct ts_python_walk *walk)
{
	if (ts_python_key(walk) != TS_PYTHON_WHOLE)
		return 0;
	u64 key = walk->description.key;
	u32 *place = &python_lines->buckets[(key >> 52) % TS_RECORD_BUCKETS], fresh = 0;

	for (u64 bits = key >> 1;; bits >>= 1) {
		if (!LOAD(*place)) {
			if (!fresh && !(fresh = new_record(walk)))
				return 0;
			CLAIM(*place, 0, fresh);
		}
		u32 index = LOAD(*place);

		if (record_at(index)->description.key == key)
			return index;
		place = &record_at(index)->next[bits & 1];
	}
}

INLINE bool are_equal(const u8 *one, const u8 *other, u64 size)
{
	typedef u64 block __attribute__((vector_size(16), aligned(1), may_alias));
	block differences = {0, 0};

	if (size < sizeof(block)) {
		while (size && one[size - 1] == other[size - 1])
			size--;
		return !size;
	}
	for (u64 at = 0; at + sizeof(block) < size; at += sizeof(block))
		differences |= *(const block *)(one + at) ^ *(const block *)(other + at);
	differences |= *(const block *)(one + size - sizeof(block)) ^ *(const block *)(other + size - sizeof(block));
	return !(differences[0] | differences[1]);
}

/* Whether a record has the contents of the code object whose key has been begun. */
INLINE bool describes(const struct ts_code_record *record, const struct ts_python_walk *walk)
{
	const u8 *kept = (const u8 *)(record + 1);
	u64 after_key = sizeof(record->description.key);

	if (!are_equal((const u8 *)&record->description + after_key, (const u8 *)&walk->description + after_key,
		       sizeof(record->description) - after_key))
		return false;
	for (const struct ts_python_span *piece = walk->pieces; piece < walk->pieces + TS_PYTHON_PIECES; piece++) {
		if (!can_read_bytes(piece->address, piece->size) || !are_equal(kept, (const u8 *)piece->address, piece->size))
			return false;
		kept += piece->size;
	}
	return true;
}

/* An address is only a hint, since Python reuses it at once. But comparing is quicker than hashing. */
u32 record_of_code(struct ts_python_walk *walk)
{
	u32 *recent = &python_lines->recent[mix(walk->code.address, 0) % TS_RECENT_RECORDS], index = LOAD(*recent);

	if (index && ts_python_begin_key(walk) == TS_PYTHON_MORE && describes(record_at(index), walk))
		return index;
	STORE(*recent, index = record_by_key(walk));
	return index;
}
