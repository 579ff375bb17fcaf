/* SPDX-License-Identifier: BSD-3-Clause */
/* The later walker, as walker.py calls it: it walks a copy of the stack. */
#pragma once

#include "rule.h"

#define TS_MAX_HINTS 16

enum ts_region_state { TS_REGION_UNREAD, TS_REGION_READ, TS_REGION_ANONYMOUS };

/* An executable mapping. */
struct ts_region {
	u64 start, end;
	u64 file_offset;
	u64 table_base; /* the run-time address of the table's address 0 */
	const struct ts_row *rows;
	const struct ts_rule *rules;
	u32 row_count;
	s32 fd;
	u32 state;
	u32 padding;
};

/* A guess that held up, for BPF to use on later samples. */
struct ts_hint {
	u64 address;
	struct ts_rule rule;
};

struct ts_walk {
	struct ts_cursor cursor;
	const u8 *stack; /* the copy, from the cursor's stack pointer up */
	u64 stack_size;
	const struct ts_region *regions; /* sorted */
	/* May be null. Nonzero if it could work out a rule from the code of that region. */
	int (*derive_rule)(u32 region, u64 pc, struct ts_rule *rule);
	u32 region_count;
	u32 stack_is_cut;
	u32 depth;	   /* in: the frames already found; out: all frames */
	u32 wanted_region; /* with TS_NEED_TABLE: read this one and walk again */
	u32 hint_count;
	u32 padding;
	struct ts_hint hints[TS_MAX_HINTS];
	u64 frames[TS_MAX_FRAMES];
};

/* Returns an enum ts_end. */
int ts_walk(struct ts_walk *walk);
