/* SPDX-License-Identifier: BSD-3-Clause */
/* Searches an object's string constants, by which a library that is linked in can still be known. */
#include "constants.h"

#define MOST_SEARCHED (8 << 20)

/* They lie beside the index of the unwind data (.eh_frame_hdr), and most linkers put them before it. */
struct text constants_of(const struct link_map *object)
{
	struct segments all = segments_of(object);
	const Elf64_Phdr *index = all.first;

	while (index < all.end && index->p_type != PT_GNU_EH_FRAME)
		index++;
	for (const Elf64_Phdr *segment = all.first; index < all.end && segment < all.end; segment++) {
		u64 before = index->p_vaddr - segment->p_vaddr, after = segment->p_filesz - before;
		const char *middle = (const char *)(object->l_addr + index->p_vaddr);

		if (segment->p_type != PT_LOAD || before >= segment->p_filesz)
			continue;
		/* The index's second word is the distance to the unwind data, which is not worth reading. */
		if (((const s32 *)middle)[1] > 0 && before > PAGE_BYTES)
			after = 0;
		before = before < MOST_SEARCHED ? before : MOST_SEARCHED;
		after = after < MOST_SEARCHED ? after : MOST_SEARCHED;
		return (struct text){middle - before, before + after};
	}
	return (struct text){NULL, 0};
}

/* This is Horspool's search. */
__attribute__((no_sanitize("address"))) bool holds(struct text bytes, const char *string)
{
	size_t size = text_of(string).length + 1;
	u8 skips[256];

	for (size_t byte = 0; byte < sizeof(skips); byte++)
		STORE(skips[byte], (u8)size);
	for (size_t at = 0; at + 1 < size; at++)
		skips[(u8)string[at]] = (u8)(size - 1 - at);
	for (size_t at = 0; at + size <= bytes.length; at += skips[(u8)bytes.start[at + size - 1]])
		if (!bytes.start[at + size - 1] && is_same_text(bytes.start + at, string))
			return true;
	return false;
}
