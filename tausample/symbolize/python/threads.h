/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds a thread's id, for a reader outside the process, which cannot see its thread pointer. */
#pragma once

#include "step.h"
#include "x86_64.h"

/*
 * Returns the id of `walk->thread` in its own PID namespace; 0 if it has none. The C library's record
 * comes first, since Python's is missing before 3.11, and in some releases stale after fork.
 */
static inline u32 ts_python_own_tid(struct ts_python_walk *walk)
{
	u64 pthread = walk->thread.pthread;

	if (!pthread || ts_python_copy(walk, pthread, TS_MUSL_PTHREAD_TID + 4))
		return 0;
	if (ts_python_word(walk, 0) != pthread)
		return walk->thread.tid;
	if (ts_python_word(walk, TS_GLIBC_PTHREAD_SELF) != pthread)
		return ts_python_int(walk, TS_MUSL_PTHREAD_TID);
	return ts_python_copy(walk, pthread + TS_GLIBC_PTHREAD_TID, 4) ? 0 : ts_python_int(walk, 0);
}
