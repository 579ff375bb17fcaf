/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds where an instrumented function's return address lies, which is what identifies its call. */
#pragma once

#include "../core/runtime.h"

#define NEAR_WORDS 64
#define LARGEST_FRAME (1 << 20)
#define NOT_FOUND (~0ULL) /* or not in one place */

static READS_FRAMES u64 search(const u64 *word, u64 words, u64 return_address, bool is_mapped)
{
	for (const u64 *first = word; word < first + words; word++) {
		if (!is_mapped && (word == first || (u64)word % PAGE_BYTES == 0) && !is_readable(word))
			break;
		if (*word == return_address)
			return (u64)word;
	}
	return 0;
}

/*
 * Finds the return address in a large frame. The frame is searched once for each instruction that
 * calls a hook, and its size is remembered in a private row.
 */
static __attribute__((noinline)) u64 find_far(struct thread *thread, struct caller caller, u64 return_address)
{
	struct ts_total *memo = row_for(thread, TS_KIND_PRIVATE, 0, caller.pc, NULL);
	const u64 *first = (const u64 *)caller.sp + NEAR_WORDS;
	u64 found = 0;

	if (!memo || memo->calls == NOT_FOUND)
		return (u64)first;
	/* A frame that is realigned varies a little in size. One with an array may have shrunk. */
	if (memo->calls) {
		u64 skipped = memo->calls > NEAR_WORDS / 2 ? memo->calls - NEAR_WORDS / 2 : 0;

		found = search(first + skipped, NEAR_WORDS, return_address, memo->hook == caller.sp);
	}
	/* A match above an open function may belong to another call, so that needs the whole search. */
	if (!found || thread->top->function_sp - 1 < found - 1) {
		bool had_other_size = memo->calls && !found;

		found = search(first, LARGEST_FRAME / sizeof(*first), return_address, false);
		memo->calls = found && !had_other_size ? (u64)((const u64 *)found - first) + 1 : NOT_FOUND;
	}
	memo->hook = caller.sp;
	return found ?: (u64)first;
}

/*
 * Finds the return address among the words just above the hook's own, or returns 0. A stale copy
 * may be found first, which gives a lower address.
 */
static inline READS_FRAMES u64 find_near(struct caller caller, u64 return_address)
{
	const u64 *word = (const u64 *)caller.sp + 1, *last = word + NEAR_WORDS;

	while (*word != return_address)
		if (UNLIKELY(++word == last))
			return 0;
	return (u64)word;
}

INLINE u64 find_return_address(struct thread *thread, struct caller caller, u64 return_address)
{
	return find_near(caller, return_address) ?: find_far(thread, caller, return_address);
}
