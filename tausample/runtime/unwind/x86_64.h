/* SPDX-License-Identifier: BSD-3-Clause */
/* What walking one's own stack needs to know about x86-64. */
#pragma once

#include "../core/runtime.h"

/* Asking for the frame's address makes the compiler push the caller's frame pointer there. */
#define CALLERS_FRAME_POINTER (*(u64 *)__builtin_frame_address(0))

/* Starts a walk at this very instruction. `known` has a bit for each register that the walk may use. */
INLINE void capture_registers(struct ts_cursor *cursor, u16 known)
{
	__asm__ volatile("mov %%rbx,24(%1)\nmov %%rbp,48(%1)\nmov %%rsp,56(%1)\nmov %%r12,96(%1)\n"
			 "mov %%r13,104(%1)\nmov %%r14,112(%1)\nmov %%r15,120(%1)\nlea 0(%%rip),%0"
			 : "=a"(cursor->pc)
			 : "D"(cursor->registers)
			 : "memory");
	cursor->known = known, cursor->exact = 1;
	cursor->in_memory = cursor->guessed = 0;
}

/* Returns whether a rule needs only the stack and frame pointers, as nearly all do. */
INLINE bool is_plain(const struct ts_rule *rule)
{
	return rule->kind == TS_RULE_OFFSET && (rule->cfa_register == TS_SP || rule->cfa_register == TS_FP) &&
	       rule->how[TS_RETURN_COLUMN] == TS_AT_CFA && rule->offset[TS_RETURN_COLUMN] == -8 &&
	       rule->how[TS_SP_COLUMN] == TS_SAME &&
	       (rule->how[TS_FP_COLUMN] == TS_SAME || rule->how[TS_FP_COLUMN] == TS_AT_CFA);
}
