/* SPDX-License-Identifier: BSD-3-Clause */
/* Walks the calling thread's Python frames, with the steps that BPF and the collector use. */
#include "records.h"

#define MET_CODES 32

/* What a walk needs, which is too much for the program's stack. */
struct scratch {
	struct own_frames own;
	struct ts_python_walk walk;
	/* All of a stack's code objects are alive, so within one walk an address does identify one. */
	struct met_code {
		u64 address, record;
	} met[MET_CODES];
	u32 met_bits; /* which of those are of this walk */
};

_Static_assert(sizeof(struct scratch) <= SCRATCH_BYTES, "it is borrowed");

static u64 present_record(struct scratch *scratch)
{
	u64 address = scratch->walk.code.address, place = mix(address, 0) % MET_CODES;

	if (!(scratch->met_bits >> place & 1) || scratch->met[place].address != address)
		scratch->met[place] = (struct met_code){address, record_of_code(&scratch->walk)};
	scratch->met_bits |= 1u << place;
	return scratch->met[place].record;
}

/* Returns the word for the frame that the walk is at, without FRAME_IS_ENTRY; 0 if it cannot be named. */
static u64 present_frame(struct scratch *scratch)
{
	const struct ts_python_walk *walk = &scratch->walk;
	u64 index = walk->frame.instruction >> TS_INSTRUCTION_BITS ? 0 : present_record(scratch);

	if (UNLIKELY(!index))
		return 0;
	u64 line = 1ULL << TS_LINE_BIT | index << TS_INSTRUCTION_BITS | walk->frame.instruction;

	return record_at((u32)index)->is_library ? line : line | FRAME_IS_USERS;
}

/* Adds the frames of a walk that has begun. Returns a ts_python_result. */
static int add_frames(struct scratch *scratch, bool stops_at_users)
{
	struct ts_python_walk *walk = &scratch->walk;
	struct own_frames *own = &scratch->own;

	for (u32 steps = 0; steps < TS_PYTHON_MAX_FRAMES; steps++) {
		int result = ts_python_step(walk);
		u64 frame = 0;

		if (result == TS_PYTHON_MORE)
			continue;
		if (result != TS_PYTHON_CODE && result != TS_PYTHON_BOUNDARY)
			return result;
		if (result == TS_PYTHON_CODE && !(frame = present_frame(scratch)))
			return TS_PYTHON_UNREADABLE;
		own->frames[own->depth++] = walk->frame.flags & TS_PYTHON_ENTRY ? frame | FRAME_IS_ENTRY : frame;
		if (stops_at_users && frame & FRAME_IS_USERS)
			break;
	}
	return TS_PYTHON_CUT;
}

struct own_frames *read_own_frames(struct thread *thread, bool stops_at_users)
{
	u64 state = own_thread_state();
	struct scratch *scratch = state ? borrow_scratch(thread) : NULL;

	if (!scratch)
		return NULL;
	struct own_frames *own = &scratch->own;

	own->depth = scratch->met_bits = 0;
	scratch->walk.interpreter = python_lines->interpreter;
	int result = ts_python_begin(&scratch->walk, state, thread_pointer());

	/* A shutdown frees the states of daemon threads that still run, so what was read may be stale. */
	if (result == TS_PYTHON_MORE && is_interpreter_alive())
		result = add_frames(scratch, stops_at_users);
	own->is_whole = result == TS_PYTHON_WHOLE;
	if (is_interpreter_alive()) {
		if (result != TS_PYTHON_WHOLE && result != TS_PYTHON_CUT)
			ADD(python_lines->calls_without_line, 1);
		else if (own->depth)
			return own;
	}
	return_scratch(thread, scratch);
	return NULL;
}
