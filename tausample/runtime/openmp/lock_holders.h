/* SPDX-License-Identifier: BSD-3-Clause */
/* Remembers where each OpenMP lock was last taken, so that a wait for it can name its holder. */
#pragma once

#include "openmp.h"

/* The kind of the rows of waits, whose subject is the holder's site. The collector knows it. */
#define LOCK_WAIT_KIND 'o'
/* In ticks. Taking a free lock, or one that is held only for a moment, lasts less long. */
#define SHORTEST_LOCK_WAIT 2000
#define HOLDER_SITE_BITS 48

/* A site, beneath 16 bits of its lock's hash. Locks that share a place forget each other's holders. */
static u64 lock_holders[512];

INLINE u64 *holder_place(u64 lock)
{
	return &lock_holders[mix(lock, 0) % COUNT_OF(lock_holders)];
}

INLINE u64 holder_tag(u64 lock)
{
	return mix(lock, 0) >> HOLDER_SITE_BITS << HOLDER_SITE_BITS;
}

/* Returns the site at which a lock was last taken, or 0 if that is not known. */
INLINE u64 holder_of(u64 lock)
{
	u64 site = LOAD(*holder_place(lock)) ^ holder_tag(lock);

	return site >> HOLDER_SITE_BITS ? 0 : site;
}

/* A lock that has one site is never written again, so the threads' caches can share its place. */
INLINE void note_holder(u64 lock, u64 site)
{
	if (UNLIKELY(LOAD(*holder_place(lock)) != (holder_tag(lock) ^ site)))
		STORE(*holder_place(lock), holder_tag(lock) ^ site);
}

static RARE void add_wait_behind(struct thread *thread, const struct ts_total *wait, u64 holder, u64 ticks)
{
	struct ts_total *row = is_measuring() ? row_for(thread, LOCK_WAIT_KIND, wait->frame.context, holder, NULL) : NULL;

	if (row)
		add_whole_number(row, (s64)ticks);
}
