/* SPDX-License-Identifier: BSD-3-Clause */
/* What the reader's files share. The kernel's formats are those of perf_event_open(2). */
#pragma once

#include <pthread.h>

#include "reader.h"
#include "threads.h"

#define LONGEST_RECORD 65536

enum record_type {
	RECORD_LOST = 2,
	RECORD_COMM = 3,
	RECORD_EXIT = 4,
	RECORD_THROTTLE = 5,
	RECORD_FORK = 7,
	RECORD_SAMPLE = 9,
	RECORD_MMAP2 = 10,
	RECORD_SWITCH = 14,
};

struct record_header {
	u32 type;
	u16 misc, size;
};

struct ring {
	u8 *pages; /* the control page, and then the data */
	u8 *data;
	u64 size;
	u64 head;    /* how far the pass under way reads */
	u64 skipped; /* samples, since one was last copied */
	int fd;
	u32 kind, shard;
	bool is_of_thread;
};

/* The part of the rings that one thread reads. */
struct shard {
	pthread_mutex_t lock; /* held for a whole pass */
	int epoll_fd;
	struct ts_buffer due; /* pointers to the rings that the pass reads */
	bool is_urgent, has_copied;
	u8 scratch[LONGEST_RECORD]; /* for a record that wraps around its ring's end */
};

/* Locks are taken in this order: the shards', ring_lock, output_lock. */
struct ts_reader {
	struct shard *shards;
	u32 shard_count, next_shard;
	struct ts_role roles[TS_MOST_ROLES];
	int wake_fd, stop_fd;
	bool is_stopping;
	u64 throttles;
	struct ts_batch_walker *walker;
	struct ts_python_reader *python; /* null until a process runs Python */

	pthread_mutex_t ring_lock; /* for these, and for reading the task rings */
	struct ts_buffer rings;	   /* of pointers */
	struct ts_following following;
	struct ts_map followed_at; /* from a tid to a time */

	pthread_mutex_t output_lock; /* for these */
	struct ts_map event_roles;   /* from the kernel's id of an event to its role */
	struct ts_taken output;
};

/* Records start at multiples of 8, so no aligned word wraps around a ring's end. */
static inline u64 word_at(const struct ring *ring, u64 position)
{
	u64 word;

	memcpy(&word, ring->data + (position & (ring->size - 1)), 8);
	return word;
}

/* Returns bytes of a ring in one piece: where they lie, or in `scratch` if they wrap around. */
static inline const u8 *bytes_at(const struct ring *ring, u64 position, u64 size, u8 *scratch)
{
	u64 start = position & (ring->size - 1), first = ring->size - start;

	if (size <= first)
		return ring->data + start;
	memcpy(scratch, ring->data + start, first);
	memcpy(scratch + first, ring->data, size - first);
	return scratch;
}

/* These need ring_lock. */
int add_ring(struct ts_reader *reader, int fd, u32 kind, u64 size, bool is_of_thread);
void remove_newest_rings(struct ts_reader *reader, u32 count);
void follow_new_thread(struct ts_reader *reader, u32 pid, u32 tid, u64 born);

void forget_role(struct ts_reader *reader, int fd);
u64 sample_time(const struct ring *ring, u64 position);
void read_sample(struct ts_reader *reader, struct shard *shard, struct ring *ring, u64 position, u64 size);
