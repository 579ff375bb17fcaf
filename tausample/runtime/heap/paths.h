/* SPDX-License-Identifier: BSD-3-Clause */
/* How the frames of a walk become an allocation's path. */
#pragma once

#include "heap.h"

/*
 * Adds a frame to a path, and returns false if the path is full. A frame that is in the path
 * already, from index `first` on, closes a cycle, which is dropped; otherwise a recursion over a tree
 * would have a path for each node. `seen` is a Bloom filter of the frames.
 */
INLINE bool add_frame(struct path *path, u64 *seen, u64 frame, u32 first)
{
	u64 bit = 1ULL << mix(frame, 0) % 64;

	for (u32 at = first; *seen & bit && at < path->depth; at++) {
		if (path->frames[at] == frame) {
			path->depth = at + 1;
			return true;
		}
	}
	if (UNLIKELY(path->depth == TS_LONGEST_PATH))
		return false;
	*seen |= bit;
	path->frames[path->depth++] = frame;
	return true;
}

/* python_paths.c */

/* All the frames of a walk, innermost first, and the ts_end that it came to. */
struct native_stack {
	u32 depth;
	int end;
	u64 frames[TS_MAX_FRAMES];
};

/* Fills an empty path, in a process that has_python(). Returns a ts_end. */
int make_python_path(struct thread *thread, const struct native_stack *native, struct path *path);
