/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Identifies communicators alike on all their ranks, and reports Cartesian coordinates. */
#pragma once

#include "arguments.h"

#define MOST_DIMENSIONS 16

/* Adds a value to a hash. Unlike mix(), this gives the same result in BPF and in the runtime. */
INLINE u64 hash_in(u64 hash, u32 value)
{
	return (hash ^ hash >> 32 ^ value) * 0x9e3779b97f4a7c15ULL;
}

/*
 * Returns a hash of a communicator's size and of four of its world ranks, which is the same on all
 * its ranks. It is never 0.
 */
INLINE s32 hash_of_members(struct ts_call *call, u64 comm)
{
	s32 count = peer_count(call, comm);
	u64 hash = hash_in(0, count);

	if (count <= 0 || has_two_groups(call, comm))
		return TS_NOT_KNOWN;
	for (u32 third = 0; third <= 3; third++)
		hash = hash_in(hash, world_rank(call, comm, (u64)(count - 1) * third / 3));
	return hash >> 34 | 1;
}

INLINE struct ts_memo *memo_of_comm(struct ts_call *call, u64 comm, int may_add)
{
	return memo_for(call, ~(is_mpich(call) ? (u32)comm : comm), may_add);
}

/*
 * Gives a new communicator its id. Creation is collective, so every rank has made equally many
 * earlier communicators with the same members, and that count tells them apart.
 */
SHARED int ts_made_comm(struct ts_call *call)
{
	if (!call)
		return 0;
	u64 comm = handle_at(call, ARGUMENT(comm), 0);
	s32 members = own_rank(call, comm) < 0 ? TS_NOT_KNOWN : hash_of_members(call, comm);
	struct ts_memo *made = members < 0 ? 0 : memo_for(call, 1ULL << 63 | members, 1);
	u32 earlier = made ? ++made->epoch : 0;
	struct ts_memo *memo = made ? memo_of_comm(call, comm, 1) : 0;

	if (memo)
		memo->communicator = hash_in(hash_in(0, members), earlier) >> 34 | 1;
	return 0;
}

/* Returns the id of the call's communicator, for the trace. */
SHARED s32 ts_communicator(struct ts_call *call)
{
	if (!call || !call->shape.tag)
		return TS_NOT_KNOWN;
	struct ts_memo *memo = memo_of_comm(call, ARGUMENT(comm), 1);

	if (memo && !memo->communicator)
		memo->communicator = hash_of_members(call, ARGUMENT(comm));
	return memo ? memo->communicator : TS_NOT_KNOWN;
}

/* Returns how many communicators and windows the process has freed. A handle may be reused after each. */
INLINE u32 epoch_of(struct ts_call *call)
{
	const struct ts_memo *memo = memo_for(call, TS_KEY_EPOCH, 0);

	return memo ? memo->epoch : 0;
}

/* MPI numbers a grid's ranks with the last dimension running fastest. */
static long report_coordinate(u32 from_last, struct ts_call **place)
{
	struct ts_call *call = *place;
	u32 dimension = (u32)ARGUMENT(count) - 1 - from_last;
	u64 extent = peek(ARGUMENT(index) + 4 * (u64)dimension, 4) ?: 1;

	report(call, TS_IS_COORDINATE, dimension, extent << TS_COORDINATE_BITS | call->total % extent);
	call->total /= extent;
	return 0;
}

/* Reports the rank's Cartesian coordinates, but only in the first grid that the rank belongs to. */
SHARED int ts_made_grid(struct ts_call *call)
{
	if (!call || (u32)ARGUMENT(count) > MOST_DIMENSIONS)
		return 0;
	struct ts_memo *memo = memo_for(call, TS_KEY_CARTESIAN, 1);
	s32 rank = memo && !memo->is_active ? own_rank(call, handle_at(call, ARGUMENT(comm), 0)) : -1;

	if (memo && rank >= 0) {
		memo->is_active = 1;
		call->total = rank;
		REPEAT((u32)ARGUMENT(count), report_coordinate, call);
	}
	return 0;
}
