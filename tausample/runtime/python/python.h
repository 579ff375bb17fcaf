/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Python lines as call sites. A thread reads its own frames in place. They cannot change meanwhile,
 * so it needs no GIL.
 */
#pragma once

#include "../core/runtime.h"

#include "layout.h"

/* interpreter.c */

/* The section of the process's arena; null without one. */
extern struct ts_python_lines *python_lines;
/* How many bindings are loaded: libraries that call C functions on behalf of Python, as mpi4py does. */
extern u32 binding_count;

/* Whether the collector has found an interpreter in this process whose frames can be read. */
INLINE bool has_python(void)
{
	return python_lines && LOAD(python_lines->is_ready);
}

bool is_in_binding(u64 address);
/* Whether an address is in the code of greenlet's extension module. */
bool is_in_greenlet(u64 address);
/* Returns the calling thread's PyThreadState, or 0 if it has none that may be read. */
u64 own_thread_state(void);
/* Whether the interpreter has yet to begin its shutdown, in which it frees other threads' states. */
bool is_interpreter_alive(void);

/* own_frames.c */

/* Flags above a line, in the words of `struct own_frames`. A word with no line only marks an entry. */
#define FRAME_IS_ENTRY (1ULL << 63) /* the outermost frame of one call of the evaluation loop */
#define FRAME_IS_USERS (1ULL << 62) /* it is no library's */
#define LINE_OF(frame) ((frame) & ~(FRAME_IS_ENTRY | FRAME_IS_USERS))

/* A thread's Python frames, innermost first. */
struct own_frames {
	u32 depth;
	bool is_whole;
	u64 frames[TS_PYTHON_MAX_FRAMES];
};

/*
 * Reads the frames of a thread that has entered the runtime, in a process that has_python(). Returns
 * null if there are none, and otherwise a block that must go to return_scratch().
 */
struct own_frames *read_own_frames(struct thread *thread, bool stops_at_users);

/* call_sites.c */

u64 line_behind_binding(struct thread *thread, u64 return_address);

/* Returns a call as its author sees it: a binding's return address gives way to the line of Python. */
INLINE struct caller as_written(struct thread *thread, struct caller caller)
{
#ifndef LINKED_IN
	if (UNLIKELY(binding_count))
		caller.pc = line_behind_binding(thread, caller.pc);
#endif
	return caller;
}
