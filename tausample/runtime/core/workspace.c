/* SPDX-License-Identifier: BSD-3-Clause */
/* Pools of scratch blocks and of private stacks. workspace.h describes the functions. */
#include "workspace.h"

#include "../guest/guest.h"

#include <signal.h>
#include <sys/mman.h>

#define PRIVATE_STACK_BYTES (64 << 10)
#define SPARE_STACKS 64

/* Free scratch blocks, by entry of the arena, so that a new thread takes over what an old one left. */
static struct spare_blocks {
	void **first; /* each begins with a pointer to the next */
} __attribute__((aligned(64))) spare_blocks[TS_MAX_THREADS];

static char *spare_stacks[SPARE_STACKS];

void call_on_stack(void *data, void (*work)(void *data), char *top);

static struct spare_blocks *spare_of(const struct thread *thread)
{
	return &spare_blocks[thread->entry - process.arena->entries];
}

void *borrow_scratch(struct thread *thread)
{
	struct spare_blocks *spare = spare_of(thread);
	void **block = spare->first;

	if (UNLIKELY(!block))
		return map_memory(SCRATCH_BYTES, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	spare->first = *block;
	return block;
}

void return_scratch(struct thread *thread, void *block)
{
	struct spare_blocks *spare = spare_of(thread);

	*(void **)block = spare->first;
	spare->first = block;
}

static char *take_stack(void)
{
	for (char **place = spare_stacks; place < spare_stacks + SPARE_STACKS; place++) {
		char *stack = LOAD(*place) ? __atomic_exchange_n(place, NULL, __ATOMIC_ACQUIRE) : NULL;

		if (stack)
			return stack;
	}
	return map_memory(PRIVATE_STACK_BYTES, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void put_stack_back(char *stack)
{
	for (char **place = spare_stacks; place < spare_stacks + SPARE_STACKS; place++)
		if (!LOAD(*place) && CLAIM(*place, NULL, stack))
			return;
	unmap_memory(stack, PRIVATE_STACK_BYTES);
}

bool run_on_private_stack(void (*work)(void *data), void *data)
{
	/* The kernel kills a thread that has blocked the signal of its own trap. */
	u64 most = ~(1ULL << (SIGTRAP - 1) | 1ULL << (SIGSYS - 1)), before;

	if (system_call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&most, (long)&before, sizeof(most), 0))
		return false;
	char *stack = take_stack();

	if (stack) {
		call_on_stack(data, work, stack + PRIVATE_STACK_BYTES);
		put_stack_back(stack);
	}
	enter_kernel(SYS_rt_sigprocmask, SIG_SETMASK, (long)&before, 0, sizeof(before), 0, 0);
	return stack;
}
