/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the unwind rule for an address of this process, with the parser that the collector uses. */
#include "../core/runtime.h"

#include "../../symbolize/unwind/cfi_entries.h"
#include "rules.h"

/* Version 1, then the encodings that linkers use: of .eh_frame's address, the count, the table. */
#define INDEX_HEADER "\x01\x1b\x03\x3b"

struct frame_index {
	char header[4];
	s32 frames;
	u32 count;
	struct {
		s32 start, entry;
	} table[];
};

static const u8 *entry_for(const struct frame_index *index, u64 address)
{
	if (!index || !after_prefix(index->header, INDEX_HEADER))
		return NULL;
	u32 low = 0, high = index->count;

	while (low < high) {
		u32 middle = (low + high) / 2;

		if ((u64)index + index->table[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? (const u8 *)index + index->table[low - 1].entry : NULL;
}

/* Not inlined, so that its machine and read_cie()'s are not on the program's stack together. */
static __attribute__((noinline)) struct ts_rule rule_in(const struct ts_cfi_section *section, const struct cie *cie,
							struct reader record, u64 address)
{
	struct machine machine = {.cie = cie, .state = cie->initial};
	struct ts_rule *rule = &machine.state.rule;

	machine.address = pointer(section, &record, cie->pointer_encoding);
	record.failed |= address - machine.address >= pointer(section, &record, cie->pointer_encoding & 0x0f);
	if (cie->has_augmentation_data)
		take(&record, uleb(&record));
	while (record.at < record.end && machine.address <= address && !record.failed)
		machine.address = run_instruction(section, &machine, &record);
	if (record.failed || rule->how[TS_RETURN_COLUMN] == TS_SAME)
		rule->kind = TS_RULE_NONE;
	else if (rule->how[TS_RETURN_COLUMN] == TS_UNDEFINED)
		rule->kind = TS_RULE_ROOT;
	else if (cie->is_signal_frame && reads_signal_context(rule))
		rule->kind = TS_RULE_SIGNAL;
	return *rule;
}

struct ts_rule find_rule(const struct object *object, u64 address)
{
	const u8 *entry = entry_for((const void *)object->frame_index, address);
	struct ts_cfi_section whole = {
		.data = object->start, .size = (u64)(object->end - object->start), .address = (u64)object->start};
	struct reader rest = {entry, object->end, false};
	struct ts_rule none = {.kind = TS_RULE_NONE};
	struct cie cie;
	u64 cie_offset;

	if (entry < object->start || entry >= object->end)
		return none;
	struct reader record = next_record(&whole, &rest, &cie_offset);

	return !record.failed && read_cie(&whole, cie_offset, &cie) ? rule_in(&whole, &cie, record, address) : none;
}
