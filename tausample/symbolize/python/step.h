/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The steps of a walk over CPython's threads and frames. BPF, the collector and the runtime all compile
 * this. Each function does a bounded amount of work, so that BPF can call it from bpf_loop.
 * The includer defines TS_PYTHON_FUNCTION (linkage) and ts_python_read(). The null checks of `walk`,
 * and the masks of indices, are for the BPF verifier.
 */
#pragma once

#include "layout.h"

#define TS_PYTHON_COPY_BYTES 256
#define TS_PYTHON_INLINE static inline __attribute__((always_inline))

enum ts_python_result {
	TS_PYTHON_MORE,	      /* go on */
	TS_PYTHON_CODE,	      /* `frame` lacks only its key */
	TS_PYTHON_BOUNDARY,   /* `frame` is complete, and only marks an entry */
	TS_PYTHON_WHOLE,      /* there is no more */
	TS_PYTHON_CUT,	      /* the frames so far are right, but their callers cannot be found */
	TS_PYTHON_UNREADABLE, /* a read failed */
	TS_PYTHON_BROKEN,     /* what was read does not hold together */
};

/* The values of a frame's `owner` that matter. Any above the last is an entry's marker on the C stack. */
#define TS_PYTHON_OWNED_BY_GENERATOR 1
#define TS_PYTHON_OWNED_BY_FRAME_OBJECT 2
/* 3.14 keeps flags in the low bits of a reference. */
#define TS_PYTHON_REFERENCE_TAGS 3
#define TS_PYTHON_LARGEST_OBJECT (1 << 30)

struct ts_python_thread {
	u64 state;   /* the address of its PyThreadState */
	u64 pthread; /* its pthread_t, which is the thread pointer */
	u64 tid;     /* 0 before 3.11. It is that of the thread's PID namespace, and may be stale after fork */
};

/* The header of a code object. */
struct ts_python_code {
	u64 address;
	u64 objects[TS_PYTHON_PIECES];
	u64 bytecode, copies;
	u64 identity; /* a hash of the rest. With a version, no other code object of its process has it */
	u32 size;     /* of the bytecode */
	u32 first_line, first_traceable, version;
};

struct ts_python_span {
	u64 address, size;
};

struct ts_python_walk {
	struct ts_python_interpreter interpreter;
	u64 context; /* the includer's */

	u64 next_interpreter, next_thread;
	struct ts_python_thread thread;

	u64 next_frame;
	u64 next_cframe, loop_caller; /* the _PyCFrame beyond the frame that called the present loop, and that frame */
	u64 steps, landmark;	      /* to find a cycle, by Brent's method */
	struct ts_python_frame frame;
	struct ts_python_code code;

	struct ts_python_description description;
	struct ts_python_span pieces[TS_PYTHON_PIECES + 1]; /* the last is unused, and makes a mask possible */
	u64 hash, hashed_pieces, hashed_bytes;

	u64 copy[TS_PYTHON_COPY_BYTES / 8]; /* of the object that was read last */
};

/* Returns nonzero on failure. Only ts_python_describe asks for more than TS_PYTHON_COPY_BYTES. */
TS_PYTHON_INLINE int ts_python_read(struct ts_python_walk *walk, void *into, u64 address, u32 size);

TS_PYTHON_INLINE u64 ts_python_mix(u64 hash, u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 32;
}

/* Fields of the copy, by their offsets. */

TS_PYTHON_INLINE u64 ts_python_word(const struct ts_python_walk *walk, u32 offset)
{
	return walk->copy[offset / 8 % (TS_PYTHON_COPY_BYTES / 8)];
}

TS_PYTHON_INLINE u32 ts_python_int(const struct ts_python_walk *walk, u32 offset)
{
	return ts_python_word(walk, offset) >> offset % 8 * 8;
}

TS_PYTHON_INLINE int ts_python_copy(struct ts_python_walk *walk, u64 address, u32 size)
{
	return size > TS_PYTHON_COPY_BYTES || ts_python_read(walk, walk->copy, address, size);
}

/* Threads. */

/* Copies a thread's state, and fills in `thread`. */
TS_PYTHON_INLINE int ts_python_read_thread(struct ts_python_walk *walk, u64 state)
{
	const struct ts_python_layout *layout = &walk->interpreter.layout;

	if (ts_python_copy(walk, state, layout->thread_pthread + 16))
		return -1;
	walk->thread.state = state;
	walk->thread.pthread = ts_python_word(walk, layout->thread_pthread);
	walk->thread.tid = layout->thread_tid ? ts_python_word(walk, layout->thread_tid) : 0;
	return 0;
}

