/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes single events for --trace. With no room an event is counted, and the program goes on. */
#include "runtime.h"

#include "../abi/trace.h"
#include "trace.h"

/*
 * Closes the thread's block and claims another. It takes the lowest free block, so that no more
 * memory is touched than the collector's delay needs.
 */
static __attribute__((noinline)) struct ts_trace_block *next_block(struct thread *thread, struct ts_trace *trace)
{
	struct ts_trace_block *full = thread->block;
	u64 freed = LOAD(trace->freed);
	u32 first = full && freed == thread->blocks_freed ? (u32)(full - trace->blocks) : 0;
	u32 owner = (u32)(thread->entry - process.arena->entries + 1);

	thread->block = NULL, thread->blocks_freed = freed;
	if (full)
		STORE(full->is_closed, 1);
	for (u32 step = 0; step < TS_TRACE_BLOCKS && LOAD(trace->claimed) - freed < TS_TRACE_BLOCKS; step++) {
		u32 index = (first + step) % TS_TRACE_BLOCKS;

		if (!LOAD(trace->owners[index]) && CLAIM(trace->owners[index], 0, owner)) {
			trace->blocks[index].serial = ADD(trace->claimed, 1);
			return thread->block = &trace->blocks[index];
		}
	}
	return NULL;
}

INLINE bool write_cells(struct thread *thread, u32 kind, u64 ticks, u64 subject, const struct ts_cell *more)
{
	struct ts_trace *trace = process.trace;
	struct ts_trace_block *block = thread->block;
	u32 count = more ? 2 : 1;

	if (UNLIKELY(trace->is_stopped))
		return false;
	if (UNLIKELY((s64)(trace->claimed - trace->freed + trace->withheld) > TS_TRACE_BLOCKS / 8 * ts_trace_eighths(kind)) ||
	    (UNLIKELY(!block || block->length > TS_CELLS_IN_BLOCK - count) && !(block = next_block(thread, trace)))) {
		ADD(trace->lost, 1);
		if (kind == TS_TRACE_SEND || kind == TS_TRACE_RECEIVE)
			ADD(trace->messages_lost, 1);
		return false;
	}
	u32 length = block->length;

	block->cells[length] = (struct ts_cell){ticks << TS_TRACE_KIND_BITS | kind, subject};
	if (more)
		block->cells[length + 1] = *more;
	STORE(block->length, length + count);
	return true;
}

bool trace_event(struct thread *thread, u32 kind, u64 ticks, u64 subject, u64 value, u32 detail)
{
	struct ts_cell more = {(u64)detail << TS_TRACE_KIND_BITS | TS_TRACE_MORE, value};

	return write_cells(thread, kind, ticks, subject, &more);
}

void trace_entry(struct thread *thread, struct ts_total *row, u64 ticks, bool is_measured)
{
	row->traced = is_measured ? write_cells(thread, TS_TRACE_ENTER, ticks, row->frame.context, NULL) : TS_BEGUN_IN_PAUSE;
}

/* A call that outlasts the pause that it began in is shown from when measuring last resumed. */
static RARE void enter_late(struct thread *thread, struct ts_total *row, u64 ticks)
{
	u64 toggles = LOAD(process.arena->counts.toggles), begin = process.settings.begin;
	u64 resumed = toggles ? process.arena->toggles[(toggles - 1) % TS_TOGGLES].time : 0;

	resumed = resumed > begin ? resumed : begin;
	row->traced = is_measuring() && resumed <= ticks &&
		      write_cells(thread, TS_TRACE_ENTER, resumed, row->frame.context, NULL);
}

void trace_exit(struct thread *thread, struct ts_total *row, u64 ticks)
{
	if (UNLIKELY(row->traced == TS_BEGUN_IN_PAUSE))
		enter_late(thread, row, ticks);
	if (row->traced)
		write_cells(thread, TS_TRACE_LEAVE, ticks, row->frame.context, NULL);
	row->traced = TS_UNTRACED;
}

void trace_exit_of(struct thread *thread, u32 entry, struct ts_total *row, u64 ticks)
{
	if (row->traced == TS_TRACED)
		trace_event(thread, TS_TRACE_LEAVE_OTHER, ticks, row->frame.context, entry, 0);
	row->traced = TS_UNTRACED;
}
