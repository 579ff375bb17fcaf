/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The unwind table's format, for all walkers: BPF's, the deferred one (walk.c), and the runtime's. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;

#include "x86_64.h"

#define TS_MAX_FRAMES 512
/* Set in a frame's address when the frame was found without unwind data. */
#define TS_GUESSED (1ULL << 63)

/* Why a walk ended. Recordings store these numbers. */
enum ts_end {
	TS_END_ROOT = 0,
	TS_END_NO_USER_STACK = 1,
	TS_END_DEPTH = 2,
	TS_END_COPY = 3,
	TS_END_NO_RULE = 4,
	TS_END_UNMAPPED = 5,
	TS_END_BAD_FRAME = 6,
	TS_END_STALE = 7,
	TS_END_NO_ROOM = 8,
	/* The next three never reach a recording. */
	TS_NEED_RULE = 253,
	TS_NEED_TABLE = 254,
	TS_CONTINUE = 255,
};

/* How to find a frame's canonical frame address (CFA). */
enum ts_rule_kind {
	TS_RULE_NONE,
	TS_RULE_OFFSET, /* register + cfa_offset */
	TS_RULE_LOAD,	/* *(register + cfa_offset) + cfa_extra */
	TS_RULE_PLT,	/* as OFFSET, and 8 more from byte cfa_extra of each 16 */
	TS_RULE_SIGNAL, /* all registers are in the kernel's signal frame */
	TS_RULE_ROOT,
};

/* Where a caller's register is: the low four bits of `how`. The high four are N. */
enum ts_saved {
	TS_SAME,
	TS_UNDEFINED,
	TS_AT_CFA,	   /* *(CFA + offset) */
	TS_AT_REGISTER,	   /* *(register N + offset) */
	TS_IN_REGISTER,	   /* register N */
	TS_IS_CFA,	   /* CFA + offset */
	TS_AT_ALIGNED_CFA, /* *(((CFA - 8) rounded down to 2^N) + offset) */
};

struct ts_rule {
	s32 cfa_offset;
	s32 cfa_extra;
	s32 offset[TS_COLUMNS];
	u8 how[TS_COLUMNS];
	u8 kind;
	u8 cfa_register;
	u8 guessed;
	u8 padding[5]; /* BPF rounds an array's elements up to 8 bytes */
};

/* A row holds from its address to the next row's. Rule 0 is "no unwind data". */
struct ts_row {
	u32 address; /* from the table's base */
	u32 rule;
};

/* The registers of one frame. Most saved ones are never needed, so they are read late. */
struct ts_cursor {
	u64 pc;
	u64 registers[TS_REGISTERS];
	u16 known;     /* a bit for each register */
	u16 in_memory; /* `registers` holds the value's address */
	u16 exact;     /* pc is an interrupted instruction, not a return address */
	u16 guessed;
};
