/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * Walks the running thread's Python frames, and sends the description of each code object at first sight.
 * The thread is interrupted and holds references to all that is read, so nothing changes meanwhile.
 *
 * One loop takes all the steps, of every phase. That bounds the time whatever the process's memory holds,
 * and keeps the chain of calls short, of which Linux 6.1 limits the stack.
 */
#pragma once

#include "../sent.h"
#include "records.h"

/* Where the kernel guards against speculation, a return costs more than most of these functions do. */
#define TS_PYTHON_FUNCTION INLINE
#include "../../../symbolize/python/step.h"

#define MOST_PYTHON_STEPS 6144
#define KNOWN_CODES 256
/* The key of a code object whose description cannot be read. No description has it. */
#define UNREADABLE_CODE 1

enum python_phase { FINDING_STATE, READING_FRAME, HASHING_CODE, SENDING_CODE, WALK_IS_OVER, WALK_HAS_FAILED };

/* The key of a code object that has been described. */
struct known_code {
	u64 tag, key;
};

/* One CPU's working memory for a walk. */
struct python_scratch {
	struct ts_python_walk walk;
	/* Set before a walk. */
	u64 pthread;
	u64 stack_start, stack_size;
	u64 state; /* the thread's state as last found; the walk brings it up to date */
	u32 image, epoch;
	u32 may_search, wants_one_frame;
	/* The walk's own. */
	u32 phase, steps, count;
	u32 is_searching, has_subinterpreters;
	u32 is_busy;
	u64 serial, code_tag;
	struct known_code known[KNOWN_CODES];
	struct ts_description_piece piece;
	struct ts_python_site site;
	struct ts_python_chain chain;
};

MAP(ts_python_images, HASH, u32, struct ts_python_image, 16384, BPF_F_NO_PREALLOC);

TS_PYTHON_INLINE int ts_python_read(struct ts_python_walk *walk, void *into, u64 address, u32 size)
{
	u64 bounded = size;

	OPAQUE(bounded);
	return bounded > TS_PYTHON_COPY_BYTES || bpf_probe_read_user(into, bounded, address);
}

/* Returns the interpreter of a task's process, if it has one. */
INLINE const struct ts_python_image *python_of(const struct tracee *tracee)
{
	const struct ts_state *state = element(&ts_state, 0);
	u32 image = tracee->image;

	return state && state->python_epoch ? bpf_map_lookup_elem(&ts_python_images, &image) : NULL;
}

/* Returns what stands for a hash among those that were sent. It changes with the collector's epoch. */
INLINE u64 sent_name(const struct python_scratch *scratch, u64 hash)
{
	return mix(hash, scratch->epoch);
}

INLINE int was_sent(const struct python_scratch *scratch, u64 hash)
{
	const u64 *sent = sent_entry(sent_name(scratch, hash));

	return sent && *sent == sent_name(scratch, hash);
}

INLINE void note_sent(const struct python_scratch *scratch, u64 hash)
{
	u64 *sent = sent_entry(sent_name(scratch, hash));

	if (sent)
		*sent = sent_name(scratch, hash);
}

/*
 * Whether the state that was read last is the running thread's. In 3.11 and 3.12 any thread may borrow
 * a sub-interpreter's first state, so there the place of its _PyCFrame tells.
 */
INLINE int is_own_state(const struct python_scratch *scratch)
{
	const struct ts_python_walk *walk = &scratch->walk;
	const struct ts_python_layout *layout = &walk->interpreter.layout;

	if (walk->next_interpreter && layout->cframe_previous)
		return ts_python_word(walk, layout->thread_frame) - scratch->stack_start < scratch->stack_size;
	return walk->thread.pthread == scratch->pthread;
}

/* The steps that several phases take, which the verifier so checks only once. */
GLOBAL int ts_python_next_state(struct python_scratch *scratch)
{
	return scratch ? ts_python_next_thread(&scratch->walk) : TS_PYTHON_BROKEN;
}

GLOBAL int ts_python_has_frames(struct python_scratch *scratch, u64 state, u64 pthread)
{
	return scratch && ts_python_begin(&scratch->walk, state, pthread) == TS_PYTHON_MORE;
}

/* Looks at one more thread state. Like the other phases, it returns the next phase. */
GLOBAL int ts_python_find_state(struct python_scratch *scratch)
{
	if (!scratch || !scratch->may_search)
		return WALK_IS_OVER;
	struct ts_python_walk *walk = &scratch->walk;
	int result = ts_python_next_state(scratch);

	scratch->is_searching = 1;
	if (result != TS_PYTHON_MORE) {
		scratch->chain.is_whole = result == TS_PYTHON_WHOLE;
		return WALK_IS_OVER;
	}
	if (!walk->thread.state || !is_own_state(scratch) || !ts_python_has_frames(scratch, walk->thread.state, 0))
		return FINDING_STATE;
	scratch->state = walk->thread.state;
	walk->next_thread = 0;
	return READING_FRAME;
}

