/* SPDX-License-Identifier: BSD-3-Clause */
/* The arena's section for --trace: blocks of events, which threads fill and the collector empties. */
#pragma once

#include "arena.h"
#include "trace_kinds.h"

#define TS_TRACE_BLOCKS 8192
#define TS_CELLS_IN_BLOCK 255
#define TS_TRACE_KIND_BITS 4

struct ts_cell {
	u64 head; /* ticks, above the kind */
	u64 subject;
};

struct ts_trace_block {
	u64 serial;
	u32 length, is_closed;
	struct ts_cell cells[TS_CELLS_IN_BLOCK];
};

struct ts_trace {
	u64 claimed;
	u64 freed, withheld, is_stopped; /* the collector sets these three */
	u64 padding[4];
	u64 lost, messages_lost;
	u64 more_padding[502];
	u32 owners[TS_TRACE_BLOCKS]; /* an entry's index + 1 */
	struct ts_trace_block blocks[TS_TRACE_BLOCKS];
};
