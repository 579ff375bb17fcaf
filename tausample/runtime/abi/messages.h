/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * What a call's arguments say about messages. The runtime and BPF both compile this, so that they
 * report the same. Each defines INLINE, SHARED and REPEAT, and these:
 *
 *   peek(address, bytes)            4 or 8 bytes of the program's memory, zero-extended
 *   type_size(call, type)           or TS_NO_SIZE
 *   world_rank(call, comm, rank)    or TS_NO_PEER, or a peer with TS_PEER_OF_OTHER_JOB
 *   peer_count(call, comm)          and own_rank(call, comm); negative if unknown
 *   standard_status(address)        a status of the standard ABI, whose count is private to the library
 *   memo_for(call, key, may_add)    and held_at(call, index); null if there is none
 *   report(call, what, peer, value)
 *   count_bytes(call, bytes)        of each message whose transfer may lie within the call
 *   TRACES                          whether these are needed:
 *   trace_call(call, kind, subject, value, detail)
 *   has_two_groups(call, comm)
 */
#pragma once

#include "messages/collectives.h"
#include "messages/communicators.h"
#include "messages/files.h"
#include "messages/point_to_point.h"
#include "messages/requests.h"
#include "messages/symmetric_heap.h"

/*
 * Prepares for a call. It needs the arguments, shape, ABI and context, and room for request_count()
 * held requests.
 */
SHARED int ts_before_call(struct ts_call *call)
{
	struct ts_memo *memo;

	if (!call)
		return 0;
	call->is_size_unknown = call->requests = call->receives = 0;
	if (call->shape.action == TS_DO_COMPLETE) {
		call->requests = request_count(call);
		if (call->requests == TS_MOST_REQUESTS)
			report(call, TS_IS_NOT_FOLLOWED, 0, 0);
		REPEAT(call->requests, hold_request, call);
	} else if (call->shape.action == TS_DO_FORGET && ARGUMENT(request)) {
		forget_request(call);
	} else if (call->shape.action == TS_DO_FREE_RANKS && (memo = memo_for(call, TS_KEY_EPOCH, 1))) {
		__sync_fetch_and_add(&memo->epoch, 1);
		if (TRACES && call->shape.comm && ARGUMENT(comm) &&
		    (memo = memo_of_comm(call, handle_at(call, ARGUMENT(comm), 0), 0)))
			memo->communicator = 0;
	}
	return 0;
}

/*
 * Makes a finished call's reports. It needs the call's time and result too. A call that failed is
 * skipped, because only success shows that its handles were valid.
 */
SHARED int ts_after_call(struct ts_call *call)
{
	if (!call || (call->abi != TS_ABI_SHMEM && (s32)call->result && call->shape.action != TS_DO_COMPLETE))
		return 0;
	call->communicator = TRACES ? ts_communicator(call) : TS_NOT_KNOWN;
	switch (call->shape.action) {
	case TS_DO_SEND:
	case TS_DO_PUT:
	case TS_DO_GET:
		return ts_transferred(call);
	case TS_DO_RECEIVE:
		return ts_received(call);
	case TS_DO_EXCHANGE:
		exchanged(call);
		return 0;
	case TS_DO_START:
		REPEAT(request_count(call), start_request, call);
		return 0;
	case TS_DO_COMPLETE:
		return ts_completed(call);
	case TS_DO_COLLECTIVE:
		return ts_collective(call);
	case TS_DO_MEET:
		return ts_met(call);
	case TS_DO_READ:
	case TS_DO_WRITE:
		return ts_used_file(call);
	case TS_DO_ALLOCATE:
		return ts_used_heap(call);
	case TS_DO_CARTESIAN:
		return TRACES ? ts_made_comm(call) + ts_made_grid(call) : ts_made_grid(call);
	case TS_DO_MAKE_COMM:
		return TRACES ? ts_made_comm(call) : 0;
	}
	return 0;
}
