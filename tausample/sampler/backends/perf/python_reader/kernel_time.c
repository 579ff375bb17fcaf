/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds Python lines for the time that a thread spent in the kernel, where it cannot be sampled. Readings
 * see all of its time. What neither a wait nor a sample explains of a call's readings was the kernel's.
 */
#define _GNU_SOURCE
#include "internal.h"

/* Whole periods are accounted for, so kernel time is found a little after it has passed. */
#define GRACE (100 * MILLISECOND)

void ts_python_note_waits(struct ts_python_reader *reader, u32 tid, const s64 *starts, const s64 *ends, u64 count)
{
	pthread_mutex_lock(&reader->lock);
	const struct thread *thread = ts_map_get(&reader->threads, tid);
	s64 index = thread && count ? first_reading_after(thread, (u64)starts[0]) : 0;

	for (u64 wait = 0; thread && wait < count && index < reading_count(thread);) {
		struct reading *reading = &readings_of(thread)[index];

		if (reading->time > (u64)ends[wait]) {
			wait++;
			continue;
		}
		if (reading->time > (u64)starts[wait]) {
			reading->stack->unexplained -= (s64)reading->weight;
			reading->weight = 0;
		}
		index++;
	}
	pthread_mutex_unlock(&reader->lock);
}

/* Returns the stack with the most unexplained time, of the calls that ran between two moments; or null. */
static struct stack *least_explained(const struct thread *thread, u64 since, u64 until)
{
	struct stack *best = NULL;

	for (s64 i = first_reading_after(thread, since), end = first_reading_after(thread, until); i < end; i++) {
		struct stack *stack = readings_of(thread)[i].stack;

		if (readings_of(thread)[i].weight && stack->may_call_kernel && stack->unexplained > (best ? best->unexplained : 0))
			best = stack;
	}
	return best;
}

void ts_python_place_kernel_time(struct ts_python_reader *reader, u32 pid, u32 tid, u64 since, u64 until,
				 u64 *chains, u64 count)
{
	struct chain chain;
	struct stack *stack;

	pthread_mutex_lock(&reader->lock);
	struct thread *thread = thread_for(reader, pid, tid);

	if (thread) /* one that is mostly in the kernel has hardly any samples */
		keep_reading_after(reader, thread, until);
	for (u64 i = 0; thread && i < count && (stack = least_explained(thread, since - GRACE, until)); i++) {
		stack->unexplained -= (s64)reader->period;
		empty_chain(&chain);
		add_runs(reader, &chain, stack, 0);
		chains[i] = send_chain(reader, &chain);
	}
	pthread_mutex_unlock(&reader->lock);
}
