/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Sends what samples refer to by a hash, once. */
#pragma once

#include "shared.h"

#define SENT_ENTRIES 65536

/* The hashes of what has been sent. A collision only has something sent again. */
MAP(ts_sent, ARRAY, u32, u64, SENT_ENTRIES, 0);

INLINE u64 *sent_entry(u64 hash)
{
	return element(&ts_sent, (hash >> 8) % SENT_ENTRIES);
}

/* Returns nonzero if there is no room. The last eighth of the ring is kept for threads and processes. */
INLINE int send_definition(const void *record, u64 size)
{
	return fuller_than(&ts_events, 7) ||
	       bpf_ringbuf_output(&ts_events, record, size, wake_when_filling(&ts_events));
}