/* Begins a walk over the threads of all interpreters. It may be interleaved with walks of frames. */
TS_PYTHON_FUNCTION int ts_python_first_thread(struct ts_python_walk *walk)
{
	if (!walk)
		return TS_PYTHON_BROKEN;
	walk->next_thread = walk->next_interpreter = 0;
	if (ts_python_copy(walk, walk->interpreter.runtime + walk->interpreter.layout.runtime_interpreters, 8))
		return TS_PYTHON_UNREADABLE;
	walk->next_interpreter = walk->copy[0];
	return TS_PYTHON_MORE;
}

/*
 * Moves to the next thread, or to the next interpreter, in which case `thread.state` is 0. The newest of
 * each comes first. A thread has a state in each interpreter that it has entered. The caller bounds the steps.
 */
TS_PYTHON_FUNCTION int ts_python_next_thread(struct ts_python_walk *walk)
{
	if (!walk)
		return TS_PYTHON_BROKEN;
	const struct ts_python_layout *layout = &walk->interpreter.layout;

	if (walk->next_thread) {
		if (ts_python_read_thread(walk, walk->next_thread))
			return TS_PYTHON_UNREADABLE;
		walk->next_thread = ts_python_word(walk, layout->thread_next);
		return TS_PYTHON_MORE;
	}
	walk->thread.state = walk->thread.pthread = walk->thread.tid = 0;
	if (!walk->next_interpreter)
		return TS_PYTHON_WHOLE;
	if (ts_python_copy(walk, walk->next_interpreter + layout->interpreter_threads, 8))
		return TS_PYTHON_UNREADABLE;
	walk->next_thread = walk->copy[0];
	if (ts_python_copy(walk, walk->next_interpreter + layout->interpreter_next, 8))
		return TS_PYTHON_UNREADABLE;
	walk->next_interpreter = walk->copy[0];
	return TS_PYTHON_MORE;
}

/* Frames. */

/* Moves on to the next _PyCFrame, whose frame becomes `loop_caller`. */
TS_PYTHON_INLINE int ts_python_next_cframe(struct ts_python_walk *walk)
{
	const struct ts_python_layout *layout = &walk->interpreter.layout;

	walk->loop_caller = 0;
	if (!walk->next_cframe)
		return 0;
	if (ts_python_copy(walk, walk->next_cframe, layout->cframe_previous + 8))
		return -1;
	walk->loop_caller = ts_python_word(walk, layout->cframe_frame);
	walk->next_cframe = ts_python_word(walk, layout->cframe_previous);
	return 0;
}

/*
 * Begins a walk over a thread's frames. Returns TS_PYTHON_MORE if it has any. Unless `pthread` is 0,
 * the state must be that thread's.
 */
TS_PYTHON_FUNCTION int ts_python_begin(struct ts_python_walk *walk, u64 state, u64 pthread)
{
	if (!walk)
		return TS_PYTHON_BROKEN;
	const struct ts_python_layout *layout = &walk->interpreter.layout;

	walk->next_frame = walk->next_cframe = walk->loop_caller = walk->steps = walk->landmark = 0;
	if (ts_python_read_thread(walk, state))
		return TS_PYTHON_UNREADABLE;
	if (pthread && walk->thread.pthread != pthread)
		return TS_PYTHON_BROKEN;
	if (layout->cframe_previous) {
		walk->next_cframe = ts_python_word(walk, layout->thread_frame);
		if (ts_python_next_cframe(walk))
			return TS_PYTHON_UNREADABLE;
		walk->next_frame = walk->loop_caller;
		if (walk->next_frame && ts_python_next_cframe(walk))
			return TS_PYTHON_UNREADABLE;
	} else {
		walk->next_frame = ts_python_word(walk, layout->thread_frame);
	}
	return walk->next_frame ? TS_PYTHON_MORE : TS_PYTHON_WHOLE;
}

