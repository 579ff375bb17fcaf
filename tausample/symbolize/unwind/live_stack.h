/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the stack of a running thread. That fails without the right to trace it. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "rule.h"

#define LIVE_WINDOW_BYTES 16384
/* No page is smaller, so a span of this size and alignment is readable as a whole or not at all. */
#define SMALLEST_PAGE 4096
#define MOST_SPANS 17

/* The piece of a thread's stack that was read last. */
struct live_stack {
	s32 tid;
	u64 start, size;
	u8 window[LIVE_WINDOW_BYTES];
};

/* Reads from `address` up to the first page that cannot be read, and returns how much that was. */
static inline u64 read_thread(s32 tid, u64 address, void *bytes, u64 size)
{
	struct iovec ours = {bytes, size}, theirs[MOST_SPANS];
	unsigned long count = 0;

	for (u64 at = address, next; at - address < size && count < MOST_SPANS; at = next) {
		next = (at | (SMALLEST_PAGE - 1)) + 1;
		theirs[count++] = (struct iovec){(void *)at, next - at};
	}
	ssize_t done = process_vm_readv(tid, &ours, 1, theirs, count, 0);

	return done < 0 ? 0 : (u64)done;
}

static inline bool read_live_word(struct live_stack *stack, u64 address, u64 *value)
{
	if (stack->size < 8 || address - stack->start > stack->size - 8) {
		/* A frame's saved registers lie just below its return address. */
		stack->start = address - 64;
		stack->size = read_thread(stack->tid, stack->start, stack->window, LIVE_WINDOW_BYTES);
		if (stack->size < 64 + 8)
			return false;
	}
	memcpy(value, stack->window + (address - stack->start), 8);
	return true;
}

/*
 * Lets the kernel's stack copies get past pages that the program has never touched. A copy stops at
 * the first page that is not present, as in the unused part of a large frame. Reading that page maps
 * the shared zero page there, which the program cannot tell.
 */
static inline void make_present(s32 tid, u64 start, u64 end)
{
	u8 bytes[MOST_SPANS];
	struct iovec ours = {bytes, sizeof(bytes)}, theirs[MOST_SPANS];
	unsigned long count = 0;

	for (u64 at = start; at < end && count < MOST_SPANS; at = (at | (SMALLEST_PAGE - 1)) + 1)
		theirs[count++] = (struct iovec){(void *)at, 1};
	if (count)
		process_vm_readv(tid, &ours, 1, theirs, count, 0);
}
