/* SPDX-License-Identifier: BSD-3-Clause */
/* The entry of syscall(). A call such as clone or rt_sigreturn must find the stack as its caller left it. */
#include "io.h"

FORWARDING_FUNCTION("choose_system_call",
		    "mov %edi,%eax\ncmp $" TEXT_OF(IO_SYSTEM_CALLS) ",%eax\njae pass_on\n"
		    "lea io_system_calls(%rip),%r10\ncmpl $0,(%r10,%rax,4)\nje pass_on\njmp call_wrapper");
