/* SPDX-License-Identifier: BSD-3-Clause */
/* The few x86-64 byte patterns that the heuristic unwind rules rest on. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "rule.h"

#define CALL_BYTES 8
#define SIGRETURN_BYTES 9
#define STUB_BYTES 12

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

/* Whether the CALL_BYTES before and after a return address are the outermost code of a stack. */
static inline bool is_stack_bottom(const u8 *before, const u8 *after)
{
	if (!memcmp(after, "\xf3\x0f\x1e\xfa", 4)) /* endbr64 */
		after += 4;
	/* musl's clone: xor %ebp,%ebp; pop %rdi; call *%r9. glibc's makecontext: mov %rbx,%rsp. */
	return !memcmp(before + CALL_BYTES - 6, "\x31\xed\x5f\x41\xff\xd1", 6) ||
	       (!memcmp(after, "\x48\x89\xdc", 3) && before[CALL_BYTES - 5] != 0xe8 &&
		!ends_in_indirect_call(before));
}
