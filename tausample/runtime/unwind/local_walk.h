/* SPDX-License-Identifier: BSD-3-Clause */
/* What all walkers of the calling thread's own stack share, such as that of cached_stacks.c. */
#pragma once

#include "../core/runtime.h"
#include "../core/workspace.h"
#include "rules.h"
#include "x86_64.h"

/*
 * Returns whether a word of the stack can be read without a fault. Wrong unwind data can lead
 * anywhere, so the kernel is asked about each new page. `known_page` is the caller's cache of one
 * readable page, and holds the address of that page's last word, or 0.
 */
INLINE bool can_read_word(u64 address, u64 *known_page)
{
	u64 last_word = address | (PAGE_BYTES - sizeof(u64)); /* matches no cached page if misaligned */

	if (UNLIKELY(*known_page != last_word)) {
		if (address % sizeof(u64) || !is_readable((const u64 *)last_word))
			return false;
		*known_page = last_word;
	}
	return true;
}
