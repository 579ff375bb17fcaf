/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Reports sends, receives, puts and gets. */
#pragma once

#include "requests.h"

/* Reports a send, put or get. */
SHARED int ts_transferred(struct ts_call *call)
{
	if (!call || is_null_peer(call, ARGUMENT(peer)))
		return 0;
	s32 peer = peer_of(call, ARGUMENT(peer));
	u64 bytes = posted_bytes(call);

	if (HAS(OPERATION) && only_reads(call))
		call->shape.action = TS_DO_GET;
	if (!HAS(PERSISTENT))
		report_size(call, call->shape.action == TS_DO_GET ? TS_IS_FETCHED : TS_IS_SENT, peer, bytes);
	if (TRACES && !HAS(PERSISTENT)) {
		u32 action = call->shape.action;

		trace_message(call, action == TS_DO_SEND ? TS_TRACE_SEND : action == TS_DO_PUT ? TS_TRACE_PUT : TS_TRACE_GET,
			      bytes, peer, posted_tag(call), call->communicator);
	}
	if (call->shape.request)
		remember_request(call, TS_IS_SENT, peer, bytes);
	report_wait(call, peer, 1);
	return 0;
}

/*
 * Reports a receive or a probe. A uprobe cannot ask for a status that the program ignores; the
 * buffer's size then stands in for the message's.
 */
SHARED int ts_received(struct ts_call *call)
{
	if (!call || (call->shape.peer && is_null_peer(call, ARGUMENT(peer))))
		return 0;
	if (call->shape.done && !peek(ARGUMENT(done), 4))
		return 0;
	s32 rank = call->shape.peer ? (s32)ARGUMENT(peer) : -1;

	if (call->shape.request) {
		s32 peer = rank >= 0 ? peer_of(call, rank) : call->shape.comm ? ANY_PEER : TS_NO_PEER;

		remember_request(call, TS_IS_RECEIVED, peer, posted_bytes(call));
		return 0;
	}
	u64 bytes = 0;

	if (!ignores_status(call)) {
		struct ts_status status = status_at(call, 0);

		if ((rank = status.source) < 0)
			return 0;
		bytes = status.bytes;
	} else if (call->shape.type && (bytes = posted_bytes(call))) {
		report(call, TS_IS_SIZE_ESTIMATED, 0, 0);
	}
	if (call->shape.type)
		report_size(call, TS_IS_RECEIVED, 0, bytes);
	/* MPI_Mrecv has no communicator, so its message is traced at the probe that took it. */
	if (TRACES && call->shape.tag) {
		call->is_size_unknown |= !call->shape.type && ignores_status(call);
		trace_message(call, TS_TRACE_RECEIVE, bytes, rank < 0 ? TS_NO_PEER : peer_of(call, rank),
			      ignores_status(call) ? posted_tag(call) : tag_at(call, 0), call->communicator);
	}
	if (has_waited(call) && rank >= 0 && call->shape.comm)
		report_wait(call, peer_of(call, rank), 1);
	return 0;
}

INLINE void exchanged(struct ts_call *call)
{
	if (!is_null_peer(call, ARGUMENT(other_peer))) {
		u64 bytes = bytes_of(call, as_count(call, ARGUMENT(other_count)), ARGUMENT(other_type));
		s32 peer = peer_of(call, ARGUMENT(other_peer));

		report_size(call, TS_IS_SENT, peer, bytes);
		if (TRACES)
			trace_message(call, TS_TRACE_SEND, bytes, peer, ARGUMENT(other_tag), call->communicator);
		call->is_size_unknown = 0;
	}
	ts_received(call);
}
