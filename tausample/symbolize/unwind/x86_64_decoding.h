/* SPDX-License-Identifier: BSD-3-Clause */
/* Decodes one x86-64 instruction as far as its length, opcode and operands' fields. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "rule.h"

/* A buffer of code must go on for this many bytes after the start of an instruction. */
#define DECODING_ROOM 32
#define NO_REGISTER 0xff
#define ESCAPED 0x100 /* in an opcode that follows 0x0f */
#define OTHER_MAP 0x200 /* in an opcode of a later map, or with a VEX or EVEX prefix */

/* Registers have DWARF's numbers. */
struct instruction {
	u32 length;
	u32 opcode;
	bool is_wide;	/* its operands have 64 bits */
	bool is_memory; /* the second operand is at base + index * scale + displacement */
	u8 extension;	/* the field of `reg` as a number, for the opcodes that it extends */
	u8 reg;
	u8 base; /* the second operand itself, unless that is in memory */
	u8 index;
	s32 displacement;
	s64 immediate;
};

/*
 * What follows each opcode, in rows of 16:
 *   .  nothing      m  ModRM         b  8 bits       w  16 bits   z  16 or 32 bits, by operand size
 *   B  m and b      Z  m and z       v  up to 64 bits, by operand size
 *   t  m, and for `test` an immediate                x  not in compiled 64-bit code
 */
static const char PLAIN_FORMS[] = "mmmmbzxxmmmmbzxx"
				  "mmmmbzxxmmmmbzxx"
				  "mmmmbzxxmmmmbzxx"
				  "mmmmbzxxmmmmbzxx"
				  "xxxxxxxxxxxxxxxx"
				  "................"
				  "xxxmxxxxzZbBxxxx"
				  "bbbbbbbbbbbbbbbb"
				  "BZxBmmmmmmmmmmmm"
				  "..........x....."
				  "xxxx....bz......"
				  "bbbbbbbbvvvvvvvv"
				  "BBw.xxBZx.xxxxxx"
				  "mmmmxxxxmmmmmmmm"
				  "xxxxxxxxzzxbxxxx"
				  "xxxxx.tt......mm";
static const char ESCAPED_FORMS[] = "xxxxx.xxxxxxxmxx"
				    "mmmmmmmmmmmmmmmm"
				    "xxxxxxxxmmmmmmmm"
				    "x.xxxxxxxxxxxxxx"
				    "mmmmmmmmmmmmmmmm"
				    "mmmmmmmmmmmmmmmm"
				    "mmmmmmmmmmmmmmmm"
				    "BBBBmmm.mmmmmmmm"
				    "zzzzzzzzzzzzzzzz"
				    "mmmmmmmmmmmmmmmm"
				    "xx.mBmxxxxxmBmmm"
				    "mmmmmmmmmxBmmmmm"
				    "mmBmBBBm........"
				    "mmmmmmmmmmmmmmmm"
				    "mmmmmmmmmmmmmmmm"
				    "mmmmmmmmmmmmmmmx";

/* Returns the register for three bits of an instruction, and the bit of REX that extends them. */
static inline u8 register_of(u32 field, bool is_extended)
{
	static const u8 first_eight[] = {TS_RAX, TS_RCX, TS_RDX, TS_RBX, TS_SP, TS_FP, TS_RSI, TS_RDI};

	return is_extended ? (u8)(TS_R8 + (field & 7)) : first_eight[field & 7];
}

static inline s64 signed_at(const u8 *code, u32 size)
{
	u64 value = 0;

	memcpy(&value, code, size);
	return size ? (s64)(value << (64 - 8 * size)) >> (64 - 8 * size) : 0;
}

/* Decodes a ModRM byte and what it calls for. Returns their length. */
static inline u32 decode_operands(const u8 *code, u8 rex, struct instruction *found)
{
	u32 mode = code[0] >> 6, base = code[0] & 7, length = 1;

	found->extension = code[0] >> 3 & 7;
	found->reg = register_of(found->extension, rex & 4);
	found->is_memory = mode != 3;
	if (found->is_memory && base == 4) {
		u8 index = register_of(code[1] >> 3, rex & 2);

		found->index = index == TS_SP ? NO_REGISTER : index;
		base = code[length++] & 7;
	}
	bool lacks_base = mode == 0 && base == 5;
	u32 size = mode == 1 ? 1 : mode == 2 || lacks_base ? 4 : 0;

	found->base = lacks_base ? NO_REGISTER : register_of(base, rex & 1);
	found->displacement = (s32)signed_at(code + length, size);
	return length + size;
}

static inline bool is_legacy_prefix(u8 byte)
{
	return (byte & 0xe7) == 0x26 || (byte & 0xfc) == 0x64 || byte == 0xf0 || (byte & 0xfe) == 0xf2;
}

/* Decodes the opcode at `*at`, and moves past it. Returns its form. */
static inline char decode_opcode(const u8 **at, struct instruction *found)
{
	const u8 *code = *at;
	bool is_vector = code[0] == 0xc5 || code[0] == 0xc4 || code[0] == 0x62;
	u32 map = 0, skipped = 0;

	if (is_vector) {
		map = code[0] == 0xc5 ? 1 : code[1] & 7;
		skipped = code[0] == 0xc5 ? 2 : code[0] == 0xc4 ? 3 : 4;
	} else if (code[0] == 0x0f) {
		map = code[1] == 0x38 ? 2 : code[1] == 0x3a ? 3 : 1;
		skipped = map == 1 ? 1 : 2;
	}
	u8 opcode = code[skipped];

	*at += skipped + 1;
	found->opcode = opcode | (is_vector || map > 1 ? OTHER_MAP : map ? ESCAPED : 0);
	if (map > 1)
		return map == 3 ? 'B' : 'm';
	return map ? ESCAPED_FORMS[opcode] : PLAIN_FORMS[opcode];
}

/* Returns false for bytes that a compiler does not emit in a path that goes on. */
static inline bool decode(const u8 *code, struct instruction *found)
{
	const u8 *at = code;
	bool is_short = false;

	*found = (struct instruction){.reg = NO_REGISTER, .base = NO_REGISTER, .index = NO_REGISTER};
	while (is_legacy_prefix(*at) && at - code < 14)
		is_short |= *at++ == 0x66;
	u8 rex = (*at & 0xf0) == 0x40 ? *at++ : 0;
	char form = decode_opcode(&at, found);

	found->is_wide = rex & 8;
	if (strchr("mBZt", form))
		at += decode_operands(at, rex, found);
	else
		found->reg = register_of(found->opcode, rex & 1);
	if (form == 't' && found->extension < 2)
		form = found->opcode & 1 ? 'z' : 'b';
	u32 size = 0;

	if (form == 'v' && found->is_wide)
		size = 8;
	else if (strchr("zZv", form))
		size = is_short && !found->is_wide ? 2 : 4;
	else if (strchr("bBw", form))
		size = form == 'w' ? 2 : 1;
	found->immediate = signed_at(at, size);
	found->length = (u32)(at - code) + size;
	return form != 'x';
}
