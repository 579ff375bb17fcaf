/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Decodes a call's arguments and statuses, in the ABIs of Open MPI and MPICH and in the standard one. */
#pragma once

#include "../standard_mpi.h"

#define ARGUMENT(field) (call->arguments[call->shape.field % TS_ARGUMENTS_KEPT])
#define HAS(flag) (call->shape.flags & TS_HAS_##flag)
#define MPICH_NO_OP 0x5800000e
#define NAME_OF_NO_OP 0x4f5f4f4e5f49504dULL /* "MPI_NO_O", 16 bytes into Open MPI's object */

INLINE int is_mpich(const struct ts_call *call)
{
	return call->abi == TS_ABI_MPICH;
}

INLINE int is_standard(const struct ts_call *call)
{
	return call->abi == TS_ABI_STANDARD;
}

INLINE u32 handle_bytes(const struct ts_call *call)
{
	return is_mpich(call) ? 4 : 8;
}

INLINE u32 status_bytes(const struct ts_call *call)
{
	return is_mpich(call) ? 20 : is_standard(call) ? STANDARD_STATUS_BYTES : 24;
}

INLINE int ignores_status(const struct ts_call *call)
{
	return ARGUMENT(status) <= 1;
}

INLINE int is_null_peer(const struct ts_call *call, s32 rank)
{
	return rank == (is_mpich(call) ? -1 : is_standard(call) ? STANDARD_PROC_NULL : -2);
}

/* Returns whether an accumulating call's operation is MPI_NO_OP, which makes the call a get. */
INLINE int only_reads(const struct ts_call *call)
{
	u64 operation = call->arguments[(call->shape.comm - 1u) % TS_ARGUMENTS_KEPT];

	if (is_standard(call))
		return operation == STANDARD_NO_OP;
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

/* Returns the size of `count` elements. With none, the type is not looked at, as it may be a null handle. */
INLINE u64 bytes_of(struct ts_call *call, u64 count, u64 type)
{
	s64 size = !count ? 0 : call->shape.unit ?: type_size(call, type);

	call->is_size_unknown |= size < 0;
	return size < 0 ? 0 : count * size;
}

/* Returns the size of the buffer that the call's arguments describe. */
INLINE u64 posted_bytes(struct ts_call *call)
{
	u64 count = call->shape.count ? as_count(call, ARGUMENT(count)) : 1;

	return bytes_of(call, call->shape.factor ? count * (u32)ARGUMENT(factor) : count, ARGUMENT(type));
}

/* Translates a rank in the call's communicator to a rank in the world. */
INLINE s32 peer_of(struct ts_call *call, s32 rank)
{
	return call->shape.comm ? world_rank(call, ARGUMENT(comm), rank) : rank;
}

INLINE s32 posted_tag(const struct ts_call *call)
{
	return call->shape.tag ? (s32)ARGUMENT(tag) : TS_NOT_KNOWN;
}

INLINE struct ts_status status_at(const struct ts_call *call, u32 index)
{
	u64 address = ARGUMENT(status) + (u64)index * status_bytes(call);

	if (is_standard(call))
		return standard_status(address);
	u64 first = peek(address, 8);

	if (is_mpich(call))
		return (struct ts_status){(u32)first | first >> 33 << 32, (s32)peek(address + 8, 4), first >> 32 & 1};
	return (struct ts_status){peek(address + 16, 8), (s32)first, (u32)peek(address + 12, 4)};
}

INLINE s32 tag_at(const struct ts_call *call, u32 index)
{
	return peek(ARGUMENT(status) + (u64)index * status_bytes(call) + (is_mpich(call) ? 12 : 4), 4);
}
