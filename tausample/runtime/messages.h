/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * What a call's arguments say about messages. The runtime and BPF both compile this, so that they
 * report the same. Each defines INLINE, SHARED and REPEAT, and these:
 *
 *   peek(address, bytes)            4 or 8 bytes of the program's memory, zero-extended
 *   type_size(call, type)           or TS_NO_SIZE
 *   world_rank(call, comm, rank)    or TS_NO_PEER
 *   peer_count(call, comm)          and own_rank(call, comm); negative if unknown
 *   memo_for(call, key, may_add)    and held_at(call, index); null if there is none
 *   report(call, what, peer, value)
 *   TRACES                          whether these are needed:
 *   trace_call(call, kind, subject, value, detail)
 *   has_two_groups(call, comm)
 */
#pragma once

#define ARGUMENT(field) (call->arguments[call->shape.field % TS_ARGUMENTS_KEPT])
#define HAS(flag) (call->shape.flags & TS_HAS_##flag)
#define MOST_DIMENSIONS 16
#define ANY_PEER (-2)
#define MPICH_NO_OP 0x5800000e
#define NAME_OF_NO_OP 0x4f5f4f4e5f49504dULL /* "MPI_NO_O", 16 bytes into Open MPI's object */
#define SHORTEST_WAIT 4096 /* ticks; less is only the transfer */

INLINE int is_mpich(const struct ts_call *call)
{
	return call->abi == TS_ABI_MPICH;
}

INLINE u32 handle_bytes(const struct ts_call *call)
{
	return is_mpich(call) ? 4 : 8;
}

INLINE u32 status_bytes(const struct ts_call *call)
{
	return is_mpich(call) ? 20 : 24;
}

INLINE int ignores_status(const struct ts_call *call)
{
	return ARGUMENT(status) <= 1;
}

INLINE int is_null_peer(const struct ts_call *call, s32 rank)
{
	return rank == (is_mpich(call) ? -1 : -2);
}

INLINE int only_reads(const struct ts_call *call)
{
	u64 operation = call->arguments[(call->shape.comm - 1u) % TS_ARGUMENTS_KEPT];

	return is_mpich(call) ? (u32)operation == MPICH_NO_OP : peek(operation + 16, 8) == NAME_OF_NO_OP;
}

INLINE u64 handle_at(const struct ts_call *call, u64 array, u64 index)
{
	return peek(array + index * handle_bytes(call), handle_bytes(call));
}

INLINE u64 count_at(const struct ts_call *call, u64 array, u64 index)
{
	return HAS(WIDE) ? peek(array + 8 * index, 8) : peek(array + 4 * index, 4);
}

INLINE u64 as_count(const struct ts_call *call, u64 argument)
{
	return HAS(WIDE) ? argument : (u32)argument;
}

/* With no elements, the type may be a null handle. */
INLINE u64 bytes_of(struct ts_call *call, u64 count, u64 type)
{
	s64 size = !count ? 0 : call->shape.unit ?: type_size(call, type);

	call->is_size_unknown |= size < 0;
	return size < 0 ? 0 : count * size;
}

INLINE u64 posted_bytes(struct ts_call *call)
{
	u64 count = call->shape.count ? as_count(call, ARGUMENT(count)) : 1;

	return bytes_of(call, call->shape.factor ? count * (u32)ARGUMENT(factor) : count, ARGUMENT(type));
}

INLINE s32 peer_of(struct ts_call *call, s32 rank)
{
	return call->shape.comm ? world_rank(call, ARGUMENT(comm), rank) : rank;
}

/* Unlike mix(), it is the same in BPF and the runtime. */
INLINE u64 stirred(u64 hash, u32 value)
{
	return (hash ^ hash >> 32 ^ value) * 0x9e3779b97f4a7c15ULL;
}

/* A number that all members work out alike, from some of their ranks. It is never 0. */
INLINE s32 members_number(struct ts_call *call, u64 comm)
{
	s32 count = peer_count(call, comm);
	u64 hash = stirred(0, count);

	if (count <= 0 || has_two_groups(call, comm))
		return TS_NOT_KNOWN;
	for (u32 third = 0; third <= 3; third++)
		hash = stirred(hash, world_rank(call, comm, (u64)(count - 1) * third / 3));
	return hash >> 34 | 1;
}

INLINE struct ts_memo *memo_of_comm(struct ts_call *call, u64 comm, int may_add)
{
	return memo_for(call, ~(is_mpich(call) ? (u32)comm : comm), may_add);
}

