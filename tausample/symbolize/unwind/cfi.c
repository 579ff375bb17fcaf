/* SPDX-License-Identifier: BSD-3-Clause */
/* Turns a whole .eh_frame or .debug_frame section into rows and rules. No byte of the input is trusted. */
#include <stdlib.h>
#include <string.h>

#include "cfi_entries.h"

#define MAX_RULES 65536
#define RULE_BUCKETS (2 * MAX_RULES)

struct parser {
	const struct ts_cfi_section *section;
	struct ts_cfi *out;
	u64 row_capacity, entry_capacity;
	u32 *buckets;
	bool out_of_memory;
};

static u32 intern_rule(struct parser *parser, const struct ts_rule *rule)
{
	struct ts_cfi *out = parser->out;
	u32 words[sizeof(*rule) / 4], hash = 0;

	memcpy(words, rule, sizeof(words));
	for (u32 i = 0; i < sizeof(words) / 4; i++)
		hash = (hash ^ hash >> 15 ^ words[i]) * 0x9e3779b1;
	for (hash >>= 15;; hash++) {
		u32 *bucket = &parser->buckets[hash % RULE_BUCKETS];

		if (!*bucket && out->rule_count < MAX_RULES) {
			*bucket = (u32)out->rule_count++;
			out->rules[*bucket] = *rule;
		}
		if (!*bucket || !memcmp(&out->rules[*bucket], rule, sizeof(*rule)))
			return *bucket;
	}
}

static u32 current_rule(struct parser *parser, const struct machine *machine)
{
	const struct ts_rule *rule = &machine->state.rule;
	u8 return_address = rule->how[TS_RETURN_COLUMN];

	if (return_address == TS_UNDEFINED)
		return intern_rule(parser, &(struct ts_rule){.kind = TS_RULE_ROOT});
	if (machine->cie->is_signal_frame && reads_signal_context(rule))
		return intern_rule(parser, &(struct ts_rule){.kind = TS_RULE_SIGNAL});
	return rule->kind == TS_RULE_NONE || return_address == TS_SAME ? 0 : intern_rule(parser, rule);
}

/* Returns `items` with room for one more, or null with `items` left as it was. */
static void *with_room(struct parser *parser, void *items, u64 count, u64 *capacity, u64 size)
{
	if (count < *capacity)
		return items;
	items = realloc(items, (2 * count + 1024) * size);
	if (items)
		*capacity = 2 * count + 1024;
	else
		parser->out_of_memory = true;
	return items;
}

static void add_row(struct parser *parser, u64 address, u32 rule)
{
	struct ts_cfi *out = parser->out;
	struct ts_cfi_row *rows =
		with_room(parser, out->rows, out->row_count, &parser->row_capacity, sizeof(*rows));

	if (rows) {
		out->rows = rows;
		rows[out->row_count++] = (struct ts_cfi_row){address, rule, (u32)out->entry_count};
	}
}

static void add_entry(struct parser *parser, u64 start, u64 end)
{
	struct ts_cfi *out = parser->out;
	struct ts_cfi_entry *entries = with_room(parser, out->entries, out->entry_count,
						 &parser->entry_capacity, sizeof(*entries));

	if (entries) {
		out->entries = entries;
		entries[out->entry_count++] = (struct ts_cfi_entry){start, end};
	}
}

static bool read_entry(struct parser *parser, const struct cie *cie, struct reader record)
{
	u64 start = pointer(parser->section, &record, cie->pointer_encoding);
	u64 end = start + pointer(parser->section, &record, cie->pointer_encoding & 0x0f);
	struct machine machine;

	if (cie->has_augmentation_data)
		take(&record, uleb(&record));
	/* Linkers leave the entries of discarded functions behind, at address 0. */
	if (record.failed || !start || start >= end || start < parser->section->code_start ||
	    end > parser->section->code_end)
		return !record.failed;
	machine.cie = cie;
	machine.state = cie->initial;
	machine.remembered_count = 0;
	machine.address = start;
	while (record.at < record.end && machine.address < end && !record.failed) {
		u64 next = run_instruction(parser->section, &machine, &record);

		record.failed |= next < machine.address;
		if (next > machine.address && !record.failed) {
			add_row(parser, machine.address, current_rule(parser, &machine));
			machine.address = next;
		}
	}
	if (machine.address < end)
		add_row(parser, machine.address, record.failed ? 0 : current_rule(parser, &machine));
	add_entry(parser, start, end);
	return !record.failed;
}

int ts_parse_cfi(const struct ts_cfi_section *section, struct ts_cfi *out)
{
	struct parser parser = {.section = section, .out = out};
	struct reader all = {section->data, section->data + section->size, false};
	struct cie cie;
	u64 cached_offset = ~0ULL, cie_offset;
	bool cie_is_good = false;

	*out = (struct ts_cfi){.rules = calloc(MAX_RULES, sizeof(struct ts_rule)), .rule_count = 1};
	parser.buckets = calloc(RULE_BUCKETS, sizeof(u32));
	parser.out_of_memory = !out->rules || !parser.buckets;
	while (all.at < all.end && !parser.out_of_memory) {
		if (SKIP(&all, "\0\0\0\0")) {
			if (section->ends_at_terminator)
				break;
			continue;
		}
		struct reader record = next_record(section, &all, &cie_offset);

		if (!record.failed && cie_offset == ~0ULL)
			continue;
		if (!record.failed && cie_offset != cached_offset) {
			cie_is_good = read_cie(section, cie_offset, &cie);
			cached_offset = cie_offset;
		}
		if (record.failed || !cie_is_good || !read_entry(&parser, &cie, record))
			out->damaged++;
	}
	free(parser.buckets);
	return parser.out_of_memory ? -1 : 0;
}

void ts_free_cfi(struct ts_cfi *cfi)
{
	free(cfi->rows);
	free(cfi->entries);
	free(cfi->rules);
}
