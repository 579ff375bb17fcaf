/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The maps that every program uses. Sizes of 1 are set at load time. */
#pragma once

#include "records.h"
#include "x86_64.h"

struct member {
	u64 memory; /* its mm_struct; the task has another in the middle of an exec */
	u32 id;
	u32 image; /* new at each fork and exec */
	u32 inherited_image;
	u32 slot;
	u32 open_row;
	u32 ended;
};

MAP(ts_state, ARRAY, u32, struct ts_state, 1, BPF_F_MMAPABLE);
/* Keyed by task, which unlike a thread id survives exec and means the same in every namespace. */
MAP(ts_members, HASH, u64, struct member, 65536, BPF_F_NO_PREALLOC);
MAP(ts_slots, ARRAY, u32, struct ts_slot, 1, BPF_F_MMAPABLE);
KEYLESS_MAP(ts_free_slots, QUEUE, sizeof(u32), 1);
KEYLESS_MAP(ts_events, RINGBUF, 0, 1);

#define COUNT(counter)                                              \
	do {                                                        \
		struct ts_state *counted = element(&ts_state, 0);   \
		if (counted)                                        \
			__sync_fetch_and_add(&counted->counter, 1); \
	} while (0)

INLINE struct member *member_of(const void *task)
{
	u64 key = (u64)task;

	return bpf_map_lookup_elem(&ts_members, &key);
}

/* The context word of a member, or null if it got no slot. */
INLINE u64 *context_of(const struct member *member)
{
	struct ts_slot *slot = member->slot ? element(&ts_slots, member->slot) : NULL;

	return slot ? &slot->context : NULL;
}

/* An unused index of `array`: one that the collector gave back, or a new one. 0 if it is full. */
INLINE u32 allocate(void *array, void *free_list, u32 *last)
{
	u32 index = 0;

	if (!bpf_map_pop_elem(free_list, &index))
		return index;
	if (!element(array, ONCE(*last) + 1))
		return 0;
	index = __sync_add_and_fetch(last, 1);
	return element(array, index) ? index : 0;
}