/* Making one is collective, so all its members count those with the same members alike. */
SHARED int ts_made_comm(struct ts_call *call)
{
	if (!call)
		return 0;
	u64 comm = handle_at(call, ARGUMENT(comm), 0);
	s32 members = own_rank(call, comm) < 0 ? TS_NOT_KNOWN : members_number(call, comm);
	struct ts_memo *made = members < 0 ? 0 : memo_for(call, 1ULL << 63 | members, 1);
	u32 earlier = made ? ++made->epoch : 0;
	struct ts_memo *memo = made ? memo_of_comm(call, comm, 1) : 0;

	if (memo)
		memo->communicator = stirred(stirred(0, members), earlier) >> 34 | 1;
	return 0;
}

SHARED s32 ts_communicator(struct ts_call *call)
{
	if (!call || !call->shape.tag)
		return TS_NOT_KNOWN;
	struct ts_memo *memo = memo_of_comm(call, ARGUMENT(comm), 1);

	if (memo && !memo->communicator)
		memo->communicator = members_number(call, ARGUMENT(comm));
	return memo ? memo->communicator : TS_NOT_KNOWN;
}

INLINE s32 posted_tag(const struct ts_call *call)
{
	return call->shape.tag ? (s32)ARGUMENT(tag) : TS_NOT_KNOWN;
}

INLINE void trace_message(struct ts_call *call, u32 kind, u64 bytes, s32 peer, s32 tag, s32 communicator)
{
	trace_call(call, kind, call->is_size_unknown ? (u64)TS_NO_SIZE : bytes, (u64)(u32)peer << 32 | (u32)tag,
		   communicator);
}

INLINE void report_size(struct ts_call *call, u32 what, s32 peer, u64 bytes)
{
	report(call, call->is_size_unknown ? TS_IS_SIZE_UNKNOWN : what, peer, bytes);
}

INLINE int has_waited(const struct ts_call *call)
{
	return HAS(BLOCKS) && call->elapsed >= SHORTEST_WAIT;
}

INLINE void report_wait(struct ts_call *call, s32 peer, u32 sharers)
{
	if (has_waited(call) && peer >= 0 && sharers)
		report(call, TS_IS_WAITED, peer, call->elapsed / sharers);
}

INLINE u32 epoch_of(struct ts_call *call)
{
	const struct ts_memo *memo = memo_for(call, TS_KEY_EPOCH, 0);

	return memo ? memo->epoch : 0;
}

INLINE void remember_request(struct ts_call *call, u8 what, s32 peer, u64 bytes)
{
	u32 epoch = peer == ANY_PEER ? epoch_of(call) : 0;
	struct ts_memo *memo = memo_for(call, handle_at(call, ARGUMENT(request), 0), 1);

	if (!memo)
		return report(call, TS_IS_NOT_FOLLOWED, 0, 0);
	*memo = (struct ts_memo){call->is_size_unknown ? (u64)TS_NO_SIZE : bytes, ARGUMENT(comm), peer, epoch, what,
				 !!HAS(PERSISTENT), !HAS(PERSISTENT), 0, {0}, posted_tag(call), call->communicator};
	/* For MPI_Isendrecv, MPICH gives whatever status an earlier request has left. */
	memo->has_no_status = is_mpich(call) && call->shape.action == TS_DO_EXCHANGE;
}

/* A handle may have stood for another request before. */
INLINE void forget_request(struct ts_call *call)
{
	struct ts_memo *memo = memo_for(call, handle_at(call, ARGUMENT(request), 0), 0);

	if (memo)
		memo->is_active = memo->is_persistent = 0;
}

struct status {
	u64 bytes;
	s32 source;
	u32 is_cancelled;
};

INLINE struct status status_at(const struct ts_call *call, u32 index)
{
	u64 address = ARGUMENT(status) + (u64)index * status_bytes(call), first = peek(address, 8);

	if (is_mpich(call))
		return (struct status){(u32)first | first >> 33 << 32, (s32)peek(address + 8, 4), first >> 32 & 1};
	return (struct status){peek(address + 16, 8), (s32)first, (u32)peek(address + 12, 4)};
}

INLINE s32 tag_at(const struct ts_call *call, u32 index)
{
	return peek(ARGUMENT(status) + (u64)index * status_bytes(call) + (is_mpich(call) ? 12 : 4), 4);
}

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

/* A uprobe cannot ask for a status that the program ignores. The buffer's size then stands in. */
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
		struct status status = status_at(call, 0);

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

static long start_request(u32 index, struct ts_call **place)
{
	struct ts_call *call = *place;
	struct ts_memo *memo = memo_for(call, handle_at(call, ARGUMENT(request), index), 0);

	if (memo && memo->is_persistent) {
		memo->is_active = memo->report == TS_IS_SENT || memo->report == TS_IS_RECEIVED;
		call->is_size_unknown = memo->bytes == (u64)TS_NO_SIZE;
		if (memo->report != TS_IS_RECEIVED)
			report_size(call, memo->report, memo->peer, memo->bytes);
		if (TRACES && memo->report == TS_IS_SENT)
			trace_message(call, TS_TRACE_SEND, memo->bytes, memo->peer, memo->tag, memo->communicator);
	}
	return 0;
}

