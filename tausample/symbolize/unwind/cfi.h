/* SPDX-License-Identifier: BSD-3-Clause */
/* The call frame information parser, as table.py calls it. */
#pragma once

#include "rule.h"

struct ts_cfi_section {
	const u8 *data;
	u64 size;
	u64 address;
	u64 code_start, code_end; /* entries outside these are dropped */
	u32 is_debug_frame;
	u32 ends_at_terminator; /* no section header gave the size, so other data may follow */
};

struct ts_cfi_row {
	u64 address;
	u32 rule;
	u32 entry;
};

struct ts_cfi_entry {
	u64 start, end;
};

struct ts_cfi {
	struct ts_cfi_row *rows;
	struct ts_cfi_entry *entries;
	struct ts_rule *rules;
	u64 row_count, entry_count, rule_count;
	u64 damaged; /* entries that could not be read to their end */
};

/* Nonzero when memory ran out. Call ts_free_cfi either way. */
int ts_parse_cfi(const struct ts_cfi_section *section, struct ts_cfi *out);
void ts_free_cfi(struct ts_cfi *cfi);
