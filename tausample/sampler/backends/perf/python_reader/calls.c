/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Decides whether a frame in a reading was really called by the next one.
 *
 * A thread that runs on while it is read leaves torn readings: the frame of a function that has
 * returned lies beneath a caller that has moved on. Keeping only the readings that stay the same would
 * drop the short calls. So a call is believed on any of three grounds:
 *  - The caller's value stack still has the function or generator that the frame runs.
 *  - It has lasted through several walks (readings.c), then or at another time.
 *  - It has been seen several times, and is what that instruction has nearly always been seen to call.
 */
#define _GNU_SOURCE
#include "internal.h"

#define MOST_CALLS (1 << 18)
#define FEWEST_SIGHTINGS 4
#define USUAL_FIFTHS 4
/* A generator's frame lies within this many bytes of the object's start. */
#define GENERATOR_HEADER_BYTES 128
#define DEEPEST_VALUE_STACK (1 << 16)

/* The map has a count for each call and each calling instruction, in place of a pointer. */
#define HAS_LASTED (1ULL << 62)

static u64 site_of(const struct frame *callee)
{
	return ts_mix(callee[1].code->key, callee[1].instruction) | 1;
}

static u64 call_of(const struct frame *callee)
{
	return ts_mix(site_of(callee), callee->code->key) | 1;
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

/* A call within one loop pops its operands, but they stay in memory until it returns. */
enum evidence evidence_of_call(struct memory *memory, const struct ts_python_layout *layout,
			       const struct frame *callee, const struct frame *caller)
{
	u64 function, operands[3]; /* the last on the stack, and the two that were above it */

	if (callee->is_entry)
		return CALLER_IS_SUSPENDED; /* it is somewhere in C, which leaves no trace in the frame */
	u64 top = top_of_value_stack(memory, layout, caller->address);

	if (!top || read_memory(memory, operands, top - 8, sizeof(operands)) ||
	    read_memory(memory, &function, callee->address + layout->frame_function, 8))
		return NO_EVIDENCE;
	bool holds_function = (operands[1] ^ function) <= TS_PYTHON_REFERENCE_TAGS ||
			      (operands[2] ^ function) <= TS_PYTHON_REFERENCE_TAGS;
	bool holds_generator = callee->address - operands[0] <= GENERATOR_HEADER_BYTES;

	return holds_function || holds_generator ? CALLER_HOLDS_IT : CALLER_IS_SUSPENDED;
}

/* Counts a sighting of a call. If the frame is proved without that evidence, the call has lasted. */
void count_call(struct ts_python_reader *reader, const struct frame *callee, enum evidence evidence)
{
	u64 site = site_of(callee), call = call_of(callee);
	u64 lasted = callee->is_proved && evidence != CALLER_HOLDS_IT ? HAS_LASTED : 0;

	if (evidence == NO_EVIDENCE && !lasted)
		return;
	if (reader->calls.count >= MOST_CALLS)
		ts_map_clear(&reader->calls, NULL);
	ts_map_put(&reader->calls, site, (void *)(count_of(reader, site) + 1));
	ts_map_put(&reader->calls, call, (void *)((count_of(reader, call) + 1) | lasted));
}

bool is_called_by_next(const struct ts_python_reader *reader, const struct frame *callee)
{
	if (callee->is_proved)
		return true;
	u64 count = count_of(reader, call_of(callee));

	return count >= HAS_LASTED ||
	       (count >= FEWEST_SIGHTINGS && 5 * count >= USUAL_FIFTHS * count_of(reader, site_of(callee)));
}