/* The memo is taken out now: once the request is complete, another thread may be given its handle. */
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

/* A call that fails may have ended some requests, and has then nulled their handles. */
static long give_back_request(u32 index, struct ts_call **place)
{
	struct ts_call *call = *place;
	const struct ts_held *held = held_at(call, index);
	struct ts_memo *memo = held && held->memo.is_active ? memo_for(call, held->handle, 0) : 0;

	if (memo && (!(s32)call->result || handle_at(call, ARGUMENT(request), index) == held->handle))
		memo->is_active = 1;
	return 0;
}

/* The request that the call reports in that place, if it was under way. */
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
	}
	return 0;
}

INLINE int has_status_for(const struct ts_call *call, const struct ts_memo *memo)
{
	return !ignores_status(call) && !memo->has_no_status;
}

/* The call's time goes in equal parts to the senders, or if there are none to the receivers. */
static long report_completed(u32 index, struct ts_call **place)
{
	struct ts_call *call = *place;
	struct ts_memo *memo = completed(call, index);

	if (!memo)
		return 0;
	s32 peer = memo->peer;
	u64 bytes = memo->bytes;

	memo->is_active = 0;
	if (memo->report == TS_IS_SENT) {
		report_wait(call, peer, call->receives ? 0 : call->sends);
		return 0;
	}
	if (has_status_for(call, memo)) {
		struct status status = status_at(call, index);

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
	call->receives = call->sends = 0;
	REPEAT(count, count_completed, call);
	REPEAT(count, report_completed, call);
	if (count < call->requests)
		REPEAT(call->requests, give_back_request, call);
	return 0;
}

static long add_peers_bytes(u32 peer, struct ts_call **place)
{
	struct ts_call *call = *place;
	u64 count = count_at(call, call->counts, peer);

	call->total += HAS(TYPES_BY_PEER) ? bytes_of(call, count, handle_at(call, call->types, peer)) : count;
	return 0;
}

SHARED int ts_took_part(struct ts_call *call)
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

	if (HAS(PERSISTENT))
		remember_request(call, call->shape.report, 0, bytes);
	else
		report_size(call, call->shape.report, 0, bytes);
	return 0;
}

SHARED int ts_used_file(struct ts_call *call)
{
	if (!call)
		return 0;
	int writes = call->shape.action == TS_DO_WRITE;
	u64 bytes = ignores_status(call) ? posted_bytes(call) : status_at(call, 0).bytes;

	report_size(call, TS_IS_FILE_READ + writes, 0, bytes);
	if (HAS(BLOCKS) && bytes && call->elapsed)
		report(call, TS_IS_READ_RATE + writes, 0, (bytes << TS_RATE_BITS) / call->elapsed);
	return 0;
}

SHARED int ts_used_heap(struct ts_call *call)
{
	if (!call)
		return 0;
	u64 bytes = call->shape.other_count ? ARGUMENT(other_count) * (call->shape.count ? ARGUMENT(count) : 1) : 0;
	struct ts_memo *heap = memo_for(call, TS_KEY_HEAP, 1), *block;

	if (!heap || (bytes && !call->result))
		return 0;
	if (call->shape.buffer && (block = memo_for(call, ARGUMENT(buffer), 0)) && block->bytes) {
		report(call, TS_IS_FREED, 0, block->bytes);
		heap->bytes -= block->bytes;
		block->bytes = 0;
	}
	if (bytes) {
		report(call, TS_IS_ALLOCATED, 0, bytes);
		if ((block = memo_for(call, call->result, 1)))
			heap->bytes += block->bytes = bytes;
	}
	report(call, TS_IS_HEAP_USED, 0, heap->bytes);
	if (TRACES)
		trace_call(call, TS_TRACE_SYMMETRIC_HEAP, heap->bytes, 0, 0);
	return 0;
}

/* MPI numbers a grid's places with the last dimension running fastest. */
static long report_coordinate(u32 from_last, struct ts_call **place)
{
	struct ts_call *call = *place;
	u32 dimension = (u32)ARGUMENT(count) - 1 - from_last;
	u64 extent = peek(ARGUMENT(index) + 4 * (u64)dimension, 4) ?: 1;

	report(call, TS_IS_COORDINATE, dimension, extent << TS_COORDINATE_BITS | call->total % extent);
	call->total /= extent;
	return 0;
}

/* Only of the first grid that a rank is in. */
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

/* Needs the arguments, shape, ABI and context, and room for request_count() held requests. */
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

/* Needs the time and result too. Only a call that succeeded is known to have had valid handles. */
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
		return ts_took_part(call);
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
