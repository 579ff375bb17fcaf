/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Decides whether a frame in a reading was really called by the next one.
 *
 * A thread that runs on while it is read leaves torn readings: the frame of a function that has
 * returned lies beneath a caller that has moved on. Keeping only the readings that stay the same would
 * drop the short calls. So a call is believed on any of three grounds:
 *  - It has lasted through several walks (readings.c), then or at another time.
 *  - The caller's value stack still has the function or generator that the frame runs. A tear can even
 *    go through one frame, so this does not count if both of the two are usually seen with others.
 *  - It is what that instruction has nearly always been seen to call, with the callee alive and right
 *    behind it. That is for properties, `__init__` and the like, which have no function on the stack.
 */
#define _GNU_SOURCE
#include "internal.h"

#define MOST_CALLS (1 << 18)
#define FEWEST_SIGHTINGS 4
#define SIGHTINGS_FOR_A_WATCH 8
#define RARE_FRACTION 5
/* A generator's frame lies within this many bytes of the object's start. */
#define GENERATOR_HEADER_BYTES 128
#define LARGEST_ADJACENT_FRAME 1024
#define DEEPEST_VALUE_STACK (1 << 16)

/* The map has a count for each call, calling instruction and pair of functions, in place of a pointer. */
#define HAS_LASTED (1ULL << 62)

static u64 site_of(const struct frame *callee)
{
	return ts_mix(callee[1].code->key, callee[1].instruction) | 1;
}

static u64 call_of(const struct frame *callee)
{
	return ts_mix(site_of(callee), callee->code->key) | 1;
}

static u64 functions_of(const struct frame *callee)
{
	return ts_mix(ts_mix(0, callee[1].code->key), callee->code->key) | 1;
}

static u64 count_of(const struct ts_python_reader *reader, u64 key)
{
	return (u64)ts_map_get(&reader->calls, key);
}

/* Returns the address of the first free place on a frame's value stack; 0 if the frame is running. */
static u64 top_of_value_stack(struct memory *memory, const struct ts_python_layout *layout, u64 frame)
{
	u64 values = frame + (layout->frame_size + 7) / 8 * 8, top;

	if (read_memory(memory, &top, frame + layout->frame_top, 8))
		return 0;
	if (layout->version < TS_PYTHON_VERSION(14)) /* an index, which is -1 while the frame runs */
		top = values + 8 * (u64)(s64)(s32)top;
	return top - values < 8 * DEEPEST_VALUE_STACK ? top : 0;
}

/* Only from 3.11 to 3.13 does a frame say that it is running, or in a call of C. */
bool is_running(struct memory *memory, const struct ts_python_layout *layout, const struct frame *frame)
{
	return !top_of_value_stack(memory, layout, frame->address);
}

/* Whether a frame lies so near its caller that both are copied at nearly one moment. A generator's does not. */
bool is_next_to_caller(const struct frame *callee)
{
	return callee->address - callee[1].address <= LARGEST_ADJACENT_FRAME;
}

/* A call within one loop pops its operands, but they stay in memory until it returns. */
bool is_held_by_next(struct memory *memory, const struct ts_python_layout *layout, const struct frame *callee)
{
	u64 function, operands[3]; /* the last on the stack, and the two that were above it */
	u64 top = callee->is_entry ? 0 : top_of_value_stack(memory, layout, callee[1].address);

	if (!top || read_memory(memory, operands, top - 8, sizeof(operands)) ||
	    read_memory(memory, &function, callee->address + layout->frame_function, 8))
		return false;
	return (operands[1] ^ function) <= TS_PYTHON_REFERENCE_TAGS ||
	       (operands[2] ^ function) <= TS_PYTHON_REFERENCE_TAGS ||
	       callee->address - operands[0] <= GENERATOR_HEADER_BYTES;
}

static void add_one(struct ts_python_reader *reader, u64 key, u64 flags)
{
	ts_map_put(&reader->calls, key, (void *)((count_of(reader, key) + 1) | flags));
}

void count_call(struct ts_python_reader *reader, const struct frame *callee)
{
	if (reader->calls.count >= MOST_CALLS)
		ts_map_clear(&reader->calls, NULL);
	add_one(reader, site_of(callee), 0);
	add_one(reader, functions_of(callee), 0);
	add_one(reader, call_of(callee), callee->has_lasted ? HAS_LASTED : 0);
}

bool is_called_by_next(const struct ts_python_reader *reader, const struct frame *callee)
{
	u64 count = callee->has_lasted ? HAS_LASTED : count_of(reader, call_of(callee));

	/* A caller in C leaves no sign in its frame, so a torn reading may show it at any instruction. */
	if (count >= HAS_LASTED || callee->is_entry)
		return count >= HAS_LASTED;
	u64 at_site = count_of(reader, site_of(callee)), in_function = count_of(reader, functions_of(callee));
	u64 rivals = (callee->is_held && in_function < at_site ? in_function : at_site) - count;

	if (callee->is_held && is_next_to_caller(callee))
		return !rivals || rivals < count;
	return count >= FEWEST_SIGHTINGS && RARE_FRACTION * rivals < count + rivals;
}

/* A call that has often failed to last is a short one, and is watched for that only now and then. */
bool is_worth_watching(const struct ts_python_reader *reader, const struct frame *callee)
{
	u64 count = count_of(reader, call_of(callee));

	return !is_called_by_next(reader, callee) && (count < FEWEST_SIGHTINGS || count % SIGHTINGS_FOR_A_WATCH == 0);
}
