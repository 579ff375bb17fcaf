/* SPDX-License-Identifier: BSD-3-Clause */
/* The registers in a sample on x86-64. linux/x86_64.py has the mask that asks for them. */
#pragma once

#include "reader.h"

#define SAMPLED_REGISTERS 17

/* Fills a cursor from the registers in the kernel's order. */
static inline void fill_cursor(struct ts_cursor *cursor, const u64 *sampled)
{
	static const u8 dwarf_numbers[] = {TS_RAX, TS_RBX, TS_RCX, TS_RDX, TS_RSI, TS_RDI, TS_FP, TS_SP};

	for (u32 i = 0; i < 8; i++) {
		cursor->registers[dwarf_numbers[i]] = sampled[i];
		cursor->registers[TS_R8 + i] = sampled[9 + i];
	}
	cursor->pc = sampled[8];
	cursor->known = (1 << TS_REGISTERS) - 1;
	cursor->in_memory = cursor->guessed = 0;
	cursor->exact = 1;
}
