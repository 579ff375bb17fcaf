/* SPDX-License-Identifier: BSD-3-Clause */
/* Walks the calling thread's stack, with the parser and the step that the collector uses. */
#include "frames.h"
#include "objects.h"
#include "openmp.h"

#pragma GCC visibility push(default)
#include <stdlib.h>
#include <string.h>
#pragma weak dl_iterate_phdr
#pragma GCC visibility pop

#define KEPT_RULES 4096
#define KEPT_PAGES 512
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

/* Wrong unwind data can lead anywhere, so the kernel is asked about each new page. */
static inline READS_FRAMES int ts_read(u64 address, u64 *value)
{
	static u64 readable[KEPT_PAGES];
	u64 last_byte = address | (PAGE_BYTES - 1), *known = &readable[mix(last_byte, 0) % KEPT_PAGES];

	if (UNLIKELY(address % sizeof(*value)))
		return -1;
	if (UNLIKELY(LOAD(*known) != last_byte)) {
		if (address < PAGE_BYTES || !is_readable((const u64 *)address))
			return -1;
		STORE(*known, last_byte);
	}
	*value = *(const u64 *)address;
	return 0;
}

#define TS_STEP_FUNCTION INLINE
#include "../symbolize/unwind/step.h"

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

static struct kept_rule {
	u64 version; /* odd while it is being written */
	u64 address, era;
	struct ts_rule rule;
} kept_rules[KEPT_RULES];
static u64 era;

void forget_unwind_rules(void)
{
	ADD(era, 1);
}

static RARE struct ts_rule find_rule(u64 address, struct kept_rule *kept, u64 version)
{
	struct search search = {.address = address};

	if (dl_iterate_phdr)
		dl_iterate_phdr(search_object, &search);
	if (!(version & 1) && CLAIM(kept->version, version, version + 1)) {
		kept->address = address, kept->era = LOAD(era), kept->rule = search.rule;
		STORE(kept->version, version + 2);
	}
	return search.rule;
}

INLINE struct ts_rule rule_at(u64 address)
{
	struct kept_rule *kept = &kept_rules[mix(address, 0) % KEPT_RULES];
	u64 version = LOAD(kept->version);
	bool is_there = !(version & 1) && kept->address == address && kept->era == LOAD(era);
	struct ts_rule rule = kept->rule;

	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return is_there && LOAD(kept->version) == version ? rule : find_rule(address, kept, version);
}

u32 walk_own_stack(u64 sp, u64 addresses[TS_MAX_FRAMES])
{
	struct ts_cursor cursors[2], *cursor = cursors;
	u32 count = 0;

	cursor->known = TS_CALLEE_SAVED, cursor->in_memory = cursor->guessed = 0, cursor->exact = 1;
	CAPTURE_REGISTERS(cursor->pc, cursor->registers);
	for (u32 step = 1; step <= TS_MAX_FRAMES; step++) {
		struct ts_rule rule = rule_at(ts_lookup_address(cursor));
		struct ts_cursor *caller = &cursors[step % 2];

		if (cursor->registers[TS_SP] > sp)
			addresses[count++] = cursor->pc;
		int end = ts_step(cursor, &rule, caller);

		if (end != TS_CONTINUE)
			return end == TS_END_ROOT ? count : 0;
		cursor = caller;
	}
	return 0;
}
