/* SPDX-License-Identifier: BSD-3-Clause */
#include "runtime.h"

#define PUSH(name) "push %" name "\n.cfi_adjust_cfa_offset 8\n"
#define POP(name) "pop %" name "\n.cfi_adjust_cfa_offset -8\n"

/* r11 is a struct binding. No exported function takes more than one floating-point argument. */
ASSEMBLY_FUNCTION("bind_and_jump",
		  ".hidden bind_and_jump\nmovq %xmm0,%rax\n"
		  PUSH("rdi") PUSH("rsi") PUSH("rdx") PUSH("rcx") PUSH("r8") PUSH("r9") PUSH("rax")
		  "mov %r11,%rdi\nmov 56(%rsp),%rsi\ncall bind_export\nmov %rax,%r11\n"
		  POP("rax") POP("r9") POP("r8") POP("rcx") POP("rdx") POP("rsi") POP("rdi")
		  "movq %rax,%xmm0\njmp *%r11");

/*
 * The collector probes its first instruction, so that a call makes BPF close the timers that an
 * exception has left. It also times probes on this one, which the kernel emulates, and on the last,
 * which it steps over.
 */
ASSEMBLY_FUNCTION("tausample_settle", ".protected tausample_settle\n" PUSH("rbp") POP("rbp") "ret");