/* Adds the walk's frame to the chain. */
GLOBAL int ts_python_keep_frame(struct python_scratch *scratch)
{
	if (!scratch)
		return WALK_HAS_FAILED;
	const struct ts_python_frame *frame = &scratch->walk.frame;
	u64 count = scratch->count;

	if (count >= TS_PYTHON_MAX_FRAMES)
		return WALK_IS_OVER;
	scratch->chain.frames[count] = *frame;
	scratch->count = count + 1;
	scratch->chain.hash = mix(mix(scratch->chain.hash, frame->key), (u64)frame->flags << 32 | frame->instruction);
	return scratch->wants_one_frame && frame->key ? WALK_IS_OVER : READING_FRAME;
}

INLINE int keep_unreadable_frame(struct python_scratch *scratch)
{
	scratch->walk.frame.key = UNREADABLE_CODE;
	return ts_python_keep_frame(scratch);
}

INLINE int keep_described_frame(struct python_scratch *scratch)
{
	scratch->known[scratch->code_tag % KNOWN_CODES] = (struct known_code){scratch->code_tag, scratch->walk.frame.key};
	return ts_python_keep_frame(scratch);
}

GLOBAL int ts_python_begin_hashing(struct python_scratch *scratch)
{
	if (!scratch)
		return WALK_HAS_FAILED;
	return ts_python_begin_key(&scratch->walk) == TS_PYTHON_MORE ? HASHING_CODE : keep_unreadable_frame(scratch);
}

/*
 * Finds the key of a frame's code object. Its header identifies it for the length of one walk; and for
 * good if it has a version, which each interpreter counts by itself.
 */
INLINE int look_up_code(struct python_scratch *scratch)
{
	struct ts_python_walk *walk = &scratch->walk;
	int is_lasting = walk->code.version && !scratch->has_subinterpreters;
	u64 lifetime = is_lasting ? (u64)scratch->image << 32 | scratch->epoch : scratch->serial;
	u64 tag = scratch->code_tag = mix(walk->code.identity, lifetime << 1 | is_lasting);
	const struct known_code *known = &scratch->known[tag % KNOWN_CODES];

	if (known->tag == tag) {
		walk->frame.key = known->key;
		return ts_python_keep_frame(scratch);
	}
	return ts_python_begin_hashing(scratch);
}

GLOBAL int ts_python_read_frame(struct python_scratch *scratch)
{
	if (!scratch)
		return WALK_HAS_FAILED;
	switch (ts_python_step(&scratch->walk)) {
	case TS_PYTHON_CODE:
		return look_up_code(scratch);
	case TS_PYTHON_BOUNDARY:
		return ts_python_keep_frame(scratch);
	case TS_PYTHON_MORE:
		return READING_FRAME;
	case TS_PYTHON_CUT:
		return WALK_IS_OVER;
	case TS_PYTHON_WHOLE:
		/* A sub-interpreter is called from an older interpreter, and those come later in the list. */
		if (scratch->walk.next_interpreter)
			return FINDING_STATE;
		scratch->chain.is_whole = 1;
		return WALK_IS_OVER;
	}
	if (scratch->is_searching)
		return WALK_HAS_FAILED;
	/* The remembered state may have been freed, and its memory put to another use. */
	scratch->state = scratch->count = scratch->chain.hash = 0;
	return FINDING_STATE;
}

GLOBAL int ts_python_hash_code(struct python_scratch *scratch)
{
	if (!scratch)
		return WALK_HAS_FAILED;
	struct ts_python_walk *walk = &scratch->walk;
	const struct ts_python_description *description = &walk->description;
	struct ts_description_piece *piece = &scratch->piece;
	int result = ts_python_hash_chunk(walk);

	if (result != TS_PYTHON_WHOLE)
		return result == TS_PYTHON_MORE ? HASHING_CODE : keep_unreadable_frame(scratch);
	if (was_sent(scratch, description->key))
		return keep_described_frame(scratch);
	piece->event.kind = TS_DESCRIPTION_PIECE;
	piece->key = description->key;
	piece->offset = 0;
	piece->total = sizeof(*description) + description->name_size + description->file_size + description->table_size;
	*(struct ts_python_description *)piece->bytes = *description;
	if (send_definition(piece, __builtin_offsetof(struct ts_description_piece, bytes) + sizeof(*description)))
		return ts_python_keep_frame(scratch);
	piece->offset = sizeof(*description);
	walk->hashed_pieces = 0;
	return SENDING_CODE;
}

