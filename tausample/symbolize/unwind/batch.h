/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Walks many stack copies with no Python call, and names each chain of callers by a hash, as BPF
 * does. The perf backend's reader threads and the collector share one walker.
 */
#pragma once

#include "loops.h"

/* A sample's registers and stack. In a buffer of copies, the stack's bytes follow. */
struct ts_copy {
	struct ts_cursor cursor;
	u64 time;
	u32 pid, tid;
	u32 size;	/* of the stack */
	u32 asked_size; /* the kernel stops short of this at a page that is not present */
};

struct ts_walked {
	u64 leaf;
	u64 callers;	/* the chain's hash; 0 if there is none */
	u32 stack_need; /* the size that a copy must have for this walk; 0 if that is unknown */
	u16 end;	/* an enum ts_end */
	u16 may_run_python;
};

/* A chain that has not been seen before. In a buffer of chains, its frames follow. */
struct ts_chain {
	u64 hash;
	u32 owner;
	u32 depth;
};

/* A process's mappings. */
struct ts_space {
	const struct ts_region *regions;
	u32 region_count;
	u32 owner; /* the collector's number for the process; no two owners share a chain */
	struct ts_interpreter_code interpreter; /* zeros if it has none */
};

struct ts_batch_walker;

struct ts_batch_walker *ts_batch_walker_new(void);
void ts_batch_walker_free(struct ts_batch_walker *walker);

/* Gives a heuristic rule to one address of a table, or to the whole row that starts there. */
void ts_add_hint(struct ts_batch_walker *walker, u32 table_id, u32 address, u32 is_for_stretch,
		 const struct ts_rule *rule);

/*
 * A process's mappings are published as of some time, and hold until the reader notes a later change.
 * The regions are copied. The tables that they point to must last until they are withdrawn.
 */
void ts_publish(struct ts_batch_walker *walker, u32 pid, const struct ts_space *space, u64 as_of);
void ts_withdraw(struct ts_batch_walker *walker, u32 pid, u64 as_of);
/* A `pid` of 0 stands for all processes. */
void ts_note_change(struct ts_batch_walker *walker, u32 pid, u64 time);

/* Walks a copy with its process's published mappings. False if it needs the collector's help. */
bool ts_walk_published(struct ts_batch_walker *walker, const struct ts_copy *copy, const u8 *stack,
		       struct ts_walked *walked);

/*
 * Walks the copies at some offsets of a buffer, and returns how many it has done. It stops at one that
 * needs help. That one's end is TS_NEED_RULE, or TS_NEED_TABLE with the region's index as its leaf.
 */
u64 ts_walk_copies(struct ts_batch_walker *walker, const struct ts_space *space, const u8 *copies,
		   const u64 *offsets, u64 count, struct ts_walked *walked);

/* Returns the thread whose stack may be read to complete a copy; 0 if the sample is too old. */
s32 ts_live_thread(const struct ts_copy *copy);

/* Returns the log that walks with an interpreter write to. */
struct ts_loop_log *ts_loop_log_of(struct ts_batch_walker *walker);

/* Hands over the new chains. Release them with ts_release. */
void ts_take_chains(struct ts_batch_walker *walker, struct ts_buffer *chains);
void ts_release(void *data);
