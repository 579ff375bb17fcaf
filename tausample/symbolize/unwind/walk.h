/* SPDX-License-Identifier: BSD-3-Clause */
/* Deferred unwinding, as walker.py calls it: a walk over a copy of the stack. */
#pragma once

#include "containers.h"
#include "rule.h"

#define TS_MAX_HINTS 16
#define TS_MAX_LOOPS 256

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
	u32 table_id;		 /* names the table in the keys of hints */
	const s64 *entry_starts; /* of the table's unwind entries, sorted, as the file's own addresses */
	u64 entry_count;
	u64 load_bias;
};

/* A heuristic rule that the rest of the walk confirmed, for BPF to use on later samples. */
struct ts_hint {
	u64 address;
	struct ts_rule rule;
};

static inline u64 ts_hint_key(u32 table_id, u32 address, bool is_for_stretch)
{
	return ((u64)table_id + 1) << 33 | (u64)is_for_stretch << 32 | address;
}

/* The run-time addresses of a Python interpreter's code. */
struct ts_interpreter_code {
	struct {
		u64 start, end;
	} loops[2], /* the evaluation loop and its cold part */
		own,  /* code that is all the interpreter's */
		greenlet; /* that module's, if it is loaded */
};

static inline bool ts_is_in_loop(const struct ts_interpreter_code *code, u64 address)
{
	return (address >= code->loops[0].start && address < code->loops[0].end) ||
	       (address >= code->loops[1].start && address < code->loops[1].end);
}

/* A frame of the evaluation loop. */
struct ts_loop_frame {
	struct ts_cursor cursor;
	const struct ts_region *region;
	u64 end; /* its caller's stack pointer; 0 if the walk has not got there */
	u32 depth;
};

struct ts_walk {
	struct ts_cursor cursor;
	const u8 *stack; /* the copy, from the cursor's stack pointer up */
	u64 stack_size;
	const struct ts_region *regions; /* sorted */
	/* May be null. Nonzero if it could work out a rule from the code of that region. */
	int (*derive_rule)(u32 region, u64 pc, struct ts_rule *rule);
	/*
	 * May be null. The rules that earlier walks have confirmed. With them, a walk tries no heuristic
	 * of its own, and ends with TS_NEED_RULE where they are not enough.
	 */
	const struct ts_map *known_hints;
	const struct ts_interpreter_code *interpreter; /* may be null */
	u32 region_count;
	s32 live_tid;	/* unless 0, the thread whose present stack may complete a copy that is too short */
	u32 asked_size; /* with live_tid: the size that the copy could have had */
	u32 stack_is_cut;
	u32 depth;	   /* in: the frames already found; out: all frames */
	u32 wanted_region; /* with TS_NEED_TABLE: read this one and walk again */
	u32 hint_count;
	u32 stack_need; /* out: the size that a copy must have for this walk; 0 if that is unknown */
	struct ts_hint hints[TS_MAX_HINTS];
	u64 frames[TS_MAX_FRAMES];
};

/* Returns an enum ts_end. */
int ts_walk(struct ts_walk *walk);

/* Returns the loops in this thread's last walk, innermost first. That must have had an interpreter. */
const struct ts_loop_frame *ts_loop_frames(u32 *count);
