/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes to loaded objects, and leaves each page as protected as it was found. */
#include "redirect.h"

#include "../guest/guest.h"

#include <linux/futex.h>
#include <sys/mman.h>

/* The kernel is asked, since another tool may have opened a page that the loader had closed. */
static bool is_writable(void **word)
{
	long adding_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);

	return system_call6(SYS_futex, (long)word, FUTEX_WAKE_OP_PRIVATE, 0, 0, (long)word, adding_nothing) >= 0;
}

/*
 * Returns the protection of a page that cannot be written. Some linkers put relocations in the
 * code's segment.
 */
static int protection_at(const struct link_map *object, u64 address)
{
	struct segments all = segments_of(object);

	for (const Elf64_Phdr *segment = all.first; segment < all.end; segment++)
		if (segment->p_type == PT_LOAD && address - object->l_addr - segment->p_vaddr < segment->p_memsz)
			return segment->p_flags & PF_X ? PROT_READ | PROT_EXEC : PROT_READ;
	return 0;
}

/* Returns whether the loader leaves a page writable. It protects the whole pages of the RELRO segment. */
static bool is_loaded_writable(const struct link_map *object, u64 page, u64 address)
{
	struct segments all = segments_of(object);
	bool is_in_data = false;

	for (const Elf64_Phdr *segment = all.first; segment < all.end; segment++) {
		u64 start = object->l_addr + segment->p_vaddr, end = start + segment->p_memsz;

		if (segment->p_type == PT_GNU_RELRO && page >= (start & -PAGE_BYTES) && page < (end & -PAGE_BYTES))
			return false;
		if (segment->p_type == PT_LOAD && address >= start && address < end)
			is_in_data = segment->p_flags & PF_W;
	}
	return is_in_data;
}

static bool open_page(struct slot_writer *writer, void **word)
{
	u64 page = (u64)word & -PAGE_BYTES;

	if (page == writer->page)
		return true;
	if (!writer->page && (writer->is_quiet ? LOAD(is_sandboxed) : !may_make_system_calls()))
		return false;
	finish_writing(writer);
	if (writer->is_quiet ? !is_loaded_writable(writer->object, page, (u64)word) : !is_writable(word)) {
		int protection = protection_at(writer->object, (u64)word);

		if (!protection || system_call(SYS_mprotect, (long)page, PAGE_BYTES, protection | PROT_WRITE, 0, 0)) {
			note("libtausample.redirect_refused");
			return false;
		}
		writer->protection = protection;
	}
	writer->page = page;
	return true;
}

bool replace_word(struct slot_writer *writer, void **word, void *old, void *new)
{
	return open_page(writer, word) && CLAIM(*word, old, new);
}

void finish_writing(struct slot_writer *writer)
{
	if (writer->protection)
		system_call(SYS_mprotect, (long)writer->page, PAGE_BYTES, writer->protection, 0, 0);
	writer->page = writer->protection = 0;
}
