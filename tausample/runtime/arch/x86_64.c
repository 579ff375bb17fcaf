/* SPDX-License-Identifier: BSD-3-Clause */
/* The core's functions that are written in x86-64 assembly. */
#include "../core/runtime.h"

#define PUSH(name) "push %" name "\n.cfi_adjust_cfa_offset 8\n"
#define POP(name) "pop %" name "\n.cfi_adjust_cfa_offset -8\n"

/*
 * Binds an export at its first call, and jumps on. r11 points to its struct binding. No exported
 * function takes more than one floating-point argument.
 */
ASSEMBLY_FUNCTION("bind_and_jump",
		  ".hidden bind_and_jump\nmovq %xmm0,%rax\n"
		  PUSH("rdi") PUSH("rsi") PUSH("rdx") PUSH("rcx") PUSH("r8") PUSH("r9") PUSH("rax")
		  "mov %r11,%rdi\nmov 56(%rsp),%rsi\ncall bind_export\nmov %rax,%r11\n"
		  POP("rax") POP("r9") POP("r8") POP("rcx") POP("rdx") POP("rsi") POP("rdi")
		  "movq %rax,%xmm0\njmp *%r11");

/* call_on_stack(data, work, top) */
ASSEMBLY_FUNCTION("call_on_stack", ".hidden call_on_stack\n" OPEN_FRAME "mov %rdx,%rsp\ncall *%rsi\n" CLOSE_FRAME "ret");

/*
 * An empty function to trap on. The collector probes its first instruction, so that a call makes
 * BPF close the timers that an exception has left. The collector also measures the cost of a probe
 * here: on the first instruction, which the kernel emulates, and on the last, which it
 * single-steps.
 */
ASSEMBLY_FUNCTION("tausample_settle", ".protected tausample_settle\n" PUSH("rbp") POP("rbp") "ret");
