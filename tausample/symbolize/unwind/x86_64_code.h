/* SPDX-License-Identifier: BSD-3-Clause */
/* The few x86-64 byte patterns that guessing a caller rests on. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "rule.h"

#define CALL_BYTES 8
#define SIGRETURN_BYTES 9
#define STUB_BYTES 12
#define PROLOGUE_BYTES 128

static inline u64 displacement(const u8 *bytes)
{
	s32 value;

	memcpy(&value, bytes, sizeof(value));
	return (u64)value;
}

/* `before` is the CALL_BYTES in front of `address`. Zero if they end in no direct call. */
static inline u64 direct_call_target(const u8 *before, u64 address)
{
	return before[CALL_BYTES - 5] == 0xe8 ? address + displacement(before + CALL_BYTES - 4) : 0;
}

static inline bool ends_in_indirect_call(const u8 *before)
{
	for (u32 length = 2; length < CALL_BYTES; length++) {
		const u8 *call = before + CALL_BYTES - length;
		u32 mode = call[1] >> 6, base = call[1] & 7;
		bool has_index = mode != 3 && base == 4;

		if (call[0] != 0xff || (call[1] >> 3 & 7) != 2 || (has_index && length < 3))
			continue;
		if (has_index)
			base = call[2] & 7;
		u32 offset_size = mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;

		if (length == 2 + has_index + offset_size)
			return true;
	}
	return false;
}

/* A PLT slot jumps through memory, so it may lead anywhere. */
static inline bool is_stub(const u8 *code)
{
	if (!memcmp(code, "\xf3\x0f\x1e\xfa", 4)) /* endbr64 */
		code += 4;
	if (code[0] == 0x41 && code[1] == 0xbb) /* mold's mov $index,%r11d */
		code += 6;
	else if (code[0] == 0xf2) /* bnd */
		code++;
	return code[0] == 0xff && code[1] == 0x25;
}

static inline bool has_jump_to(const u8 *code, u32 size, u64 address, u64 target)
{
	for (u32 i = 0; i + 5 <= size; i++)
		if ((code[i] == 0xe9 && address + i + 5 + displacement(code + i + 1) == target) ||
		    (code[i] == 0xeb && address + i + 2 + (u64)(signed char)code[i + 1] == target))
			return true;
	return false;
}

static inline bool is_sigreturn(const u8 *code)
{
	return !memcmp(code, "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", SIGRETURN_BYTES);
}

/* The callee-saved register of the last `mov %rsp,REG` in `code`, or -1. */
static inline int register_holding_sp(const u8 *code, u32 size)
{
	for (u32 i = size; i >= 3; i--) {
		const u8 *move = code + i - 3;
		u32 number = move[2] & 7;

		if (move[1] != 0x89 || (move[2] & 0xf8) != 0xe0)
			continue;
		if (move[0] == 0x48 && (number == 3 || number == 5))
			return number == 3 ? TS_RBX : TS_FP;
		if (move[0] == 0x49 && number >= 4)
			return (int)(TS_R8 + number);
	}
	return -1;
}

static inline void note_saved(struct ts_rule *rule, u32 encoded_register, s32 offset_from_cfa)
{
	/* Instructions number the callee-saved registers as DWARF does, except for rbp. */
	u32 reg = encoded_register == 5 ? TS_FP : encoded_register;

	if (encoded_register != 3 && encoded_register != 5 && encoded_register < TS_R12)
		return;
	for (u32 column = 0; column < TS_RETURN_COLUMN; column++) {
		if (ts_column_register(column) != reg || rule->how[column] != TS_SAME)
			continue;
		rule->how[column] = TS_AT_CFA;
		rule->offset[column] = offset_from_cfa;
	}
}

/*
 * Follows the pushes, stack allocation and register saves that hand-written functions open with,
 * over the first `size` of PROLOGUE_BYTES. Leaves them in `rule`, and returns how far it got.
 */
static inline u32 read_prologue(const u8 *code, u32 size, struct ts_rule *rule)
{
	u32 at = 0;

	while (at < size && at + 8 <= PROLOGUE_BYTES) {
		const u8 *next = code + at;
		u32 is_extended = next[0] == 0x41, mode = next[2] >> 6;

		if (!memcmp(next, "\xf3\x0f\x1e\xfa", 4)) { /* endbr64 */
			at += 4;
		} else if ((next[is_extended] & 0xf8) == 0x50) { /* push */
			rule->cfa_offset += 8;
			note_saved(rule, 8 * is_extended + (next[is_extended] & 7), -rule->cfa_offset);
			at += 1 + is_extended;
		} else if (next[0] == 0x48 && (next[1] | 2) == 0x83 && next[2] == 0xec) { /* sub $N,%rsp */
			rule->cfa_offset += next[1] == 0x83 ? next[3] : (s32)(displacement(next + 3) & 0xffffff);
			at += next[1] == 0x83 ? 4 : 7;
		} else if ((next[0] | 4) == 0x4c && next[1] == 0x89 && mode < 2 && (next[2] & 7) == 4 &&
			   next[3] == 0x24) { /* mov REG,N(%rsp) */
			note_saved(rule, 2 * (next[0] & 4) + (next[2] >> 3 & 7),
				   (mode ? (signed char)next[4] : 0) - rule->cfa_offset);
			at += 4 + mode;
		} else {
			break;
		}
	}
	return at;
}
