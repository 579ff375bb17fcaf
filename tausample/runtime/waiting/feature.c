/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Records the calls of MPI that can wait: their totals by call site and size, and a bounded sample
 * of single collectives.
 *
 * Every instance of a collective has a random number, which its ranks compute alike. A rank logs
 * the instance if that number is below a chance of its own. So all have logged it with the least of
 * their chances, which lets a reader weight the instances that it finds whole.
 */
#include "waiting.h"

#include "../core/features.h"

/* A row logs about so many calls at first, and half as many each time that its calls double. */
#define CALLS_LOGGED_AT_FIRST 64
#define SIZES_WITHOUT_EFFECT 1024
#define SIGNIFICANT_BITS 3
#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL
#define RAREST 62

static struct ts_call_log *call_log;

/* Rounds a size down, to one of four in each octave. */
static u64 rounded(u64 bytes)
{
	if (bytes < SIZES_WITHOUT_EFFECT || bytes >> TS_AWAITED_SHIFT)
		return 0;
	u32 dropped = 64 - SIGNIFICANT_BITS - (u32)__builtin_clzll(bytes);

	return bytes >> dropped << dropped;
}

/*
 * Returns whether a call's chance is at least one in 2 to the power of `rarity`. The chance falls as
 * the row's calls grow, unless this one has a large share of their time.
 */
INLINE bool is_likelier(const struct ts_total *row, u64 ticks, u64 quota, u32 rarity)
{
	return row->calls >> rarity < quota || row->whole_sum >> rarity < ticks * quota;
}

static void log_if_chosen(const struct thread *thread, const struct ts_total *row, const struct blocking_call *call)
{
	/* Multiples of the golden ratio are evenly spread, whatever the period of the program's loops. */
	u32 luck = (u32)__builtin_clzll((call->group + call->number * GOLDEN_RATIO) | 2), rarity = 0;
	u64 length = LOAD(call_log->length);

	if (length >= TS_LOGGED_CALLS)
		return;
	/* The quota shrinks with the room that is left, so that the log lasts. */
	u64 quota = 1 + CALLS_LOGGED_AT_FIRST * (TS_LOGGED_CALLS - length) / TS_LOGGED_CALLS;

	if (!is_likelier(row, call->ticks, quota, luck) || (length = ADD(call_log->length, 1)) >= TS_LOGGED_CALLS)
		return;
	while (rarity < RAREST && !is_likelier(row, call->ticks, quota, rarity))
		rarity++;
	struct ts_logged_call *logged = &call_log->calls[length];

	logged->group = call->group, logged->number = call->number, logged->ticks = call->ticks;
	logged->context = call->context, logged->subject = row->subject;
	logged->entry = (u16)(thread->entry - process.arena->entries), logged->rarity = (u16)rarity;
	STORE(logged->members, call->members);
}

void record_blocking_call(struct thread *thread, const struct blocking_call *call)
{
	if (!call_log || !is_measuring())
		return;
	u64 subject = (u64)call->awaited << TS_AWAITED_SHIFT | rounded(call->bytes);
	struct ts_total *row = row_for(thread, TS_WAITING, call->context, subject, NULL);

	if (!row)
		return;
	add_whole_number(row, (s64)call->ticks);
	if (call->group)
		log_if_chosen(thread, row, call);
}

static void attach(void *section)
{
	call_log = section;
}

const struct feature waiting_feature = {.letter = TS_WAITING, .attach = attach};
