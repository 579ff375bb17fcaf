/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds where an instrumented function's return address lies, which is what identifies its call. */
#pragma once

#include "runtime.h"

#include <errno.h>

#define NEAR_WORDS 64
#define LARGEST_FRAME (1 << 20)
#define NOT_FOUND (~0ULL) /* or not in one place */
#define READS_FRAMES __attribute__((no_sanitize("address")))

/* The kernel copies the set before it looks at the invalid command. */
INLINE bool is_readable(const u64 *word)
{
	return system_call(SYS_rt_sigprocmask, -1, (long)word, 0, sizeof(*word), 0) == -EINVAL;
}

/* A large frame is searched once for each place that calls a hook. */
static __attribute__((noinline)) READS_FRAMES u64 find_far(struct thread *thread, struct caller caller,
							   u64 return_address)
{
	struct ts_total *memo = row_for(thread, TS_KIND_PRIVATE, 0, caller.pc, NULL);
	const u64 *first = (const u64 *)caller.sp + NEAR_WORDS, *word = first;

	if (!memo || memo->calls == NOT_FOUND)
		return (u64)first;
	/* A frame that is realigned varies a little in size. */
	if (memo->calls > NEAR_WORDS / 2)
		word += memo->calls - NEAR_WORDS / 2;
	for (u64 step = 0; memo->calls && step < NEAR_WORDS; step++)
		if (word[step] == return_address)
			return (u64)&word[step];
	for (word = first; word < first + LARGEST_FRAME / sizeof(*word); word++) {
		if ((u64)word % PAGE_BYTES == 0 && !is_readable(word))
			break;
		if (*word == return_address) {
			memo->calls = memo->calls ? NOT_FOUND : (u64)(word - first) + 1;
			return (u64)word;
		}
	}
	memo->calls = NOT_FOUND;
	return (u64)first;
}

/* It lies somewhere above the hook's own. A stale copy may be found first, which is lower. */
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
