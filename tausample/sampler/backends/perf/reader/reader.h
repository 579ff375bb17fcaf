/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The perf backend's reader, as Python calls it. Its threads empty the kernel's rings, walk the
 * samples' stacks where they lie, and keep the results until the collector takes them.
 */
#pragma once

#include "../../../../symbolize/unwind/batch.h"
#include "../python_reader/python_reader.h"

#define TS_MOST_ROLES 32
#define TS_ATTRIBUTE_BYTES 128

enum ts_ring_kind { TS_SAMPLE_RING, TS_TASK_RING, TS_SWITCH_RING, TS_RING_KINDS };

/* What became of a sample that has no enum ts_end yet. */
enum ts_unwalked {
	TS_UNUSABLE = 251, /* it has no registers of a 64-bit program */
	TS_SKIPPED = 252,  /* too many copies were waiting for the collector */
	TS_COPIED = 254,   /* its leaf is the offset of its copy */
};

/* One kind of event, of which each CPU or thread has its own. */
struct ts_role {
	u8 attributes[TS_ATTRIBUTE_BYTES]; /* a struct perf_event_attr */
	u32 ring_kind;
	u16 is_on_clock; /* its samples stand for CPU time */
	u16 can_grow;	 /* an event with a larger stack copy could take over */
};

struct ts_perf_sample {
	u64 time;
	u64 leaf, callers;
	u64 amount; /* the period or the size of the page, whichever the event reports */
	u32 tid, cpu;
	u32 stack_need;
	u16 role;
	u16 end;
};

/* The result of giving a thread events and rings of its own. */
struct ts_followed {
	u64 time;
	u32 pid, tid;
	s32 error;	 /* an errno; with one, nothing is left open */
	u32 lacks_memory; /* the error is from the limit on locked memory */
	s32 fds[TS_MOST_ROLES]; /* by role; -1 for a role that threads do not get */
};

/* A ring that has been so full that records may have been dropped. */
struct ts_overflow {
	s32 fd;
	u32 ring_kind;
	u64 lost; /* by the kernel's LOST records */
};

/* All that has been read since the last time. The taker releases the buffers. */
struct ts_taken {
	u64 time; /* no record is later */
	u64 throttles;
	struct ts_buffer samples;   /* of struct ts_perf_sample */
	struct ts_buffer copies;    /* of struct ts_copy, each with its stack */
	struct ts_buffer tasks;	    /* the kernel's records of forks, exits, execs and mappings */
	struct ts_buffer switches;  /* the kernel's records */
	struct ts_buffer followed;  /* of struct ts_followed */
	struct ts_buffer overflows; /* of struct ts_overflow */
};

/* How a thread gets events of its own. */
struct ts_following {
	u64 ring_sizes[TS_RING_KINDS];
	u32 roles;	/* a bit for each */
	s32 highest_fd; /* the descriptors above this are left to the collector */
};

struct ts_reader;

/* Each thread of the reader has a shard of the rings. Returns null, and sets errno, on failure. */
struct ts_reader *ts_reader_new(u32 shard_count, int wake_fd);
void ts_reader_run(struct ts_reader *reader, u32 shard);
void ts_reader_stop(struct ts_reader *reader);
void ts_reader_free(struct ts_reader *reader);

/* Without a walker, every sample is copied. */
void ts_use_walker(struct ts_reader *reader, struct ts_batch_walker *walker);

/* Has the reader of Python frames told which threads are running. It must outlast this one. */
void ts_use_python_reader(struct ts_reader *reader, struct ts_python_reader *python);

/* Defines a role, before any event has it. */
void ts_set_role(struct ts_reader *reader, u32 index, const struct ts_role *role);

/* These return an errno. The descriptors stay the caller's. */
int ts_map_ring(struct ts_reader *reader, int fd, u32 kind, u64 size);
int ts_name_event(struct ts_reader *reader, int fd, u32 role);
/* Forgets an event, and unmaps its ring if it has one. */
void ts_forget_event(struct ts_reader *reader, int fd);

/* The threads and processes that a followed thread starts are followed too. */
void ts_set_following(struct ts_reader *reader, const struct ts_following *following);
/* Does nothing if the thread is followed already. The result comes with the next ts_take. */
void ts_follow(struct ts_reader *reader, u32 pid, u32 tid);

/* Forgets that a live thread is followed, when its events have been closed. */
void ts_unfollow(struct ts_reader *reader, u32 tid);

void ts_take(struct ts_reader *reader, struct ts_taken *taken);
