/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds the chains of Python frames that samples get, and gives each out once. */
#define _GNU_SOURCE
#include "internal.h"

void empty_chain(struct chain *chain)
{
	chain->depth = 0;
	chain->is_whole = true;
	chain->has_unknown = false;
}

void add_frame(struct chain *chain, u64 key, u32 instruction, bool is_entry)
{
	bool is_unknown = key == TS_PYTHON_UNKNOWN_KEY;

	if (chain->depth == TS_PYTHON_MAX_FRAMES) {
		chain->is_whole = false;
		return;
	}
	chain->has_unknown |= is_unknown;
	chain->frames[chain->depth++] =
		(struct ts_python_frame){key, is_unknown ? 0 : instruction, is_entry ? TS_PYTHON_ENTRY : 0};
}

static void add_read_frame(struct chain *chain, const struct frame *frame)
{
	add_frame(chain, name_of(frame), frame->instruction, frame->is_entry);
}

/*
 * Adds the callers of a stack's frame that the same loop runs, and returns the index after them. A call
 * that is in doubt gets an unknown caller in between.
 */
u32 add_callers(const struct ts_python_reader *reader, struct chain *chain, const struct stack *stack, u32 index)
{
	for (; !stack->frames[index].is_entry && index + 1 < stack->depth; index++) {
		if (is_called_by_next(reader, &stack->frames[index])) {
			add_read_frame(chain, &stack->frames[index + 1]);
		} else {
			/* That caller's line may not be the one that has led here, but its own callers hold. */
			add_frame(chain, TS_PYTHON_UNKNOWN_KEY, 0, stack->frames[index + 1].is_entry);
		}
	}
	return index + 1;
}

/* Adds a stack's frames from `index` on, which is the innermost of a loop, or the stack's end. */
void add_runs(const struct ts_python_reader *reader, struct chain *chain, const struct stack *stack, u32 index)
{
	while (index < stack->depth) {
		if (index && !is_called_by_next(reader, &stack->frames[index - 1]))
			add_frame(chain, TS_PYTHON_UNKNOWN_KEY, 0, stack->frames[index].is_entry);
		else
			add_read_frame(chain, &stack->frames[index]);
		index = add_callers(reader, chain, stack, index);
	}
	chain->is_whole &= stack->is_whole;
}

u64 send_chain(struct ts_python_reader *reader, const struct chain *chain)
{
	struct ts_python_chain header = {chain->is_whole, chain->depth, chain->is_whole};
	u64 size = chain->depth * sizeof(*chain->frames);
	u8 *place;

	for (u32 i = 0; i < chain->depth; i++) {
		const struct ts_python_frame *frame = &chain->frames[i];

		header.hash = ts_mix(ts_mix(header.hash, frame->key), (u64)frame->instruction << 32 | frame->flags);
	}
	header.hash |= 1;
	if (!ts_map_get(&reader->sent, header.hash) && (place = ts_extend(&reader->news.chains, sizeof(header) + size))) {
		memcpy(place, &header, sizeof(header));
		memcpy(place + sizeof(header), chain->frames, size);
		ts_map_put(&reader->sent, header.hash, reader);
	}
	return header.hash;
}
