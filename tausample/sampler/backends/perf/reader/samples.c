/* SPDX-License-Identifier: BSD-3-Clause */
/* Turns a sample in a ring into a row. Its stack is walked in place, or else copied for the collector. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/ioctl.h>

#include "internal.h"
#include "x86_64.h"

#define IOCTL_EVENT_ID 0x80082407
#define SAMPLE_TYPE_OFFSET 24
#define HAS_PERIOD (1 << 8)
#define HAS_PAGE_SIZE (1 << 22)
#define REGISTERS_OF_64_BITS 2
/* A sample's words: the header, the event's id, pid and tid, time, CPU, and then what varies. */
enum { ID_WORD = 1, THREAD_WORD, TIME_WORD, CPU_WORD, FIXED_WORDS };

/*
 * Once this much waits for the collector, only every second sample is copied. Each further step
 * halves the rate again, and so lasts twice as long.
 */
#define THINNING_BEGINS (32 << 20)
#define THINNING_STEP (2 << 20)
#define MOST_THINNING_STEPS 10
/* This much of copies wakes the collector at once. */
#define URGENT_COPY_BYTES (4 << 20)

void ts_set_role(struct ts_reader *reader, u32 index, const struct ts_role *role)
{
	reader->roles[index] = *role;
}

int ts_name_event(struct ts_reader *reader, int fd, u32 role)
{
	u64 id;

	if (ioctl(fd, IOCTL_EVENT_ID, &id))
		return errno;
	pthread_mutex_lock(&reader->output_lock);
	bool is_stored = ts_map_put(&reader->event_roles, id, &reader->roles[role]);

	pthread_mutex_unlock(&reader->output_lock);
	return is_stored ? 0 : ENOMEM;
}

void forget_role(struct ts_reader *reader, int fd)
{
	u64 id;

	if (ioctl(fd, IOCTL_EVENT_ID, &id))
		return;
	pthread_mutex_lock(&reader->output_lock);
	ts_map_remove(&reader->event_roles, id);
	pthread_mutex_unlock(&reader->output_lock);
}

u64 sample_time(const struct ring *ring, u64 position)
{
	return word_at(ring, position + 8 * TIME_WORD);
}

/*
 * Parses what follows a sample's fixed words. Returns the position of its stack, or 0 if it has no
 * usable registers.
 */
static u64 parse(const struct ring *ring, u64 position, u64 end, const struct ts_role *role,
		 struct ts_perf_sample *sample, struct ts_copy *copy)
{
	u64 sample_type, registers[SAMPLED_REGISTERS];

	memcpy(&sample_type, role->attributes + SAMPLE_TYPE_OFFSET, 8);
	if (sample_type & HAS_PAGE_SIZE)
		sample->amount = word_at(ring, end -= 8);
	if (sample_type & HAS_PERIOD) {
		sample->amount = word_at(ring, position);
		position += 8;
	}
	if (word_at(ring, position) != REGISTERS_OF_64_BITS)
		return 0;
	for (u32 i = 0; i < SAMPLED_REGISTERS; i++)
		registers[i] = word_at(ring, position += 8);
	fill_cursor(&copy->cursor, registers);
	/* The stack has its room before it, and how much of that is filled after it. */
	u64 room = word_at(ring, position + 8), stack = position + 16;

	if (stack > end || room > end - stack)
		return 0;
	u64 filled = room ? word_at(ring, stack + room) : 0;

	copy->asked_size = (u32)room;
	copy->size = (u32)(filled < room ? filled : room) & ~7u;
	return stack;
}

/* Keeps a copy for the collector, unless the rate is being lowered. It needs output_lock. */
static void keep_copy(struct ts_reader *reader, struct shard *shard, struct ring *ring,
		      const struct ts_copy *copy, const u8 *stack, struct ts_perf_sample *sample)
{
	struct ts_buffer *copies = &reader->output.copies;
	u64 steps = copies->size < THINNING_BEGINS ? 0 : 1 + (copies->size - THINNING_BEGINS) / THINNING_STEP;
	u8 *place;

	sample->end = TS_SKIPPED;
	sample->leaf = copies->size;
	if (steps > MOST_THINNING_STEPS || ++ring->skipped < 1ULL << steps ||
	    !(place = ts_extend(copies, sizeof(*copy) + copy->size)))
		return;
	memcpy(place, copy, sizeof(*copy));
	memcpy(place + sizeof(*copy), stack, copy->size);
	sample->end = TS_COPIED;
	ring->skipped = 0;
	shard->has_copied = true;
	shard->is_urgent |= copies->size > URGENT_COPY_BYTES;
}

void read_sample(struct ts_reader *reader, struct shard *shard, struct ring *ring, u64 position, u64 size)
{
	u64 ids = word_at(ring, position + 8 * THREAD_WORD);
	struct ts_copy copy = {.time = sample_time(ring, position), .pid = (u32)ids, .tid = (u32)(ids >> 32)};
	struct ts_perf_sample sample = {.time = copy.time, .tid = copy.tid, .end = TS_UNUSABLE,
					.cpu = (u32)word_at(ring, position + 8 * CPU_WORD)};

	pthread_mutex_lock(&reader->output_lock);
	const struct ts_role *role = ts_map_get(&reader->event_roles, word_at(ring, position + 8 * ID_WORD));

	pthread_mutex_unlock(&reader->output_lock);
	if (!role) /* the event belongs to an adoption that has failed */
		return;
	sample.role = (u16)(role - reader->roles);

	u64 stack_at = parse(ring, position + 8 * FIXED_WORDS, position + size, role, &sample, &copy);
	const u8 *stack = stack_at ? bytes_at(ring, stack_at, copy.size, shard->scratch) : NULL;
	struct ts_batch_walker *walker = __atomic_load_n(&reader->walker, __ATOMIC_ACQUIRE);
	struct ts_walked walked;
	bool is_walked = stack && walker && ts_walk_published(walker, &copy, stack, &walked);

	if (is_walked) {
		sample.leaf = walked.leaf;
		sample.callers = walked.callers;
		sample.stack_need = walked.stack_need;
		sample.end = (u16)walked.end;
		shard->is_urgent |= role->can_grow && walked.stack_need > copy.asked_size;
	} else if (stack && walker && role->can_grow && copy.size == copy.asked_size) {
		/* It may be cut, and so may all that follow while the collector reads a table for it. */
		sample.stack_need = copy.asked_size;
		shard->is_urgent = true;
	}
	struct ts_python_reader *python = __atomic_load_n(&reader->python, __ATOMIC_ACQUIRE);

	if (python && role->is_on_clock)
		ts_python_note_sample(python);
	if (python && stack && (!is_walked || walked.may_run_python))
		ts_python_note_running(python, copy.pid, copy.tid);
	pthread_mutex_lock(&reader->output_lock);
	if (stack && !is_walked)
		keep_copy(reader, shard, ring, &copy, stack, &sample);
	ts_append(&reader->output.samples, &sample, sizeof(sample));
	pthread_mutex_unlock(&reader->output_lock);
}
