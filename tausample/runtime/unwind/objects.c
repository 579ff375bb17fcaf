/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the loaded file that an address lies in. */
#include "../core/runtime.h"

#include "rules.h"

#pragma GCC visibility push(default)
#include <link.h>
#include <sys/auxv.h>
#pragma weak dl_iterate_phdr
#pragma weak getauxval

/* glibc's struct dl_find_object, which older headers lack. */
struct found {
	u64 flags;
	const u8 *start, *end;
	const struct link_map *map;
	const void *frame_index;
	u64 reserved[7];
};

extern int find_without_lock(u64 address, struct found *found) __asm__("_dl_find_object") __attribute__((weak));
#pragma GCC visibility pop

struct search {
	u64 address;
	struct object *object;
};

static bool has_four_bytes(const void *place, const char *bytes)
{
	const char *own = place;

	return own[0] == bytes[0] && own[1] == bytes[1] && own[2] == bytes[2] && own[3] == bytes[3];
}

static u16 mark_in(const u8 *notes, u64 size, u64 alignment)
{
	for (u64 at = 0; at + sizeof(Elf64_Nhdr) <= size;) {
		const Elf64_Nhdr *note = (const void *)(notes + at);
		u64 content = (at + sizeof(*note) + note->n_namesz + alignment - 1) & -alignment;

		at = (content + note->n_descsz + alignment - 1) & -alignment;
		if (at <= size && note->n_type == NT_GNU_BUILD_ID && note->n_descsz >= 2 && note->n_namesz == 4 &&
		    has_four_bytes(note + 1, "GNU"))
			return (u16)(notes[content] << 8 | notes[content + 1]);
	}
	return 0;
}

/* Fills in the searched object, and returns nonzero, if these program headers cover the address. */
static int describe(struct dl_phdr_info *file, size_t size, void *data)
{
	const struct search *search = data;
	const Elf64_Phdr *first = file->dlpi_phdr, *end = first + file->dlpi_phnum, *header = first;
	struct object *object = search->object;

	while (header < end &&
	       (header->p_type != PT_LOAD || search->address - file->dlpi_addr - header->p_vaddr >= header->p_memsz))
		header++;
	if (header == end)
		return 0;
	*object = (struct object){.is_loader = file->dlpi_addr && getauxval && file->dlpi_addr == getauxval(AT_BASE)};
	for (header = first; header < end; header++) {
		const u8 *start = (const u8 *)(file->dlpi_addr + header->p_vaddr);

		if (header->p_type == PT_LOAD)
			object->start = object->start ?: start, object->end = start + header->p_memsz;
		else if (header->p_type == PT_GNU_EH_FRAME)
			object->frame_index = start;
		else if (header->p_type == PT_NOTE && !object->mark)
			object->mark = mark_in(start, header->p_filesz, header->p_align == 8 ? 8 : 4);
	}
	return 1;
}

/* The loader's lock stays taken in a child that was forked while another thread held it. */
static bool search_with_lock(struct search *search)
{
	static u64 searchers; /* a pid, above the number of its threads that are in here */
	u64 pid = (u64)system_call(SYS_getpid, 0, 0, 0, 0, 0), before;

	do {
		before = LOAD(searchers);
		if ((u32)before && before >> 32 != pid)
			return false;
	} while (!CLAIM(searchers, before, pid << 32 | ((u32)before + 1)));
	bool is_found = dl_iterate_phdr && dl_iterate_phdr(describe, search);

	ADD(searchers, -1);
	return is_found;
}

bool find_object(u64 address, struct object *object)
{
	struct search search = {address, object};
	struct found found;

	if (!find_without_lock)
		return search_with_lock(&search);
	if (find_without_lock(address, &found))
		return false;
	const Elf64_Ehdr *header = (const void *)found.start;

	/* Of a program with gaps between its segments, it gives only the one segment. */
	if (!is_readable((const u64 *)header) || !has_four_bytes(header->e_ident, ELFMAG) ||
	    header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr) > PAGE_BYTES)
		return search_with_lock(&search);
	struct dl_phdr_info file = {.dlpi_addr = found.map->l_addr, .dlpi_phnum = header->e_phnum,
				    .dlpi_phdr = (const void *)(found.start + header->e_phoff)};

	return describe(&file, sizeof(file), &search);
}
