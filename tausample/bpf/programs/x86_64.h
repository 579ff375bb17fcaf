/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* All that the programs know about x86-64. */
#pragma once

#include "kernel_types.h"

#define PAGE_BYTES 4096
#define LONGEST_INSTRUCTION 15
#define BREAKPOINT 0xcc
#define SYS_RT_SIGPROCMASK 14
#define SYS_CLONE 56
#define SYS_FUTEX 202
#define SYS_CLONE3 435
#define SYS_EXIT_GROUP 231
#define LEAST_SIGNAL_FRAME 1024 /* the red zone, the context and the SSE registers */
#define USER_64_BIT_SEGMENT 0x33

/* The kernel's struct pt_regs, whose layout is ABI. */
struct machine_registers {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	u64 orig_ax, ip, cs, flags, sp, ss;
};

INLINE int in_kernel(const struct machine_registers *registers)
{
	return (registers->cs & 3) == 0;
}

INLINE int is_supported_mode(const struct machine_registers *registers)
{
	return (registers->cs & 0xffff) == USER_64_BIT_SEGMENT;
}

INLINE int is_new_from_clone(const struct machine_registers *registers)
{
	return (registers->orig_ax == SYS_CLONE || registers->orig_ax == SYS_CLONE3) && !registers->ax;
}

INLINE void start_cursor(struct ts_cursor *cursor, const struct machine_registers *from)
{
	u64 *to = cursor->registers;

	to[TS_RAX] = from->ax, to[TS_RDX] = from->dx, to[TS_RCX] = from->cx, to[TS_RBX] = from->bx;
	to[TS_RSI] = from->si, to[TS_RDI] = from->di, to[TS_FP] = from->bp, to[TS_SP] = from->sp;
	to[TS_R8] = from->r8, to[TS_R9] = from->r9, to[TS_R10] = from->r10, to[TS_R11] = from->r11;
	to[TS_R12] = from->r12, to[TS_R13] = from->r13, to[TS_R14] = from->r14, to[TS_R15] = from->r15;
	cursor->pc = from->ip;
	cursor->known = 0xffff;
	cursor->in_memory = cursor->guessed = 0;
	/* In a system call the pc is past the instruction, like a return address. */
	cursor->exact = (s64)from->orig_ax < 0;
}

/* A call has gone where there is no code. Steps back to it, unless the stack shows no call. */
INLINE void undo_call(struct machine_registers *registers)
{
	u64 return_address = 0, code = 0;

	bpf_probe_read_user(&return_address, sizeof(return_address), registers->sp);
	bpf_probe_read_user(&code, sizeof(code), return_address - sizeof(code));
	/* Direct, and on from there by a tail jump; or indirect, 2 to 7 bytes long. */
	int is_call = (u8)(code >> 24) == 0xe8;

	for (u32 length = 2; length <= 7; length++)
		is_call |= (code >> 8 * (8 - length) & 0x38ff) == 0x10ff;
	if (!is_call)
		return;
	registers->ip = return_address;
	registers->sp += sizeof(return_address);
	registers->orig_ax = 0; /* as after a system call, the pc is past the instruction */
}

/*
 * Returns the address of a thread's control block, which the C libraries put at the top of its stack.
 */
INLINE u64 thread_pointer(const struct task_struct *task)
{
	return task->thread.fsbase;
}

/* Whether the conditional jump with this condition code (its opcode's low bits) is taken. */
INLINE int jump_is_taken(u32 condition, u64 flags)
{
	u32 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1;
	u32 sign = flags >> 7 & 1, overflow = flags >> 11 & 1, less = sign ^ overflow;
	u32 truths = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
		     parity << 5 | less << 6 | (less | zero) << 7;

	return (truths >> (condition >> 1 & 7) ^ condition) & 1;
}

INLINE u64 first_argument(const struct machine_registers *registers)
{
	return registers->di;
}

/* Whether a system call is the runtime's check that a page is readable, which no program makes. */
INLINE int is_runtimes_check(u64 number, const struct machine_registers *registers)
{
	return number == SYS_RT_SIGPROCMASK && registers->di == ~0ULL;
}

INLINE u64 result_of(const struct machine_registers *registers)
{
	return registers->ax;
}

/* Reads the integer and pointer arguments at a function's entry. */
INLINE void read_arguments(u64 *to, u32 count, const struct machine_registers *from)
{
	to[0] = from->di, to[1] = from->si, to[2] = from->dx, to[3] = from->cx, to[4] = from->r8, to[5] = from->r9;
	bpf_probe_read_user(to + 6, (count - 6) * sizeof(*to), from->sp + sizeof(*to));
}

/* Returns a saved register. `index` counts the words of struct machine_registers. */
INLINE u64 register_at(const struct machine_registers *registers, u32 index)
{
	u64 base = (u64)registers, value = 0;

	/* The daemon's clients choose the index, and past the registers lies the kernel's memory. */
	if (index >= sizeof(*registers) / sizeof(value))
		return 0;
	/* The verifier allows no variable offset into the context; a copy is a plain number. */
	bpf_probe_read_kernel(&base, sizeof(base), &base);
	bpf_probe_read_kernel(&value, sizeof(value), (void *)(base + index * sizeof(value)));
	return value;
}
