/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * Open MPI's groups and process names. MPI has no call that tells which world a process outside the
 * caller's own belongs to, but its name does.
 *
 * A name has the process's world rank in its upper half, and its job in the lower. A job is a world:
 * 16 bits for its launch, and below them its number within that launch.
 */
#pragma once

#include "calls.h"

/* Byte offsets in an ompi_group_t and an ompi_proc_t. */
#define GROUP_COUNT 16
#define GROUP_OWN_RANK 20
#define GROUP_PROCESSES 32
#define PROCESS_NAME 40

#define NO_NAME (~0ULL)
#define NUMBER_IN_JOB 0x7fffU
#define LAUNCH_IN_JOB 0xffff0000U

/* Until a process is needed, its group holds only its name, in place of a pointer. */
#define IS_PACKED_NAME(entry) ((entry) & 1)
#define UNPACKED_NAME(entry) (((entry) & ~0xffffULL) | ((entry) >> 1 & NUMBER_IN_JOB))

/*
 * Returns the peer that has this name, as a process of `own_job` reports it. That is TS_NO_PEER for a
 * process of another launch, and where the numbers do not fit.
 */
INLINE s32 peer_named(u64 name, u32 own_job)
{
	u32 rank = name >> 32, number = name & NUMBER_IN_JOB;

	if (name == NO_NAME || ((u32)name ^ own_job) & LAUNCH_IN_JOB)
		return TS_NO_PEER;
	if (number == (own_job & NUMBER_IN_JOB))
		return rank;
	if (rank >> TS_PEER_RANK_BITS || number >= TS_PEER_OF_OTHER_JOB >> TS_PEER_RANK_BITS)
		return TS_NO_PEER;
	return TS_PEER_OF_OTHER_JOB | number << TS_PEER_RANK_BITS | rank;
}
