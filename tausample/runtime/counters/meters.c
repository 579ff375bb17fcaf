/* SPDX-License-Identifier: BSD-3-Clause */
/* The pool of meters. No code runs at a thread's end, so new threads free the meters of ended ones. */
#include "meters.h"

#include "../guest/guest.h"

/* Each new thread looks at so many meters, which keeps those of ended threads under half of all. */
#define METERS_CHECKED 2
#define MOST_METERS (METERS_CHECKED * TS_MAX_THREADS)
#define POOL_BYTES (MOST_METERS * sizeof(struct meter))

static struct meter *pool;
static u32 meters_used, next_to_check;

void reset_meters(void)
{
	for (u32 index = 0; index < meters_used; index++)
		close_inherited_events(&pool[index].events);
	if (pool)
		unmap_memory(pool, POOL_BYTES);
	char *memory = NULL;

	map_once(&memory, POOL_BYTES);
	pool = (struct meter *)memory;
	meters_used = 0;
}

void release_meter(struct meter *meter)
{
	close_events(&meter->events);
	STORE(meter->owner, 0);
}

static void release_if_ended(struct meter *meter, u32 own_tid)
{
	u32 owner = LOAD(meter->owner);
	/* A thread that has this one's id has ended too. */
	bool has_ended = owner == own_tid || (owner && system_call(SYS_tgkill, process.pid, owner, 0, 0, 0) == -ESRCH);

	if (has_ended && CLAIM(meter->owner, owner, own_tid))
		release_meter(meter);
}

struct meter *claim_meter(void)
{
	u32 tid = current_tid(), used = LOAD(meters_used);

	for (u32 checked = 0; checked < METERS_CHECKED && checked < used; checked++)
		release_if_ended(&pool[ADD(next_to_check, 1) % used], tid);
	for (u32 index = 0; pool && tid && index < MOST_METERS; index++) {
		if (LOAD(pool[index].owner) || !CLAIM(pool[index].owner, 0, tid))
			continue;
		while ((used = LOAD(meters_used)) <= index && !CLAIM(meters_used, used, index + 1))
			;
		return &pool[index];
	}
	return NULL;
}
