/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Follows nonblocking and persistent requests from their start to their completion. */
#pragma once

#include "communicators.h"
#include "reports.h"

#define ANY_PEER (-2)

/* `what` is the message's report, or TS_IS_WAITED for a collective that has none. */
INLINE void remember_request(struct ts_call *call, u8 what, s32 peer, u64 bytes)
{
	u32 epoch = peer == ANY_PEER ? epoch_of(call) : 0;
	struct ts_memo *memo = memo_for(call, handle_at(call, ARGUMENT(request), 0), 1);

	if (!memo)
		return report(call, TS_IS_NOT_FOLLOWED, 0, 0);
	*memo = (struct ts_memo){call->is_size_unknown ? (u64)TS_NO_SIZE : bytes, ARGUMENT(comm), peer, epoch, what,
				 !!HAS(PERSISTENT), !HAS(PERSISTENT), 0, {0}, posted_tag(call), call->communicator};
	/* For MPI_Isendrecv, MPICH gives whatever status an earlier request has left, in either of its ABIs. */
	memo->has_no_status = call->abi != TS_ABI_OPEN_MPI && call->shape.action == TS_DO_EXCHANGE;
}

/* Clears the memo of a request that is not followed, since its handle may have stood for another before. */
INLINE void forget_request(struct ts_call *call)
{
	struct ts_memo *memo = memo_for(call, handle_at(call, ARGUMENT(request), 0), 0);

	if (memo)
		memo->is_active = memo->is_persistent = 0;
}

static long start_request(u32 index, struct ts_call **place)
{
	struct ts_call *call = *place;
	struct ts_memo *memo = memo_for(call, handle_at(call, ARGUMENT(request), index), 0);

	if (memo && memo->is_persistent) {
		memo->is_active = 1;
		call->is_size_unknown = memo->bytes == (u64)TS_NO_SIZE;
		if (memo->report != TS_IS_RECEIVED && memo->report != TS_IS_WAITED)
			report_size(call, memo->report, memo->peer, memo->bytes);
		if (TRACES && memo->report == TS_IS_SENT)
			trace_message(call, TS_TRACE_SEND, memo->bytes, memo->peer, memo->tag, memo->communicator);
	}
	return 0;
}

/* Saves a request's memo before the call: once the request is complete, another thread may get its handle. */
static long hold_request(u32 index, struct ts_call **place)
{
	struct ts_call *call = *place;
	struct ts_held *held = held_at(call, index);

	if (!held)
		return 0;
	held->handle = handle_at(call, ARGUMENT(request), index);
	struct ts_memo *memo = memo_for(call, held->handle, 0);

	held->memo.is_active = 0;
	if (memo && memo->is_active) {
		held->memo = *memo;
		memo->is_active = 0;
		call->receives += memo->report == TS_IS_RECEIVED;
	}
	return 0;
}

/*
 * Restores a request that the call has not completed. A call that fails may still have ended some
 * requests, and has then nulled their handles.
 */
static long give_back_request(u32 index, struct ts_call **place)
{
	struct ts_call *call = *place;
	const struct ts_held *held = held_at(call, index);
	struct ts_memo *memo = held && held->memo.is_active ? memo_for(call, held->handle, 0) : 0;

	if (memo && (!(s32)call->result || handle_at(call, ARGUMENT(request), index) == held->handle))
		memo->is_active = 1;
	return 0;
}

/*
 * Returns the memo of the request at position `place` among those that the call completed, if it
 * was active.
 */
INLINE struct ts_memo *completed(struct ts_call *call, u32 place)
{
	u32 index = call->shape.index ? (u32)peek(ARGUMENT(index) + 4 * (u64)place, 4) : place;
	struct ts_held *held = index < call->requests ? held_at(call, index) : 0;

	return held && held->memo.is_active ? &held->memo : 0;
}

static long count_completed(u32 index, struct ts_call **place)
{
	const struct ts_memo *memo = completed(*place, index);

	if (memo) {
		(*place)->receives += memo->report == TS_IS_RECEIVED;
		(*place)->sends += memo->report == TS_IS_SENT;
		(*place)->collectives += memo->report >= TS_IS_WAITED;
	}
	return 0;
}

INLINE int has_status_for(const struct ts_call *call, const struct ts_memo *memo)
{
	return !ignores_status(call) && !memo->has_no_status;
}

/*
 * Reports one completed request. The call's waiting time is divided equally among the ranks that it
 * received from, or if there are none among those that it sent to.
 */
static long report_completed(u32 index, struct ts_call **place)
{
	struct ts_call *call = *place;
	struct ts_memo *memo = completed(call, index);

	if (!memo)
		return 0;
	s32 peer = memo->peer;
	u64 bytes = memo->bytes;

	memo->is_active = 0;
	if (memo->report != TS_IS_RECEIVED) {
		count_bytes(call, bytes == (u64)TS_NO_SIZE ? 0 : bytes);
		report_wait(call, peer, call->receives || memo->report != TS_IS_SENT ? 0 : call->sends);
		return 0;
	}
	if (has_status_for(call, memo)) {
		struct ts_status status = status_at(call, index);

		if (status.is_cancelled || is_null_peer(call, status.source))
			return 0;
		bytes = status.bytes;
		/* The communicator may have been freed while the receive was under way. */
		if (peer == ANY_PEER && status.source >= 0 && memo->epoch == epoch_of(call))
			peer = world_rank(call, memo->comm, status.source);
	} else if (bytes) {
		report(call, TS_IS_SIZE_ESTIMATED, 0, 0);
	}
	call->is_size_unknown = bytes == (u64)TS_NO_SIZE;
	report_size(call, TS_IS_RECEIVED_IN_WAIT, 0, bytes);
	if (TRACES && memo->comm)
		trace_message(call, TS_TRACE_RECEIVE, bytes, peer == ANY_PEER ? TS_NO_PEER : peer,
			      has_status_for(call, memo) ? tag_at(call, index) : memo->tag, memo->communicator);
	report_wait(call, peer, call->receives);
	return 0;
}

INLINE u32 request_count(const struct ts_call *call)
{
	s32 count = call->shape.count ? (s32)ARGUMENT(count) : 1;

	return count < 0 || !ARGUMENT(request) ? 0 : count < TS_MOST_REQUESTS ? count : TS_MOST_REQUESTS;
}

SHARED int ts_completed(struct ts_call *call)
{
	if (!call)
		return 0;
	u32 count = 0;

	if (!(s32)call->result && (!call->shape.done || peek(ARGUMENT(done), 4)))
		count = call->shape.other_count ? (u32)peek(ARGUMENT(other_count), 4) : call->shape.index ? 1 : call->requests;
	if (count > call->requests)
		count = 0;
	call->receives = call->sends = call->collectives = 0;
	REPEAT(count, count_completed, call);
	REPEAT(count, report_completed, call);
	if (count < call->requests)
		REPEAT(call->requests, give_back_request, call);
	return 0;
}
