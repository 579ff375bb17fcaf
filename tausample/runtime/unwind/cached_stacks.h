/* SPDX-License-Identifier: BSD-3-Clause */
/* The calling thread's stack, from a cache of whole walks. OpenMP needs it for each region. */
#pragma once

#include "../core/runtime.h"

struct local_stack {
	u64 hash;
	const u64 *addresses; /* innermost first */
	u32 count;	      /* 0 unless they reach the root */
};

/*
 * Returns the return addresses at and above `sp`, or null if there is no room. `site` only speeds
 * the search.
 */
const struct local_stack *local_stack_above(u64 sp, u64 site);
/* Invalidates the cache: once a library is closed, another may take its addresses. */
void forget_local_stacks(void);