/* Fills in `code`. Returns TS_PYTHON_CODE if there is a code object at the address. */
TS_PYTHON_FUNCTION int ts_python_read_code(struct ts_python_walk *walk, u64 address)
{
	if (!walk)
		return TS_PYTHON_BROKEN;
	const struct ts_python_layout *layout = &walk->interpreter.layout;
	struct ts_python_code *code = &walk->code;
	u64 size;

	if (ts_python_copy(walk, address, layout->code_size))
		return TS_PYTHON_UNREADABLE;
	if (ts_python_word(walk, layout->object_type) != walk->interpreter.code_type)
		return TS_PYTHON_BROKEN;
	code->address = address;
	code->objects[TS_PYTHON_NAME] = ts_python_word(walk, layout->code_name);
	code->objects[TS_PYTHON_FILE] = ts_python_word(walk, layout->code_file);
	code->objects[TS_PYTHON_TABLE] = ts_python_word(walk, layout->code_table);
	code->first_line = ts_python_int(walk, layout->code_first_line);
	code->version = layout->code_version ? ts_python_int(walk, layout->code_version) : 0;
	code->copies = layout->code_copies ? ts_python_word(walk, layout->code_copies) : 0;
	if (layout->code_bytecode) {
		code->first_traceable = 0;
		code->bytecode = ts_python_word(walk, layout->code_bytecode) + layout->bytes_data;
		if (ts_python_copy(walk, code->bytecode - layout->bytes_data + layout->object_length, 8))
			return TS_PYTHON_UNREADABLE;
		size = walk->copy[0];
	} else {
		code->first_traceable = 2 * ts_python_int(walk, layout->code_first_traceable);
		code->bytecode = address + layout->code_size;
		size = 2 * ts_python_word(walk, layout->object_length);
	}
	if (size > TS_PYTHON_LARGEST_OBJECT)
		return TS_PYTHON_BROKEN;
	code->size = size;
	code->identity = ts_python_mix(ts_python_mix(0, address), size << 32 | code->first_line);
	code->identity = ts_python_mix(code->identity, code->version);
	for (u32 piece = 0; piece < TS_PYTHON_PIECES; piece++)
		code->identity = ts_python_mix(code->identity, code->objects[piece]);
	return TS_PYTHON_CODE;
}

/* The step before 3.11, where each frame has a call of the loop to itself. The frame is in the copy. */
TS_PYTHON_INLINE int ts_python_step_object(struct ts_python_walk *walk)
{
	const struct ts_python_layout *layout = &walk->interpreter.layout;
	s32 index = ts_python_int(walk, layout->frame_instruction);
	u64 generator = ts_python_word(walk, layout->frame_generator);
	/*
	 * throw() links a suspended generator's frame, which has no loop. 3.9 leaves it without its callers.
	 * In 3.10 it is known by the depth of its value stack, which is -1 while a frame runs.
	 */
	int may_be_suspended = generator && (!layout->frame_top || (s32)ts_python_int(walk, layout->frame_top) >= 0);

	if (may_be_suspended && !walk->next_frame)
		return TS_PYTHON_CUT;
	if (index < -1 || index > TS_PYTHON_LARGEST_OBJECT)
		return TS_PYTHON_BROKEN;
	walk->frame.flags = may_be_suspended && layout->frame_top ? 0 : TS_PYTHON_ENTRY;
	walk->frame.instruction = index < 0 ? 0 : (u32)index << (layout->version >= TS_PYTHON_VERSION(10));
	int result = ts_python_read_code(walk, ts_python_word(walk, layout->frame_code));

	return result == TS_PYTHON_CODE && walk->frame.instruction >= walk->code.size ? TS_PYTHON_BROKEN : result;
}

/*
 * Sets the frame's flag if it is an entry. The _PyCFrames say so in 3.11, where throw() leaves a frame's
 * own flag stale. In 3.12 they confirm the marker: a loop publishes its _PyCFrame before filling it in.
 */
TS_PYTHON_INLINE int ts_python_find_entry(struct ts_python_walk *walk, int is_marker)
{
	const struct ts_python_layout *layout = &walk->interpreter.layout;

	walk->frame.flags = is_marker ? TS_PYTHON_ENTRY : 0;
	if (!layout->cframe_previous)
		return TS_PYTHON_MORE;
	if (walk->next_frame != walk->loop_caller)
		return is_marker || !walk->next_frame ? TS_PYTHON_BROKEN : TS_PYTHON_MORE;
	walk->frame.flags = TS_PYTHON_ENTRY;
	return ts_python_next_cframe(walk) ? TS_PYTHON_UNREADABLE : TS_PYTHON_MORE;
}

/* Points `code.bytecode` at a thread's own copy. The array has its length and then the addresses. */
TS_PYTHON_INLINE int ts_python_use_copy(struct ts_python_walk *walk, u32 index)
{
	if (ts_python_copy(walk, walk->code.copies + 8 + 8 * (u64)index, 8))
		return TS_PYTHON_UNREADABLE;
	walk->code.bytecode = walk->copy[0];
	return TS_PYTHON_CODE;
}

