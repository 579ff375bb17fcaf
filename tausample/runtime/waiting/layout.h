/* SPDX-License-Identifier: BSD-3-Clause */
/* The arena's section and rows for waiting in MPI. A test compares reader.py with this file. */
#pragma once

#include "../abi/arena.h"

#define TS_WAITING 'w'
#define TS_LOGGED_CALLS 8192
/* A row's subject has a ts_awaited from this bit up, and below it the calls' rounded bytes. */
#define TS_AWAITED_SHIFT 56

/* What a call can have waited for. */
enum ts_awaited { TS_AWAITED_NOTHING, TS_AWAITED_PEER, TS_AWAITED_GROUP };

/* One rank's part in one instance of a collective that no rank leaves before all have entered. */
struct ts_logged_call {
	u64 group;  /* a hash of the communicator's members and of the operation */
	u64 number; /* counts such calls of those members */
	u64 context, subject; /* of its row */
	u64 ticks;
	u16 entry;
	u16 rarity;  /* its chance of being logged was one in 2 to this power */
	u32 members; /* written last */
};

struct ts_call_log {
	u64 length; /* it can pass the array's */
	struct ts_logged_call calls[TS_LOGGED_CALLS];
};
