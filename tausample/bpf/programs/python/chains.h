/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The Python frames of a sample. They have a chain of their own, which all processes share, so that
 * neither kind of chain is sent again for each one of the other kind that it comes with.
 */
#pragma once

#include "../unwind.h"
#include "walk.h"

MAP(ts_python_scratch, ARRAY, u32, struct python_scratch, 1, 0);

INLINE struct python_scratch *own_python_scratch(void)
{
	return element(&ts_python_scratch, bpf_get_smp_processor_id());
}

struct frame_search {
	const struct scratch *scratch;
	u64 start, size;
};

static long find_frame(u32 index, struct frame_search *search)
{
	return (search->scratch->chain.frames[index % TS_MAX_FRAMES] & ~TS_GUESSED) - search->start < search->size;
}

/*
 * Whether the stack that was just walked may have a frame in a range of code. That spares a thread of
 * BLAS or OpenMP the search for a state that it does not have.
 */
GLOBAL int ts_may_have_frame_in(u64 start, u64 end)
{
	struct frame_search search = {own_scratch(), start, end - start};

	if (!search.scratch || search.scratch->end != TS_END_ROOT)
		return 1;
	/* The chain lacks the leaf. So a search that gets to its last turn has found nothing. */
	return bpf_loop(search.scratch->depth, find_frame, &search, 0) < search.scratch->depth;
}

/* Walks and sends the running thread's Python frames. Returns their chain's hash, or 0 for none. */
GLOBAL u64 ts_send_python_chain(void)
{
	const struct task_struct *task = (void *)bpf_get_current_task();
	const struct tracee *tracee = tracee_of(task);
	struct python_scratch *scratch = own_python_scratch();
	struct scratch *native = own_scratch();

	if (!tracee || !scratch || !native)
		return 0;
	const struct ts_python_image *image = python_of(tracee);
	struct ts_thread *thread = prepare_python_walk(scratch, task, tracee, native->registers.sp);

	if (!image || !thread)
		return 0;
	if (ts_python_begin_walk(scratch))
		scratch->may_search = ts_may_have_frame_in(image->code_start, image->code_end);
	u64 count = ts_python_walk_frames(scratch);
	u64 hash = mix(scratch->chain.hash, scratch->chain.is_whole) | 1;

	thread->python_state = scratch->state;
	native->python_steps = scratch->steps;
	OPAQUE(count);
	if (!count || count > TS_PYTHON_MAX_FRAMES)
		return 0;
	if (was_sent(scratch, hash))
		return hash;
	scratch->chain.event.kind = TS_PYTHON_CHAIN;
	scratch->chain.hash = hash;
	if (send_definition(&scratch->chain,
			    __builtin_offsetof(struct ts_python_chain, frames) + count * sizeof(struct ts_python_frame))) {
		COUNT(python_walks_dropped);
		return 0;
	}
	note_sent(scratch, hash);
	return hash;
}

/* Returns the hash that stands for a native chain together with a Python one; without room, the former. */
GLOBAL u64 ts_join_chains(u64 callers, u64 python_chain)
{
	const struct python_scratch *scratch = own_python_scratch();
	struct ts_joined_chain joined = {{TS_JOINED_CHAIN, 0, 0}, mix(mix(0, callers), python_chain) | 1, callers, python_chain};

	if (!scratch || was_sent(scratch, joined.hash))
		return joined.hash;
	if (send_definition(&joined, sizeof(joined))) {
		COUNT(python_walks_dropped);
		return callers;
	}
	note_sent(scratch, joined.hash);
	return joined.hash;
}

/*
 * Returns a hash of the running thread's innermost Python instruction, without a walk. The native
 * registers do not tell two lines of Python apart.
 */
GLOBAL u64 ts_python_position(void)
{
	const struct task_struct *task = (void *)bpf_get_current_task();
	const struct tracee *tracee = tracee_of(task);
	struct python_scratch *scratch = own_python_scratch();

	if (!tracee || !scratch || !prepare_python_walk(scratch, task, tracee, 0) || !scratch->state)
		return 0;
	struct ts_python_walk *walk = &scratch->walk;
	const struct ts_python_layout *layout = &walk->interpreter.layout;

	if (!ts_python_has_frames(scratch, scratch->state, scratch->pthread) ||
	    ts_python_copy(walk, walk->next_frame, layout->frame_size))
		return 0;
	return mix(ts_python_word(walk, layout->frame_code), ts_python_int(walk, layout->frame_instruction));
}

/* Gives a forked child its parent's interpreter, so that its first sample has Python frames. */
INLINE void inherit_python(const struct tracee *parent, u32 image)
{
	const struct ts_python_image *inherited = python_of(parent);

	if (inherited)
		bpf_map_update_elem(&ts_python_images, &image, inherited, BPF_ANY);
}
