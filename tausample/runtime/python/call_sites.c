/* SPDX-License-Identifier: BSD-3-Clause */
/* Chooses the line of Python that stands for a call from a binding. */
#include "python.h"

#include "../core/workspace.h"

/* Returns the user's innermost line, or if there is none the innermost of all, or else 0. */
static u64 chosen_line(const struct own_frames *own)
{
	u64 innermost = 0;

	for (u32 at = 0; at < own->depth; at++) {
		if (own->frames[at] & FRAME_IS_USERS)
			return LINE_OF(own->frames[at]);
		innermost = innermost ?: LINE_OF(own->frames[at]);
	}
	return innermost;
}

u64 line_behind_binding(struct thread *thread, u64 return_address)
{
	struct own_frames *own = has_python() && is_in_binding(return_address) ? read_own_frames(thread, true) : NULL;

	if (!own)
		return return_address;
	u64 line = chosen_line(own);

	return_scratch(thread, own);
	return line ?: return_address;
}