/* Sends some more of a description. If that fails, the next walk that meets the code tries again. */
GLOBAL int ts_python_send_code(struct python_scratch *scratch)
{
	if (!scratch)
		return WALK_HAS_FAILED;
	struct ts_python_walk *walk = &scratch->walk;
	struct ts_python_span *span = &walk->pieces[walk->hashed_pieces % (TS_PYTHON_PIECES + 1)];
	struct ts_description_piece *piece = &scratch->piece;
	u64 size = span->size;

	OPAQUE(size);
	if (size > TS_PIECE_BYTES)
		size = TS_PIECE_BYTES;
	if (size && (bpf_probe_read_user(piece->bytes, size, span->address) ||
		     send_definition(piece, __builtin_offsetof(struct ts_description_piece, bytes) + size)))
		return ts_python_keep_frame(scratch);
	span->address += size, span->size -= size;
	piece->offset += size;
	walk->hashed_pieces += !span->size;
	if (piece->offset < piece->total)
		return SENDING_CODE;
	note_sent(scratch, piece->key);
	return keep_described_frame(scratch);
}

static long take_python_step(u32 iteration, struct python_scratch **place)
{
	struct python_scratch *scratch = *place;
	u32 phase = scratch->phase;

	if (phase == READING_FRAME)
		scratch->phase = ts_python_read_frame(scratch);
	else if (phase == HASHING_CODE)
		scratch->phase = ts_python_hash_code(scratch);
	else if (phase == FINDING_STATE)
		scratch->phase = ts_python_find_state(scratch);
	else if (phase == SENDING_CODE)
		scratch->phase = ts_python_send_code(scratch);
	else
		return 1;
	return 0;
}

/*
 * Begins with the remembered state if that is still the thread's and has a frame. Returns nonzero if the
 * state has to be searched for, as it always has where a thread may have entered a sub-interpreter.
 */
GLOBAL int ts_python_begin_walk(struct python_scratch *scratch)
{
	if (!scratch)
		return 0;
	struct ts_python_walk *walk = &scratch->walk;

	scratch->count = scratch->steps = scratch->is_searching = 0;
	scratch->chain.hash = scratch->chain.is_whole = 0;
	scratch->serial++;
	scratch->phase = WALK_IS_OVER;
	if (ts_python_first_thread(walk) != TS_PYTHON_MORE || ts_python_next_state(scratch) != TS_PYTHON_MORE)
		return 0;
	scratch->has_subinterpreters = walk->next_interpreter != 0;
	scratch->phase = FINDING_STATE;
	if (walk->next_interpreter || !scratch->state || !ts_python_has_frames(scratch, scratch->state, scratch->pthread))
		return 1;
	scratch->phase = READING_FRAME;
	return 0;
}

/* Takes the steps of a walk that has begun. Leaves the frames in `chain`, and returns their number. */
GLOBAL u32 ts_python_walk_frames(struct python_scratch *scratch)
{
	if (!scratch)
		return 0;
	struct python_scratch *place = scratch;

	scratch->steps = bpf_loop(MOST_PYTHON_STEPS, take_python_step, &place, 0);
	if (scratch->phase == WALK_HAS_FAILED || (scratch->phase != WALK_IS_OVER && !scratch->count)) {
		COUNT(python_walks_dropped);
		return 0;
	}
	return scratch->count;
}

/* Prepares a walk of the running thread. Returns its slot, or null if its process has no interpreter. */
INLINE struct ts_thread *prepare_python_walk(struct python_scratch *scratch, const struct task_struct *task,
					     const struct tracee *tracee, u64 sp)
{
	const struct ts_python_image *image = python_of(tracee);
	const struct ts_state *state = element(&ts_state, 0);
	struct ts_thread *thread = thread_at(tracee->slot);
	const struct mm_struct *memory = KERNEL_READ(task, mm);

	/* In the middle of an exec the memory is already the next program's. */
	if (!image || !state || !thread || (u64)memory != tracee->memory)
		return NULL;
	u64 pthread = KERNEL_READ(task, thread.fsbase);
	u64 in_main = KERNEL_READ(memory, start_stack) - sp;

	scratch->walk.interpreter = image->interpreter;
	scratch->pthread = pthread;
	scratch->stack_start = sp;
	scratch->stack_size = pthread - sp < in_main ? pthread - sp : in_main;
	scratch->state = thread->python_state;
	scratch->image = tracee->image, scratch->epoch = state->python_epoch;
	scratch->may_search = 1;
	return thread;
}