/* The step from 3.11 on. The frame is in the copy. */
TS_PYTHON_INLINE int ts_python_step_inlined(struct ts_python_walk *walk)
{
	const struct ts_python_layout *layout = &walk->interpreter.layout;
	u64 code = ts_python_word(walk, layout->frame_code) & ~(u64)TS_PYTHON_REFERENCE_TAGS;
	u64 instruction = ts_python_word(walk, layout->frame_instruction);
	u32 copy_index = layout->code_copies ? ts_python_int(walk, layout->frame_copy_index) : 0;
	u8 owner = ts_python_int(walk, layout->frame_owner);
	int result = ts_python_find_entry(walk, owner > TS_PYTHON_OWNED_BY_FRAME_OBJECT);

	if (result != TS_PYTHON_MORE)
		return result;
	if (owner > TS_PYTHON_OWNED_BY_FRAME_OBJECT)
		return owner > TS_PYTHON_OWNED_BY_FRAME_OBJECT + 2 ? TS_PYTHON_BROKEN : TS_PYTHON_BOUNDARY;
	result = ts_python_read_code(walk, code);
	if (result == TS_PYTHON_CODE && copy_index)
		result = ts_python_use_copy(walk, copy_index);
	if (result != TS_PYTHON_CODE)
		return result;
	/* Before 3.13 the pointer is to the last instruction that has begun, so it starts one short. */
	s64 offset = instruction - walk->code.bytecode;

	if (offset < -2 || offset > walk->code.size || offset % 2)
		return TS_PYTHON_BROKEN;
	/* As in a traceback, a frame that is still being set up does not count. */
	if (owner != TS_PYTHON_OWNED_BY_GENERATOR && offset < walk->code.first_traceable)
		return walk->frame.flags ? TS_PYTHON_BOUNDARY : TS_PYTHON_MORE;
	walk->frame.instruction = offset < 0 ? 0 : offset;
	return TS_PYTHON_CODE;
}

/* Reads the next frame into `frame` and `code`. */
TS_PYTHON_FUNCTION int ts_python_step(struct ts_python_walk *walk)
{
	if (!walk)
		return TS_PYTHON_BROKEN;
	const struct ts_python_layout *layout = &walk->interpreter.layout;
	u64 address = walk->next_frame;

	if (!address)
		return TS_PYTHON_WHOLE;
	if (address == walk->landmark || address % 8)
		return TS_PYTHON_BROKEN;
	if (!(walk->steps & (walk->steps + 1)))
		walk->landmark = address;
	walk->steps++;
	if (ts_python_copy(walk, address, layout->frame_size))
		return TS_PYTHON_UNREADABLE;
	walk->next_frame = ts_python_word(walk, layout->frame_previous);
	walk->frame.key = walk->frame.instruction = 0;
	return layout->frame_owner ? ts_python_step_inlined(walk) : ts_python_step_object(walk);
}

/* Keys. */

TS_PYTHON_INLINE void ts_python_set_piece(struct ts_python_walk *walk, u32 piece, u64 address, u64 size, u64 limit)
{
	walk->pieces[piece].address = address;
	walk->pieces[piece].size = size > limit ? limit : size;
	walk->description.cut_pieces |= (size > limit) << piece;
}

/* Finds the characters of a name. Returns their width, or 0 if the object is no str. */
TS_PYTHON_INLINE u32 ts_python_find_text(struct ts_python_walk *walk, u32 piece, u64 limit)
{
	const struct ts_python_layout *layout = &walk->interpreter.layout;
	u64 data = walk->code.objects[piece];

	if (ts_python_copy(walk, data, layout->text_state + 4))
		return 0;
	u64 length = ts_python_word(walk, layout->object_length);
	u32 state = ts_python_int(walk, layout->text_state) >> layout->text_kind_shift % 32;
	u32 width = state & 7, is_compact = state & 8, is_ascii = state & 16;

	if (length > TS_PYTHON_LARGEST_OBJECT || width & (width - 1))
		return 0;
	data += is_compact && is_ascii ? layout->text_ascii_data : layout->text_compact_data;
	/* An instance of a subclass has a pointer there. */
	if (!is_compact) {
		if (ts_python_copy(walk, data, 8))
			return 0;
		data = walk->copy[0];
	}
	ts_python_set_piece(walk, piece, data, length * width, limit);
	return width;
}

TS_PYTHON_INLINE u64 ts_python_first_hash(const struct ts_python_description *description)
{
	u64 hash = ts_python_mix(0, (u64)description->first_line << 32 | description->name_size);
	u64 widths = description->name_width << 8 | description->file_width;

	hash = ts_python_mix(hash, (u64)description->file_size << 32 | description->table_size);
	return ts_python_mix(hash, (u64)description->cut_pieces << 32 | widths << 16 | description->version);
}

