/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The System V x86-64 facts that unwinding needs. Registers have DWARF's numbers. */
#pragma once

enum ts_register {
	TS_RAX, TS_RDX, TS_RCX, TS_RBX, TS_RSI, TS_RDI, TS_FP, TS_SP,
	TS_R8, TS_R9, TS_R10, TS_R11, TS_R12, TS_R13, TS_R14, TS_R15,
	TS_REGISTERS,
	TS_RETURN_ADDRESS = TS_REGISTERS,
};

/* A rule has a column for each callee-saved register and one for the return address. */
#define TS_COLUMNS 8
#define TS_FP_COLUMN 1
#define TS_SP_COLUMN 2
#define TS_RETURN_COLUMN 7
#define TS_CALLEE_SAVED (1 << TS_RBX | 1 << TS_FP | 1 << TS_SP | 0xf << TS_R12)

static inline u32 ts_column_register(u32 column)
{
	return column == 0 ? TS_RBX : column <= TS_SP_COLUMN ? column + 5 : column + 9;
}

/* Offsets in the ucontext_t that the stack pointer addresses when a handler returns. */
#define TS_SIGNAL_SP 160
#define TS_SIGNAL_PC 168

static inline u32 ts_signal_offset(u32 reg)
{
	/* One hexadecimal digit for each register: its place in gregs[]. */
	return 40 + 8 * ((0x76543210fa89becdULL >> (4 * reg)) & 15);
}
