/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The maps that every program uses. Sizes of 1 are set at load time. */
#pragma once

#include "records.h"
#include "x86_64.h"

struct member {
	u32 id, slot; /* a site's own probes read these two */
	u32 process_slot;
	u32 image; /* new at each fork and exec */
	u32 inherited_image;
	u32 open_row, kernel_row;
	u32 is_held, ended, is_barred;
	u32 last_link;
	u64 last_probed; /* the address that it handled */
	u64 memory;	 /* its mm_struct; the task has another in the middle of an exec */
	/* When the latest kernel timer ended, and the row that it lay in. */
	u64 closed_time, closed_measured;
	u32 closed_in;
};

MAP(ts_state, ARRAY, u32, struct ts_state, 1, BPF_F_MMAPABLE);
/* Keyed by task, which unlike a thread id survives exec and means the same in every namespace. */
MAP(ts_members, HASH, u64, struct member, 65536, BPF_F_NO_PREALLOC);
MAP(ts_slots, ARRAY, u32, struct ts_slot, 1, BPF_F_MMAPABLE);
MAP(ts_threads, ARRAY, u32, struct ts_thread, 1, BPF_F_MMAPABLE);
MAP(ts_cpus, ARRAY, u32, struct ts_cpu, 1, BPF_F_MMAPABLE);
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

INLINE struct ts_slot *slot_at(u32 index)
{
	return index ? element(&ts_slots, index) : NULL;
}

INLINE struct ts_thread *thread_at(u32 slot)
{
	return slot ? element(&ts_threads, slot) : NULL;
}

INLINE struct ts_cpu *this_cpu(void)
{
	return element(&ts_cpus, bpf_get_smp_processor_id());
}

struct moment {
	u64 time, measured;
	int counts;
};

/* The time on the clock of the member's process, which stands still in a pause. */
INLINE struct moment read_clock(const struct member *member)
{
	const struct ts_state *state = element(&ts_state, 0);
	struct ts_slot *shared = slot_at(member->process_slot);
	u64 clock = shared ? ONCE(shared->clock) : 0, now = bpf_ktime_get_ns();
	u64 begin = state ? state->begin : 0;

	return (struct moment){now, ts_measured_time(clock, now < begin ? begin : now),
			       now >= begin && !(clock & 1)};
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

INLINE int fuller_than(void *ring, u64 eighths)
{
	return bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) * 8 >
	       bpf_ringbuf_query(ring, BPF_RB_RING_SIZE) * eighths;
}

/* The collector comes by on its own clock; it is woken only to keep a ring from filling. */
INLINE u64 wake_when_filling(void *ring)
{
	return fuller_than(ring, 2) ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}
