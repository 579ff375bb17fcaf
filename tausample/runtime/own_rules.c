/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the unwind rule for an address of this process, with the parser that the collector uses. */
#include "loaded.h"
#include "openmp.h"

#pragma GCC visibility push(default)
#include <stdlib.h>
#include <string.h>
#pragma weak dl_iterate_phdr
#pragma GCC visibility pop

/* Version 1; a 4-byte relative pointer; a 4-byte count; pairs of 4-byte offsets from the header. */
#define USUAL_INDEX_HEADER 0x3b031b01

static void copy_bytes(void *to, const void *from, size_t size)
{
	while (size--)
		((volatile u8 *)to)[size] = from ? ((const u8 *)from)[size] : 0;
}

static int bytes_differ(const void *first, const void *second, size_t size)
{
	while (size--)
		if (((const u8 *)first)[size] != ((const u8 *)second)[size])
			return 1;
	return 0;
}

/* Of the parser we take only what reads one entry, which needs no C library. */
#define memcpy copy_bytes
#define memset(to, zero, size) copy_bytes(to, NULL, size)
#define memcmp bytes_differ
#define add_row add_unwind_row
struct ts_cfi;
struct ts_cfi_section;
static __attribute__((unused)) int ts_parse_cfi(const struct ts_cfi_section *section, struct ts_cfi *out);
static __attribute__((unused)) void ts_free_cfi(struct ts_cfi *cfi);
#include "../symbolize/unwind/cfi.c"

struct search {
	u64 address;
	struct ts_rule rule;
};

static void run_entry(const struct ts_cfi_section *segment, u64 entry, struct search *search)
{
	struct parser parser = {.section = segment};
	struct reader all = {segment->data, segment->data + segment->size, false};
	struct machine machine;
	struct cie cie;
	u64 cie_offset;

	take(&all, entry - segment->address);
	struct reader record = next_record(&parser, &all, &cie_offset);

	if (record.failed || !read_cie(&parser, cie_offset, &cie) || cie.is_signal_frame)
		return;
	machine.cie = &cie, machine.rule = cie.initial, machine.remembered_count = 0;
	machine.address = pointer(&parser, &record, cie.pointer_encoding);
	if (search->address - machine.address >= pointer(&parser, &record, cie.pointer_encoding & 0x0f))
		return;
	if (cie.has_augmentation_data)
		take(&record, uleb(&record));
	while (record.at < record.end && !record.failed && machine.address <= search->address)
		machine.address = run_instruction(&parser, &machine, &record);
	if (record.failed)
		return;
	search->rule = machine.rule;
	if (machine.rule.how[TS_RETURN_COLUMN] == TS_UNDEFINED)
		search->rule.kind = TS_RULE_ROOT;
}

static const Elf64_Phdr *segment_at(const struct dl_phdr_info *object, u64 address)
{
	for (const Elf64_Phdr *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++)
		if (each->p_type == PT_LOAD && address - object->dlpi_addr - each->p_vaddr < each->p_filesz)
			return each;
	return NULL;
}

/* The last entry of .eh_frame_hdr's sorted table that starts at or before `address`, or 0. */
static u64 entry_for(const s32 *index, u64 size, u64 address)
{
	if (size < 20 || index[0] != USUAL_INDEX_HEADER || (u32)index[2] > (size - 12) / 8)
		return 0;
	const s32 *pairs = index + 3;
	u32 low = 0, high = (u32)index[2];

	while (high - low > 1) {
		u32 middle = (low + high) / 2;

		*((u64)index + pairs[2 * middle] <= address ? &low : &high) = middle;
	}
	return (u64)index + pairs[2 * low + 1];
}

static int search_object(struct dl_phdr_info *object, size_t size, void *data)
{
	struct search *search = data;

	if (!segment_at(object, search->address))
		return 0;
	for (const Elf64_Phdr *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++) {
		u64 index = object->dlpi_addr + each->p_vaddr;

		if (each->p_type != PT_GNU_EH_FRAME || !segment_at(object, index))
			continue;
		u64 entry = entry_for((const s32 *)index, each->p_filesz, search->address);
		const Elf64_Phdr *holder = segment_at(object, entry);
		u64 start = holder ? object->dlpi_addr + holder->p_vaddr : 0;

		if (holder)
			run_entry(&(struct ts_cfi_section){.data = (const u8 *)start, .size = holder->p_filesz,
							   .address = start}, entry, search);
	}
	return 1;
}

struct ts_rule own_rule_at(u64 address)
{
	struct search search = {.address = address};

	if (dl_iterate_phdr)
		dl_iterate_phdr(search_object, &search);
	return search.rule;
}
