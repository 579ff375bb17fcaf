/* SPDX-License-Identifier: BSD-3-Clause */
/* Room for what would not fit in the 1 KB that the runtime may take of a thread's stack. */
#pragma once

#include "runtime.h"

#define SCRATCH_BYTES (16 << 10)

/*
 * Lends SCRATCH_BYTES to a thread that has entered the runtime, or returns null if there is no
 * memory. Any thread may return the block.
 */
void *borrow_scratch(struct thread *thread);
void return_scratch(struct thread *thread, void *block);

/*
 * Runs rare and deep work on a stack of the runtime's. Signals are blocked meanwhile, as a handler
 * may need much more room, or expect to be on its thread's stack. False if there is no memory.
 */
bool run_on_private_stack(void (*work)(void *data), void *data);
