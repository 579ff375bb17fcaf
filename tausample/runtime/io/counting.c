/* SPDX-License-Identifier: BSD-3-Clause */
/* Adds each transfer to its thread's rows. */
#include "io.h"

#include "../guest/guest.h"

/* 256 bytes in a tick. Only a write to /dev/null gets there, and the sums must fit. */
#define HIGHEST_RATE (1ULL << (TS_IO_RATE_SHIFT + 8))
#define MOST_DEFERRED 256

/* A transfer that has ended. */
struct result {
	struct transfer transfer;
	u64 bytes, ticks, context;
	bool counts; /* it did not end in a pause */
};

enum deferral { VACANT, IN_USE, WAITING };

/*
 * The calls of signal handlers that have interrupted the runtime, and so must not touch the thread's
 * rows. The thread adds them at its next chance.
 */
static struct deferred {
	u32 state, pid;
	const struct thread *thread;
	struct result result;
} deferred[MOST_DEFERRED];
static u32 deferred_count;

INLINE bool interrupts_runtime(u64 sp)
{
	return UNLIKELY(this_thread.busy) && (sp < this_thread.busy || is_interrupted(this_thread.busy, sp));
}

INLINE bool is_admitted(const struct thread *thread)
{
	return thread->admitted_in == LOAD(process.arena_epoch) + 1;
}

INLINE struct ts_io_entry *entry_of(const struct thread *thread, struct ts_io_counts *counts)
{
	return &counts->entries[thread->entry - process.arena->entries];
}

/* A thread can be stopped or preempted for long between the kernel's counting and ours. */
INLINE void mark_under_way(const struct transfer *transfer, u64 number)
{
	struct ts_io_counts *counts = io_counts();

	if (!(counts && transfer->is_in_proc && is_admitted(&this_thread)))
		return;
	for (enum ts_io_direction direction = TS_IO_READ; direction <= TS_IO_WRITE; direction++)
		if (transfer->files[direction])
			STORE(entry_of(&this_thread, counts)->under_way[direction], number);
}

bool prepare_counting(u64 sp)
{
	if (is_admitted(&this_thread))
		return io_counts();
	if (interrupts_runtime(sp))
		return true;
	if (LOAD(process.state) == FAILED)
		return false;
	/* Admitting a thread takes system calls, unless a sandbox is known of. */
	if (io_counts() && this_thread.refused_in != process.arena_epoch + 1)
		may_still_make_system_calls();
	struct thread *thread = enter_runtime(sp);

	if (thread)
		leave_runtime(thread);
	return io_counts();
}

void begin_transfer(struct transfer *transfer, int source, int sink, bool is_in_proc, u64 sp)
{
	*transfer = (struct transfer){.is_in_proc = is_in_proc};
	if (!prepare_counting(sp))
		return;
	transfer->files[TS_IO_READ] = name_of_descriptor(source);
	transfer->files[TS_IO_WRITE] = name_of_descriptor(sink);
	if (LOAD(process.arena_epoch))
		transfer->start = read_clock().measured;
	mark_under_way(transfer, transfer->start | 1);
}

/* Returns a file's row. A new one is made only if `may_add`, and if there is room. */
INLINE struct ts_total *file_row(struct thread *thread, u64 context, struct name *file, u32 bits, bool may_add)
{
	u64 subject = (u64)file | bits, key = key_of(TS_IO, context, subject);
	struct ts_total *row = *place_of(thread, key);

	return row || !may_add ? row : add_row(thread, TS_IO, key, context, subject, file, 0);
}

static u64 rate_of(u64 bytes, u64 ticks)
{
	u64 rate = bytes >> (63 - TS_IO_RATE_SHIFT) ? HIGHEST_RATE : ((bytes << TS_IO_RATE_SHIFT) + ticks / 2) / ticks;

	return rate < HIGHEST_RATE ? rate : HIGHEST_RATE;
}

