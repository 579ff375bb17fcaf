/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Reports the bytes that a rank contributes to a collective operation. */
#pragma once

#include "requests.h"

static long add_peers_bytes(u32 peer, struct ts_call **place)
{
	struct ts_call *call = *place;
	u64 count = count_at(call, call->counts, peer);

	call->total += HAS(TYPES_BY_PEER) ? bytes_of(call, count, handle_at(call, call->types, peer)) : count;
	return 0;
}

SHARED int ts_collective(struct ts_call *call)
{
	if (!call)
		return 0;
	s32 root = call->shape.peer ? (s32)ARGUMENT(peer) : 0;

	/* On the root's side of an intercommunicator, only a broadcast's MPI_ROOT has a part of its own. */
	if (root < 0 && (is_null_peer(call, root) || call->shape.report != TS_IS_BROADCAST))
		return 0;
	int is_in_place = call->shape.buffer && ARGUMENT(buffer) == (is_mpich(call) ? ~0ULL : 1);
	u64 count = is_in_place ? ARGUMENT(other_count) : ARGUMENT(count);
	u64 type = is_in_place ? ARGUMENT(other_type) : ARGUMENT(type);

	if (HAS(OWN_COUNT) || (is_in_place && HAS(OWN_OTHER_COUNT))) {
		s32 rank = own_rank(call, ARGUMENT(comm));

		call->is_size_unknown = rank < 0;
		count = rank < 0 ? 0 : count_at(call, count, rank);
	} else if (HAS(FOR_EACH_PEER) || HAS(COUNTS_BY_PEER)) {
		s32 peers = peer_count(call, ARGUMENT(comm));

		call->is_size_unknown = peers < 0;
		call->counts = count, call->types = type, call->total = 0;
		if (HAS(COUNTS_BY_PEER) && peers > 0)
			REPEAT(peers, add_peers_bytes, call);
		count = HAS(COUNTS_BY_PEER) ? call->total : as_count(call, count) * peers;
	} else {
		count = as_count(call, count) * (call->shape.factor ? (u32)ARGUMENT(factor) : 1);
	}
	u64 bytes = HAS(TYPES_BY_PEER) ? count : bytes_of(call, count, type);

	if (call->shape.request)
		remember_request(call, call->shape.report, 0, bytes);
	if (!HAS(PERSISTENT))
		report_size(call, call->shape.report, 0, bytes);
	return 0;
}

/* A collective with no size. It is not inlined, since on Linux 6.1 its caller has no stack to spare. */
SHARED int ts_met(struct ts_call *call)
{
	if (call && call->shape.request)
		remember_request(call, TS_IS_WAITED, 0, 0);
	return 0;
}
