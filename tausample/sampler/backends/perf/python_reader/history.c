/* SPDX-License-Identifier: BSD-3-Clause */
/* Each thread's recent readings. */
#define _GNU_SOURCE
#include "internal.h"

/* While the collector is held up, the older half of this many is dropped. */
#define MOST_READINGS 8192
/* After a gap, a reading stands for no more than this many intervals. */
#define LONGEST_WEIGHT 3
#define READINGS_OF_A_LONG_CALL 3

static u64 hash_of(const struct frame *frames, u32 depth)
{
	u64 hash = depth;

	for (u32 i = 0; i < depth; i++) {
		hash = ts_mix(ts_mix(hash, frames[i].address), (u64)frames[i].code);
		hash = ts_mix(hash, (u64)frames[i].instruction << 1 | frames[i].is_entry);
	}
	return hash | 1;
}

static struct stack *stack_for(struct thread *thread, const struct frame *frames, u32 depth, bool is_whole)
{
	u64 hash = hash_of(frames, depth);
	struct stack *stack = ts_map_value(&thread->stacks, hash, sizeof(*stack) + depth * sizeof(*frames));

	for (u32 i = 0; stack && i < depth; i++) {
		struct frame earlier = stack->frames[i];

		stack->frames[i] = frames[i];
		stack->frames[i].is_held |= earlier.is_held;
		stack->frames[i].has_lasted |= earlier.has_lasted;
		frames[i].code->references += !stack->references;
	}
	if (stack) {
		stack->hash = hash;
		stack->depth = depth;
		stack->is_whole = is_whole;
		stack->references++;
	}
	return stack;
}

static void release_stack(struct thread *thread, struct stack *stack)
{
	if (--stack->references)
		return;
	for (u32 i = 0; i < stack->depth; i++)
		release_code(stack->frames[i].code);
	free(ts_map_remove(&thread->stacks, stack->hash));
}

static void drop_first(struct thread *thread, s64 count)
{
	if (count <= 0)
		return;
	for (s64 i = 0; i < count; i++)
		release_stack(thread, readings_of(thread)[i].stack);
	thread->readings.size -= (u64)count * sizeof(struct reading);
	memmove(thread->readings.data, readings_of(thread) + count, thread->readings.size);
}

/* Whether a stack has stood still through the last readings, as it does in a long call. */
static bool has_stood_still(const struct thread *thread, const struct stack *stack, u64 time)
{
	const struct reading *end = readings_of(thread) + reading_count(thread);

	for (s64 i = 1; i <= READINGS_OF_A_LONG_CALL; i++)
		if (i > reading_count(thread) || end[-i].stack != stack)
			return false;
	return time - end[-READINGS_OF_A_LONG_CALL].time > LONGEST_BURST;
}

void keep_reading(struct ts_python_reader *reader, struct thread *thread, const struct walked *walked, u64 time)
{
	s64 count = reading_count(thread);
	u64 gap = time - (count ? readings_of(thread)[count - 1].time : 0);
	struct reading reading = {time, 0, stack_for(thread, walked->frames, walked->depth, walked->is_whole)};

	if (!reading.stack)
		return;
	if (walked->is_current)
		reading.weight = gap > LONGEST_WEIGHT * reader->interval ? reader->interval : gap;
	reading.stack->unexplained += (s64)reading.weight;
	reading.stack->may_call_kernel |= has_stood_still(thread, reading.stack, time);
	reading.stack->first_seen = reading.stack->first_seen ? reading.stack->first_seen : time;
	reading.stack->last_seen = time;
	if (!ts_append(&thread->readings, &reading, sizeof(reading)))
		release_stack(thread, reading.stack);
	if (count >= MOST_READINGS)
		drop_first(thread, MOST_READINGS / 2);
}

/* Returns the index of the first reading that is later than `time`, or else their number. */
s64 first_reading_after(const struct thread *thread, u64 time)
{
	s64 low = 0, high = reading_count(thread);

	while (low < high) {
		s64 middle = (low + high) / 2;

		if (readings_of(thread)[middle].time <= time)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/*
 * Keeps NEAR_READINGS of those up to `time`. Of a long row of equal ones only the ends stay, so that a
 * sleep does not push out the few that have met the thread running.
 */
void drop_old_readings(struct thread *thread, u64 time)
{
	struct reading *readings = readings_of(thread);
	s64 old = first_reading_after(thread, time), count = reading_count(thread), kept = 0;

	if (old < NEAR_READINGS + NEAR_READINGS / 4)
		return;
	for (s64 i = 0; i < count; i++) {
		struct stack *stack = readings[i].stack;

		if (kept && i + 1 < old && readings[kept - 1].stack == stack && readings[i + 1].stack == stack)
			release_stack(thread, stack);
		else
			readings[kept++] = readings[i];
	}
	thread->readings.size = (u64)kept * sizeof(*readings);
	drop_first(thread, old - (count - kept) - NEAR_READINGS);
}

void drop_all_readings(struct thread *thread)
{
	drop_first(thread, reading_count(thread));
	ts_map_clear(&thread->stacks, NULL);
	free(thread->readings.data);
}
