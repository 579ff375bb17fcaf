/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The callers that live stacks have lately shown for a frame. If they change from one reading to the
 * next, they may as well change between a sample and its reading, so they cannot be trusted.
 */
#pragma once

#include <stdbool.h>

#include "rule.h"

#define HISTORY_ENTRIES 1024
/* Doubt rises at a change and falls by 1 otherwise, so it grows if over 1 reading in 5 is a change. */
#define DOUBT_PER_CHANGE 4
#define TOLERATED_DOUBT (2 * DOUBT_PER_CHANGE)
#define MOST_DOUBT (8 * DOUBT_PER_CHANGE)

struct caller_history {
	struct frame_history {
		u64 frame, callers; /* hashes */
		u32 doubt;
	} entries[HISTORY_ENTRIES];
};

/* Notes the callers that one reading has shown for a frame, and returns whether they are steady. */
static inline bool note_callers(struct caller_history *history, u64 frame, u64 callers)
{
	struct frame_history *entry = &history->entries[frame % HISTORY_ENTRIES];

	if (entry->frame != frame)
		*entry = (struct frame_history){frame, callers, 0};
	else if (entry->callers != callers)
		entry->doubt += entry->doubt < MOST_DOUBT ? DOUBT_PER_CHANGE : 0;
	else if (entry->doubt)
		entry->doubt--;
	entry->callers = callers;
	return entry->doubt <= TOLERATED_DOUBT;
}
