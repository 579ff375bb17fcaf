/* SPDX-License-Identifier: BSD-3-Clause */
/* The one function behind the stubs of MPI and OpenSHMEM. It passes on any arguments and any result. */
#include "../core/runtime.h"

/* From the stack pointer up: outgoing arguments, saved registers, and a struct forwarded. */
#define SAVED "80"
#define KEPT "128"
#define SAVE(name, position) "mov %" name "," KEPT "+8*" #position "(%rsp)\n"
#define RESTORE(name, position) "mov " KEPT "+8*" #position "(%rsp),%" name "\n"
#define ARGUMENTS(move) move("rdi", 1) move("rsi", 2) move("rdx", 3) move("rcx", 4) move("r8", 5) move("r9", 6)
#define SAVE_REST "mov %rax," SAVED "(%rsp)\nmovaps %xmm0," SAVED "+16(%rsp)\nmovaps %xmm1," SAVED "+32(%rsp)\n"
#define RESTORE_REST "mov " SAVED "(%rsp),%rax\nmovaps " SAVED "+16(%rsp),%xmm0\nmovaps " SAVED "+32(%rsp),%xmm1\n"

/*
 * Stubs jump to these two, so r11 points to a struct redirect. The pointer's lowest bit tells the
 * two apart.
 */
FORWARDING_FUNCTION("forward_and_read", "inc %r11\njmp forward_call");

/* No wrapped function has more than two floating-point arguments. */
FORWARDING_FUNCTION("forward_call",
		    OPEN_FRAME "sub $" KEPT "+" TEXT_OF(FORWARDED_BYTES) ",%rsp\nand $-16,%rsp\n"
		    ARGUMENTS(SAVE) SAVE_REST
		    "lea " KEPT "(%rsp),%rdi\nmov %r11,%rsi\nlea 8(%rbp),%rdx\ncall before_forwarding\n"
		    "mov %rax,%r11\ntest %rdx,%rdx\n"
		    ARGUMENTS(RESTORE) RESTORE_REST
		    "jz 1f\n"
		    ".set position,0\n.rept " TEXT_OF(STACK_ARGUMENTS) "\n"
		    "mov " KEPT "+8*(7+position)(%rsp),%r10\nmov %r10,8*position(%rsp)\n.set position,position+1\n.endr\n"
		    "call *%r11\n"
		    SAVE_REST "lea " KEPT "(%rsp),%rdi\nmov %rax,%rsi\ncall after_forwarding\n" RESTORE_REST
		    ".cfi_remember_state\n" CLOSE_FRAME "ret\n.cfi_restore_state\n"
		    "1: " CLOSE_FRAME "jmp *%r11");
