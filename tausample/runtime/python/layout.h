/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The arena's section for Python lines: what the collector says of the interpreter, and the code
 * objects that the runtime has met. A test compares reader.py with this file.
 */
#pragma once

#include "../../symbolize/python/layout.h"
#include "../abi/arena.h"

#define TS_PYTHON_LINES 'p'

/*
 * A line of Python is one word, which stands where a code address would. It has this bit, which no
 * address of a program has, then its record's index in `records`, and lowest its instruction.
 */
#define TS_LINE_BIT 47
#define TS_INSTRUCTION_BITS 24
#define TS_RECORD_WORDS (4 << 20)
#define TS_RECORD_BUCKETS 4096
#define TS_RECENT_RECORDS 4096
#define TS_CODE_RANGES 64

/* A part of the interpreter's machine code, in run-time addresses. */
struct ts_code_range {
	u64 start, end;
	u64 is_loop;
};

/* One code object, or all those with the same contents. The description's pieces follow it. */
struct ts_code_record {
	u32 next[2];	/* a bucket is a binary tree on the key's bits */
	u64 is_library; /* it is the standard library's or an installed package's */
	struct ts_python_description description;
};

struct ts_python_lines {
	/* The collector's. It sets `is_ready` last, and changes nothing afterwards. */
	u32 is_ready, keeps_interpreter_frames;
	u64 range_count;
	struct ts_python_interpreter interpreter;
	struct ts_code_range ranges[TS_CODE_RANGES]; /* those of the evaluation loop come first */

	u64 words_used;
	u64 calls_without_line; /* for lack of room, or because the frames did not hold together */
	u32 buckets[TS_RECORD_BUCKETS];
	u32 recent[TS_RECENT_RECORDS]; /* by a code object's address: the record that it had last */
	u64 records[TS_RECORD_WORDS];  /* index 0 means none */
};
