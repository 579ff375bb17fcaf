/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A process's code objects, and when each was at its address. Python reuses a freed object's address
 * at once, and often those of its names too, so before 3.12 only the contents tell two apart.
 */
#define _GNU_SOURCE
#include <errno.h>

#include "internal.h"

#define MOST_CODES (1 << 14)
/* Where others have been, they are read at every sighting, until they have stayed for this many. */
#define DESCRIPTIONS_TO_SETTLE 16
/* Otherwise they are read again when the object has become older by this fraction. */
#define AGE_FRACTION 8
#define LONGEST_UNDESCRIBED (250 * MILLISECOND)
/* A process is calm if no code object has replaced another for this long. */
#define CALM_TIME (100 * MILLISECOND)
/* In a calm process, an object is taken to be there this long before and after it was seen. */
#define MARGIN (10 * MILLISECOND)
#define FIRST_READINGS (20 * MILLISECOND)

void release_code(void *value)
{
	struct code *code = value;

	if (!--code->references)
		free(code);
}

static bool is_calm(const struct process *process, u64 time)
{
	return process->replaced_at + CALM_TIME < time;
}

static struct ts_python_walk walk_with(const struct thread *thread, struct memory *memory)
{
	*memory = (struct memory){.tid = (s32)thread->tid, .fd = thread->process->memory_fd};
	return (struct ts_python_walk){.interpreter = thread->process->interpreter, .context = (u64)memory};
}

/* Reads a code object's contents into the reader's buffer. Returns their key, or 0. */
static u64 describe(struct ts_python_reader *reader, const struct thread *thread, const struct ts_python_code *header)
{
	struct memory memory;
	struct ts_python_walk walk = walk_with(thread, &memory);

	walk.code = *header;
	reader->description.size = 0;
	if (ts_python_begin_key(&walk) != TS_PYTHON_MORE)
		return 0;
	struct ts_python_description *description =
		ts_extend(&reader->description, ts_python_description_size(&walk.description));

	if (!description || ts_python_describe(&walk, description))
		return 0;
	return description->key = ts_python_key_of(description);
}

/* Takes in that the buffer has a code object's contents, and gives them out once they are confirmed. */
static void count_description(struct ts_python_reader *reader, struct code *code, u64 now)
{
	code->described_at = code->last_seen = now;
	code->epoch = reader->epoch;
	if (++code->descriptions >= DESCRIPTIONS_TO_CONFIRM && !ts_map_get(&reader->sent, code->key) &&
	    ts_append(&reader->news.descriptions, reader->description.data, reader->description.size))
		ts_map_put(&reader->sent, code->key, reader);
}

static bool needs_describing(const struct ts_python_reader *reader, const struct code *code, u64 now)
{
	u64 grace = (code->described_at - code->first_seen) / AGE_FRACTION;

	if (code->descriptions < DESCRIPTIONS_TO_CONFIRM || code->epoch != reader->epoch)
		return true;
	if (code->is_unique)
		return false;
	if (code->predecessors && code->descriptions < DESCRIPTIONS_TO_SETTLE)
		return true;
	return now > code->described_at + (grace < LONGEST_UNDESCRIBED ? grace : LONGEST_UNDESCRIBED);
}

/* Returns whether a header that has just been read is still that of `code`. If not, that is gone. */
static bool is_still_there(struct ts_python_reader *reader, struct thread *thread, struct code *code,
			   const struct ts_python_code *header, u64 now)
{
	if (code->is_gone || header->identity != code->identity) {
		code->is_gone = true;
	} else if (!needs_describing(reader, code, now)) {
		code->last_seen = now;
	} else if (describe(reader, thread, header) == code->key) {
		count_description(reader, code, now);
	} else {
		code->is_gone = true;
		if (!code->is_unique) /* the sightings since then may have been of its successor */
			code->last_seen = code->described_at;
	}
	return !code->is_gone;
}

/* Returns the code object with a header, or null. The pointer lasts until the next call. */
struct code *code_for(struct ts_python_reader *reader, struct thread *thread, const struct ts_python_code *header,
		      u64 now)
{
	struct process *process = thread->process;
	struct code *old = ts_map_get(&process->codes, header->address), *code;

	if (old && is_still_there(reader, thread, old, header, now))
		return old;
	u64 key = describe(reader, thread, header);

	if (old)
		process->replaced_at = now;
	if (!process->first_read_at)
		process->first_read_at = now;
	if (!key || !(code = malloc(sizeof(*code))))
		return NULL;
	*code = (struct code){.address = header->address, .identity = header->identity, .key = key,
			      .bytecode = header->bytecode, .size = header->size, .references = 1, .first_seen = now,
			      .predecessors = old ? old->predecessors + 1 : 0, .is_unique = header->version};
	count_description(reader, code, now);
	if (old)
		release_code(ts_map_remove(&process->codes, header->address));
	if (process->codes.count >= MOST_CODES)
		ts_map_clear(&process->codes, release_code);
	if (ts_map_put(&process->codes, code->address, code))
		return code;
	free(code);
	return NULL;
}

/* Reads a code object again. Returns false if its thread has ended, and so nothing can be learnt. */
static bool look_again(struct ts_python_reader *reader, struct thread *thread, struct code *code)
{
	struct memory memory;
	struct ts_python_walk walk = walk_with(thread, &memory);
	u64 now = monotonic_time();

	if (ts_python_read_code(&walk, code->address) == TS_PYTHON_CODE)
		is_still_there(reader, thread, code, &walk.code, now);
	else if (memory.error != ESRCH)
		code->is_gone = true;
	return memory.error != ESRCH;
}

/* Returns whether a code object was at its address at some time, and its description has been given out. */
bool was_there(struct ts_python_reader *reader, struct thread *thread, struct code *code, u64 time)
{
	bool has_ended = false;

	if (!code->is_gone && (time > code->last_seen || needs_describing(reader, code, time)))
		has_ended = !look_again(reader, thread, code);
	if (code->descriptions < DESCRIPTIONS_TO_CONFIRM)
		return false;
	/* One that has lasted long is likely to have been there for as long before, and to the end. */
	u64 life = code->last_seen - code->first_seen, margin = is_calm(thread->process, time) ? MARGIN : 0;
	u64 before = code->predecessors || life < MARGIN ? margin : life;

	/* Nothing could be seen between two readings, which are far apart on a full node, or before the first. */
	if (margin && !code->predecessors && before < 2 * reader->interval)
		before = 2 * reader->interval;
	if (margin && code->first_seen < thread->process->first_read_at + FIRST_READINGS)
		before = code->first_seen;
	u64 after = has_ended && margin ? margin + life : margin;

	return time + before >= code->first_seen && time <= code->last_seen + after;
}
