/* SPDX-License-Identifier: BSD-3-Clause */
/* One reading of a running thread: finds its state, walks its frames, and checks what is new in them. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>

#include "internal.h"

/* A walk that does not hold together is tried again at once, so short calls lose no readings. */
#define MOST_TRIES 4
/* A call has lasted if this many further walks find it too. */
#define CONFIRMING_WALKS 3
/* For this long after a sample of a thread has lacked frames, the thread is read in bursts. */
#define TIME_OF_BURSTS (500 * MILLISECOND)
#define READINGS_IN_A_BURST 8
#define READINGS_OF_A_STILL_THREAD 2
/* More than this many states and interpreters are taken for a cycle. */
#define MOST_THREADS 65536
#define SHORTEST_SEARCH_PAUSE MILLISECOND
#define LONGEST_SEARCH_PAUSE (100 * MILLISECOND)

struct walker {
	struct ts_python_reader *reader;
	struct thread *thread;
	struct memory memory;
	struct ts_python_walk walk;
	u64 time;
};

/* Returns a thread's id in its own PID namespace, which is the last of its NSpid. */
static u32 own_tid_of(u32 tid)
{
	char text[256];

	snprintf(text, sizeof(text), "/proc/%u/status", tid);
	FILE *status = fopen(text, "re");

	while (status && fgets(text, sizeof(text), status)) {
		if (strncmp(text, "NSpid:\t", 7))
			continue;
		tid = 0;
		for (const char *digit = strrchr(text, '\t') + 1; *digit >= '0' && *digit <= '9'; digit++)
			tid = 10 * tid + (u32)(*digit - '0');
	}
	if (status)
		fclose(status);
	return tid;
}

/* Finds the thread's first state that has frames. A thread that has none is searched for ever less often. */
static void find_state(struct walker *walker)
{
	struct thread *thread = walker->thread;
	struct ts_python_walk *walk = &walker->walk;

	if (walker->time < thread->searched_at + thread->search_pause)
		return;
	if (!thread->own_tid)
		thread->own_tid = thread->process->is_nested ? own_tid_of(thread->tid) : thread->tid;
	int result = ts_python_first_thread(walk);

	for (u32 count = 0; result == TS_PYTHON_MORE && count < MOST_THREADS && !thread->state; count++) {
		result = ts_python_next_thread(walk);
		if (result == TS_PYTHON_MORE && walk->thread.state && ts_python_own_tid(walk) == thread->own_tid &&
		    ts_python_begin(walk, walk->thread.state, 0) == TS_PYTHON_MORE) {
			thread->state = walk->thread.state;
			thread->pthread = walk->thread.pthread;
		}
	}
	thread->searched_at = walker->time;
	if (thread->state)
		thread->search_pause = 0;
	else if (thread->search_pause < LONGEST_SEARCH_PAUSE)
		thread->search_pause += thread->search_pause / 4 + SHORTEST_SEARCH_PAUSE;
}

static void release(struct walked *walked)
{
	while (walked->depth)
		release_code(walked->frames[--walked->depth].code);
}

static int add_walked_frame(struct walker *walker, struct walked *walked, u64 address)
{
	const struct ts_python_walk *walk = &walker->walk;
	struct code *code = code_for(walker->reader, walker->thread, &walk->code, walker->time);

	if (!code)
		return TS_PYTHON_BROKEN;
	code->references++;
	walked->has_new_code |= code->predecessors && code->descriptions == 1;
	walked->frames[walked->depth++] = (struct frame){
		.address = address, .bytecode = walk->code.bytecode, .code = code,
		.instruction = walk->frame.instruction, .is_entry = walk->frame.flags & TS_PYTHON_ENTRY};
	return TS_PYTHON_MORE;
}

/* Copies the thread's memory and walks it. Returns TS_PYTHON_WHOLE or TS_PYTHON_CUT if that went well. */
static int walk_once(struct walker *walker, struct walked *walked)
{
	struct ts_python_walk *walk = &walker->walk;

	release(walked);
	walked->has_new_code = false;
	copy_spans(&walker->memory);
	int result = ts_python_begin(walk, walker->thread->state, walker->thread->pthread);

	if (result == TS_PYTHON_BROKEN || result == TS_PYTHON_WHOLE)
		walker->thread->state = 0; /* it may have another by now */
	for (u32 steps = 0; result == TS_PYTHON_MORE; steps++) {
		u64 address = walk->next_frame;

		if (walked->depth == TS_PYTHON_MAX_FRAMES || steps == 2 * TS_PYTHON_MAX_FRAMES)
			return TS_PYTHON_CUT;
		result = ts_python_step(walk);
		if (result == TS_PYTHON_CODE) {
			result = add_walked_frame(walker, walked, address);
		} else if (result == TS_PYTHON_BOUNDARY) {
			if (walked->depth)
				walked->frames[walked->depth - 1].is_entry = true;
			result = TS_PYTHON_MORE;
		}
	}
	/* A generator that has yielded has no caller any more. */
	if (result == TS_PYTHON_WHOLE && walked->depth && !walked->frames[walked->depth - 1].is_entry)
		return TS_PYTHON_BROKEN;
	return result;
}

/* Walks until the frames hold together. Returns false if they never did. */
static bool walk_soundly(struct walker *walker, struct walked *walked)
{
	for (u32 tries = 1; walker->thread->state && tries <= MOST_TRIES; tries++) {
		int result = walk_once(walker, walked);

		walked->is_whole = result == TS_PYTHON_WHOLE;
		if (!walked->is_whole && result != TS_PYTHON_CUT)
			continue;
		/* New code may have been described after the frame's own was freed. The next walk tells. */
		bool is_suspect = walked->has_new_code || (!walked->is_whole && walked->depth < TS_PYTHON_MAX_FRAMES);

		if (!is_suspect || tries == MOST_TRIES)
			return true;
	}
	return false;
}