/* Returns false if there is no row for the bytes. */
static bool add_to_rows(struct thread *thread, const struct result *result, enum ts_io_direction direction)
{
	struct name *file = result->transfer.files[direction];
	/* Half of the arena's pages are kept for timers, and for sums by timer alone. */
	bool has_room = !LOAD(process.arena->owners[TS_PAGES / 2]);
	struct ts_total *row = file_row(thread, result->context, file, TS_IO_BYTES | direction, has_room);

	if (UNLIKELY(!row) && (file = other_files()))
		row = file_row(thread, result->context, file, TS_IO_BYTES | direction, true);
	if (UNLIKELY(!row))
		return false;
	add_whole_number(row, (s64)result->bytes);
	if (!result->ticks)
		return true;
	if ((row = file_row(thread, result->context, file, TS_IO_TICKS | direction, true)))
		add_whole_number(row, (s64)result->ticks);
	if ((row = file_row(thread, result->context, file, TS_IO_RATE | direction, true)))
		add_whole_number(row, (s64)rate_of(result->bytes, result->ticks));
	return true;
}

static void count(struct thread *thread, struct ts_io_counts *counts, const struct result *result)
{
	struct ts_io_entry *entry = entry_of(thread, counts);

	for (enum ts_io_direction direction = TS_IO_READ; direction <= TS_IO_WRITE; direction++) {
		if (!result->transfer.files[direction])
			continue;
		if (result->counts && !add_to_rows(thread, result, direction))
			ADD(counts->calls_lost, 1);
		else if (result->transfer.is_in_proc)
			STORE(entry->bytes[direction], entry->bytes[direction] + result->bytes);
	}
}

static void count_loss(void)
{
	if (io_counts())
		ADD(io_counts()->calls_lost, 1);
}

static RARE void defer(struct result *result)
{
	const struct thread *thread = &this_thread;

	if (is_admitted(thread))
		result->context = thread->top->frame.context;
	for (struct deferred *each = deferred; each < deferred + MOST_DEFERRED; each++) {
		if (LOAD(each->state) == VACANT && CLAIM(each->state, VACANT, IN_USE)) {
			each->pid = process.pid, each->thread = thread, each->result = *result;
			ADD(deferred_count, 1);
			STORE(each->state, WAITING);
			return;
		}
	}
	count_loss();
}

/* Those that a forked child finds from its parent are the parent's to count. */
static RARE void take_deferred(struct thread *thread, struct ts_io_counts *counts, bool of_all_threads)
{
	for (struct deferred *each = deferred; each < deferred + MOST_DEFERRED; each++) {
		if (LOAD(each->state) != WAITING)
			continue;
		bool is_inherited = each->pid && each->pid != process.pid;

		if (!(is_inherited || of_all_threads || each->thread == thread) || !CLAIM(each->state, WAITING, IN_USE))
			continue;
		if (!is_inherited)
			count(thread, counts, &each->result);
		ADD(deferred_count, -1);
		STORE(each->state, VACANT);
	}
}

INLINE void count_or_defer(const struct transfer *transfer, long bytes, struct caller caller)
{
	struct moment now = read_clock();
	struct result result = {.transfer = *transfer, .bytes = (u64)bytes, .counts = now.counts};

	if (transfer->start && now.measured > transfer->start)
		result.ticks = now.measured - transfer->start;
	if (interrupts_runtime(caller.sp))
		return defer(&result);
	struct thread *thread = enter_runtime(caller.sp);
	struct ts_io_counts *counts = io_counts();

	if (!thread) {
		/* What a child of vfork moves is in /proc, if its parent's thread has no rows to lend it. */
		if (!is_child_of_vfork())
			count_loss();
		return;
	}
	if (counts) {
		result.context = present_context(thread, caller);
		count(thread, counts, &result);
		if (UNLIKELY(LOAD(deferred_count)))
			take_deferred(thread, counts, false);
	}
	leave_runtime(thread);
}

void end_transfer(const struct transfer *transfer, long bytes, struct caller caller)
{
	if (bytes > 0 && (transfer->files[TS_IO_READ] || transfer->files[TS_IO_WRITE]))
		count_or_defer(transfer, bytes, caller);
	mark_under_way(transfer, 0);
}

void count_deferred(u64 sp)
{
	struct thread *thread = LOAD(deferred_count) && io_counts() && !interrupts_runtime(sp) ? enter_runtime(sp) : NULL;

	if (!thread)
		return;
	take_deferred(thread, io_counts(), true);
	leave_runtime(thread);
}