/* Fills in `pieces` and `description`, but for its key, from `code`. */
TS_PYTHON_FUNCTION int ts_python_begin_key(struct ts_python_walk *walk)
{
	if (!walk)
		return TS_PYTHON_BROKEN;
	const struct ts_python_layout *layout = &walk->interpreter.layout;
	struct ts_python_description *description = &walk->description;
	u64 table = walk->code.objects[TS_PYTHON_TABLE];

	description->cut_pieces = 0;
	description->name_width = ts_python_find_text(walk, TS_PYTHON_NAME, TS_PYTHON_NAME_BYTES);
	description->file_width = ts_python_find_text(walk, TS_PYTHON_FILE, TS_PYTHON_FILE_BYTES);
	if (!description->name_width || !description->file_width)
		return TS_PYTHON_BROKEN;
	if (ts_python_copy(walk, table + layout->object_length, 8))
		return TS_PYTHON_UNREADABLE;
	if (walk->copy[0] > TS_PYTHON_LARGEST_OBJECT)
		return TS_PYTHON_BROKEN;
	ts_python_set_piece(walk, TS_PYTHON_TABLE, table + layout->bytes_data, walk->copy[0], TS_PYTHON_TABLE_BYTES);
	description->version = layout->version;
	description->first_line = walk->code.first_line;
	description->name_size = walk->pieces[TS_PYTHON_NAME].size;
	description->file_size = walk->pieces[TS_PYTHON_FILE].size;
	description->table_size = walk->pieces[TS_PYTHON_TABLE].size;
	walk->hash = ts_python_first_hash(description);
	walk->hashed_pieces = walk->hashed_bytes = 0;
	return TS_PYTHON_MORE;
}

/* The most calls of ts_python_hash_chunk that a key takes. */
#define TS_PYTHON_MAX_CHUNKS (TS_PYTHON_DESCRIPTION_BYTES / TS_PYTHON_COPY_BYTES + TS_PYTHON_PIECES)

/*
 * Hashes some more of the pieces, in words, with each piece's last one filled up with zeros. Returns
 * TS_PYTHON_WHOLE when `frame` and `description` have their key.
 */
TS_PYTHON_FUNCTION int ts_python_hash_chunk(struct ts_python_walk *walk)
{
	if (!walk)
		return TS_PYTHON_BROKEN;
	const struct ts_python_span *piece = &walk->pieces[walk->hashed_pieces % (TS_PYTHON_PIECES + 1)];
	u64 size = piece->size - walk->hashed_bytes;

	if (size > TS_PYTHON_COPY_BYTES)
		size = TS_PYTHON_COPY_BYTES;
	walk->copy[size / 8 % (TS_PYTHON_COPY_BYTES / 8)] = 0;
	if (size && ts_python_copy(walk, piece->address + walk->hashed_bytes, size))
		return TS_PYTHON_UNREADABLE;
	u64 hash = walk->hash;

	for (u32 offset = 0; offset < TS_PYTHON_COPY_BYTES && offset < size; offset += 8)
		hash = ts_python_mix(hash, ts_python_word(walk, offset));
	walk->hash = hash;
	walk->hashed_bytes += size;
	if (walk->hashed_bytes < piece->size)
		return TS_PYTHON_MORE;
	walk->hashed_bytes = 0;
	if (++walk->hashed_pieces < TS_PYTHON_PIECES)
		return TS_PYTHON_MORE;
	walk->frame.key = walk->description.key = hash | 1;
	return TS_PYTHON_WHOLE;
}

#ifndef __bpf__

/* Finds the key of `code`. Returns TS_PYTHON_WHOLE if it has. */
static inline int ts_python_key(struct ts_python_walk *walk)
{
	int result = ts_python_begin_key(walk);

	while (result == TS_PYTHON_MORE)
		result = ts_python_hash_chunk(walk);
	return result;
}

static inline u64 ts_python_description_size(const struct ts_python_description *description)
{
	return sizeof(*description) + (u64)description->name_size + description->file_size + description->table_size;
}

/* Copies the description of the code whose key was found last. Returns nonzero on failure. */
static inline int ts_python_describe(struct ts_python_walk *walk, void *into)
{
	u8 *next = into;

	__builtin_memcpy(next, &walk->description, sizeof(walk->description));
	next += sizeof(walk->description);
	for (u32 piece = 0; piece < TS_PYTHON_PIECES; piece++) {
		const struct ts_python_span *span = &walk->pieces[piece];

		if (span->size && ts_python_read(walk, next, span->address, span->size))
			return -1;
		next += span->size;
	}
	return 0;
}

#endif
