/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The maps and helpers that all programs use. A map size of 1 is replaced at load time. */
#pragma once

#include "records.h"
#include "x86_64.h"

/* The state of a traced task: a thread of the profiled processes. Only the programs see it. */
struct tracee {
	u32 id, slot; /* programs of --bcc read these two */
	u32 process_slot;
	u32 image; /* numbers its address space; new at each fork and exec */
	u32 inherited_image; /* its parent's, whose mappings serve until its own are published */
	u32 open_row, kernel_row; /* the rows of its innermost uprobe timer and kernel timer */
	u32 earlier_peak;	  /* resident_peak() of the programs before this one */
	u32 is_held;		  /* it is still the launcher, waiting to exec the program */
	u32 ended;
	u32 is_barred; /* the daemon's client may not observe it */
	u32 last_link; /* the number of the uprobe link that it hit last */
	u64 last_probed; /* the address of that hit */
	u64 memory;	 /* its mm_struct; the task has another in the middle of an exec */
	/* When the latest kernel timer ended, and the row that it lay in. */
	u64 closed_time, closed_measured;
	u32 closed_in;
	u32 may_be_python; /* its executable is a known one, whose libpython has yet to be found */
};

MAP(ts_state, ARRAY, u32, struct ts_state, 1, BPF_F_MMAPABLE);
/* Keyed by task, which unlike a thread id survives exec and means the same in every namespace. */
MAP(ts_tracees, HASH, u64, struct tracee, 65536, BPF_F_NO_PREALLOC);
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

INLINE struct tracee *tracee_of(const void *task)
{
	u64 key = (u64)task;

	return bpf_map_lookup_elem(&ts_tracees, &key);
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

/* A reading of the clock. */
struct moment {
	u64 time;     /* CLOCK_MONOTONIC */
	u64 measured; /* on the process's clock, which stands still in a pause */
	int counts;   /* whether measuring is on: neither paused, nor within --delay */
};

/* Reads the time, and the clock of the task's process. */
INLINE struct moment read_clock(const struct tracee *tracee)
{
	const struct ts_state *state = element(&ts_state, 0);
	struct ts_slot *shared = slot_at(tracee->process_slot);
	u64 clock = shared ? ONCE(shared->clock) : 0, now = bpf_ktime_get_ns();
	u64 begin = state ? state->begin : 0;

	return (struct moment){now, ts_measured_time(clock, now < begin ? begin : now),
			       now >= begin && !(clock & 1)};
}

/*
 * Returns an unused index of `array`: one that the collector gave back, or a new one. Returns 0 if the
 * array is full.
 */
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

/*
 * Returns the flag for writing to a ring. The collector reads the rings at regular times, so it is
 * woken only to keep one from filling.
 */
INLINE u64 wake_when_filling(void *ring)
{
	return fuller_than(ring, 2) ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}