/* Returns how many frames, from the outermost, make the same calls in two walks. */
static u32 common_depth(const struct walked *first, const struct walked *second)
{
	u32 depth = 0;

	while (depth < first->depth && depth < second->depth) {
		const struct frame *one = &first->frames[first->depth - 1 - depth];
		const struct frame *other = &second->frames[second->depth - 1 - depth];

		if (one->address != other->address || one->code != other->code)
			break;
		depth++;
		if (one->instruction != other->instruction)
			break;
	}
	return depth;
}

/*
 * Drops the frames beneath one that is running: they had returned by the time they were copied. Returns
 * whether the innermost that is left is known to be alive.
 */
static bool drop_returned_frames(struct walker *walker, struct walked *walked)
{
	const struct ts_python_layout *layout = &walker->walk.interpreter.layout;
	u32 dead = 0;

	/* From 3.14, a frame that has returned has no code any more. */
	if (!layout->frame_top || layout->version >= TS_PYTHON_VERSION(14))
		return true;
	for (u32 i = 1; i < walked->depth; i++)
		if (!walked->frames[i - 1].is_entry && is_running(&walker->memory, layout, &walked->frames[i]))
			dead = i;
	for (u32 i = 0; i < dead; i++)
		release_code(walked->frames[i].code);
	walked->depth -= dead;
	memmove(walked->frames, walked->frames + dead, walked->depth * sizeof(*walked->frames));
	return is_running(&walker->memory, layout, walked->frames);
}

/* Returns how many frames, from the outermost, last through some more walks; 0 if under `least` do. */
static u32 lasting_depth(struct walker *walker, const struct walked *walked, u32 least)
{
	u32 lasting = walked->depth;
	struct walked again;

	again.depth = 0;
	for (u32 walks = 0; lasting >= least && walks < CONFIRMING_WALKS; walks++) {
		u32 common = walk_soundly(walker, &again) ? common_depth(walked, &again) : 0;

		lasting = common < lasting ? common : lasting;
	}
	release(&again);
	return lasting >= least ? lasting : 0;
}

/* Gathers the evidence for each call, and walks again where that may give more. */
static void check_calls(struct walker *walker, struct walked *walked)
{
	u32 outermost_doubt = 0;

	walked->is_current = drop_returned_frames(walker, walked);
	for (u32 i = 0; i < walked->depth; i++) {
		struct frame *frame = &walked->frames[i];
		bool has_caller = i + 1 < walked->depth;

		frame->is_held = has_caller && is_held_by_next(&walker->memory, &walker->walk.interpreter.layout, frame);
		if (name_of(frame) == TS_PYTHON_UNKNOWN_KEY || (has_caller && is_worth_watching(walker->reader, frame)))
			outermost_doubt = walked->depth - i;
	}
	u32 lasting = outermost_doubt ? lasting_depth(walker, walked, outermost_doubt) : 0;

	for (u32 i = 0; i + 1 < walked->depth; i++) {
		struct frame *frame = &walked->frames[i];

		frame->has_lasted = walked->depth - i <= lasting;
		if (frame->has_lasted || frame->is_held || frame->is_entry || (walked->is_current && is_next_to_caller(frame)))
			count_call(walker->reader, frame);
	}
}

static void note_failure(struct walker *walker)
{
	struct process *process = walker->thread->process;
	int error = walker->memory.error;

	if (error == ESRCH)
		walker->thread->active_until = walker->time;
	if ((error == EPERM || error == ENOSYS) && !process->is_refused)
		process->is_refused = ts_append(&walker->reader->news.refusals, &process->pid, sizeof(process->pid));
}

void read_thread(struct ts_python_reader *reader, struct thread *thread)
{
	struct walker walker = {
		.reader = reader,
		.thread = thread,
		.memory = {.tid = (s32)thread->tid, .fd = thread->process->memory_fd, .pages = reader->pages},
		.walk = {.interpreter = thread->process->interpreter, .context = (u64)&walker.memory},
		.time = monotonic_time(),
	};
	struct walked walked; /* most of it is room for results, which would take long to zero */

	walked.depth = 0;
	thread->read_at = walker.time;
	if (thread->process->is_refused)
		return;
	if (!thread->state)
		find_state(&walker);
	walker.memory.plan = &thread->plan;

	/* Waking up costs more than several walks. So a thread whose frames change fast is read in a burst. */
	u32 most = walker.time < thread->lacked_at + TIME_OF_BURSTS ? READINGS_IN_A_BURST : 1;
	struct frame first = {0};
	bool has_moved = false;

	for (u32 count = 0; count < most; count++, walker.time = monotonic_time()) {
		if (!walk_soundly(&walker, &walked) || !walked.depth) {
			reader->news.counts.dropped += thread->state && walker.memory.error != ESRCH;
			note_failure(&walker);
			break;
		}
		check_calls(&walker, &walked);
		if (!count)
			first = walked.frames[0];
		has_moved |= walked.frames->address != first.address || walked.frames->code != first.code;
		if (!has_moved && count == READINGS_OF_A_STILL_THREAD)
			break;
		keep_reading(reader, thread, &walked, walker.time);
		reader->news.counts.readings++;
	}
	release(&walked);
}
