/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds a sample's Python frames. Each of its loops points into the bytecode of that loop's innermost
 * frame, which gives the exact line once any reading has met that frame. The callers that the same loop
 * runs come from the nearest such reading, and are the estimate.
 */
#define _GNU_SOURCE
#include "internal.h"

/* A reading has an instruction's first byte, and a sample the last of its cache. */
#define LONGEST_INSTRUCTION 18
#define CODE_UNIT_BYTES 2
/* A reading counts as this many times as far away, if the frame in it ... */
#define AT_ANOTHER_INSTRUCTION 8
#define HAS_CALLED_ANOTHER 32
#define HAS_DOUBTFUL_CALLERS 1024
/* A rare reading may stand in for this many samples, within this many readings of them. */
#define MOST_STAND_INS 3
#define NEAREST_FOR_STAND_IN 64
#define LOOPS_TO_JUDGE_BY 200
#define RARELY_MATCHED 50

/* One loop of a sample, to be found in its thread's readings. */
struct query {
	struct ts_python_reader *reader;
	struct thread *thread;
	u64 time;
	const struct ts_loop *loop;
	const struct ts_loop *outer; /* the next one; null if the sample has none */
	const struct ts_loop *end;   /* of those that the sample has */
	bool has_all;		     /* the sample has no further ones */
	bool has_runs;		     /* from 3.11, one loop runs several frames */
};

struct match {
	struct stack *stack; /* null if there is none */
	u32 index;
	u64 cost;
};

/* Returns a penalty for a frame of a stack, or 0 if that cannot serve at all. */
typedef u64 (*judge)(const struct query *query, const struct stack *stack, u32 index);

static void move_to(struct query *query, const struct ts_loop *loop)
{
	query->loop = loop;
	query->outer = loop + 1 < query->end ? loop + 1 : NULL;
}

/* Before its first instruction has begun, a loop points just in front of the bytecode. */
static bool points_into(const struct ts_loop *loop, u64 bytecode, u32 size)
{
	return loop->instruction + CODE_UNIT_BYTES - bytecode < size + CODE_UNIT_BYTES;
}

static u32 offset_in(const struct ts_loop *loop, u64 bytecode)
{
	return loop->instruction < bytecode ? 0 : (u32)(loop->instruction - bytecode);
}

static bool is_at(const struct query *query, const struct ts_loop *loop, const struct frame *frame)
{
	return loop->instruction - (frame->bytecode + frame->instruction) <= (query->has_runs ? LONGEST_INSTRUCTION : 0);
}

/* Before 3.11, functions that compile to the same bytecode share it. But there the loop has its code at hand. */
static bool runs_code(const struct query *query, struct code *code, u64 bytecode)
{
	return points_into(query->loop, bytecode, code->size) &&
	       (query->has_runs || ts_loop_may_hold(query->loop, code->address)) &&
	       was_there(query->reader, query->thread, code, query->time);
}

static bool is_innermost_of_loop(const struct stack *stack, u32 index)
{
	return !index || stack->frames[index - 1].is_entry;
}

static u32 end_of_run(const struct stack *stack, u32 index)
{
	while (index + 1 < stack->depth && !stack->frames[index].is_entry)
		index++;
	return index + 1;
}

/* Whether a frame's loop was called from where the sample's was. */
static bool has_same_origin(const struct query *query, const struct stack *stack, u32 index)
{
	u32 next = end_of_run(stack, index);

	if (next == stack->depth)
		return !stack->is_whole || !query->outer;
	if (!query->outer)
		return !query->has_all;
	return !query->outer->is_certain || is_at(query, query->outer, &stack->frames[next]);
}

static bool has_sound_callers(const struct query *query, const struct stack *stack, u32 index)
{
	for (u32 end = end_of_run(stack, index); index + 1 < end; index++)
		if (!is_called_by_next(query->reader, &stack->frames[index]))
			return false;
	return true;
}

/* Judges a frame as the very one that the loop was running. */
static u64 as_same_frame(const struct query *query, const struct stack *stack, u32 index)
{
	const struct frame *frame = &stack->frames[index];

	if (!runs_code(query, frame->code, frame->bytecode) || !ts_loop_may_hold(query->loop, frame->address))
		return 0;
	if (query->has_runs && !has_same_origin(query, stack, index))
		return 0;
	if (!query->has_runs && index) /* an outer frame is all there is to its loop */
		return 1;
	u64 penalty = !is_innermost_of_loop(stack, index) ? HAS_CALLED_ANOTHER
		      : is_at(query, query->loop, frame) ? 1 : AT_ANOTHER_INSTRUCTION;

	return has_sound_callers(query, stack, index) ? penalty : penalty * HAS_DOUBTFUL_CALLERS;
}

/* Whether a frame that the sample does not name could have been running, going by all its callers. */
static bool is_possible(const struct query *query, const struct stack *stack, u32 index)
{
	u32 end = end_of_run(stack, index);
	struct query outwards = *query;

	if (!has_sound_callers(query, stack, index) ||
	    (end < stack->depth && !is_called_by_next(query->reader, &stack->frames[end - 1])))
		return false;
	for (; has_same_origin(&outwards, stack, index); index = end_of_run(stack, index)) {
		if (!outwards.outer || end_of_run(stack, index) == stack->depth)
			return true;
		move_to(&outwards, outwards.outer);
	}
	return false;
}

/* Judges a frame as one of the loop's, for a sample between two frames or with no pointer. */
static u64 as_frame_of_loop(const struct query *query, const struct stack *stack, u32 index)
{
	return ts_loop_may_hold(query->loop, stack->frames[index].address) && is_possible(query, stack, index);
}

/* Whether only one look at the thread has met a stack's innermost frame. */
static bool is_rare(const struct query *query, const struct stack *stack)
{
	const struct ts_map *stacks = &query->thread->stacks;
	const struct frame *frame = stack->frames;

	if (stack->last_seen - stack->first_seen > LONGEST_BURST)
		return false;
	for (u64 i = 0; i < stacks->capacity; i++) {
		const struct stack *other = stacks->entries[i].value;

		if (!other || (distance(other->first_seen, stack->first_seen) <= LONGEST_BURST &&
			       distance(other->last_seen, stack->first_seen) <= LONGEST_BURST))
			continue;
		for (u32 index = 0; index < other->depth; index++)
			if (other->frames[index].code == frame->code && other->frames[index].address == frame->address)
				return false;
	}
	return true;
}

/*
 * Judges a reading as a stand-in for a sample in a frame that no reading has met. Such frames are as
 * common among samples as those that only one reading has met are among readings, so hot lines gain nothing.
 */
static u64 as_stand_in(const struct query *query, const struct stack *stack, u32 index)
{
	if (index || stack->stand_ins >= MOST_STAND_INS || !is_possible(query, stack, 0))
		return 0;
	return name_of(stack->frames) != TS_PYTHON_UNKNOWN_KEY && is_rare(query, stack);
}

/* Returns the frame that is nearest in time, with its penalty, among so many readings on either side. */
static struct match best_match(const struct query *query, judge judge_frame, s64 reach)
{
	const struct reading *readings = readings_of(query->thread);
	s64 later = first_reading_after(query->thread, query->time), earlier = later - 1;
	s64 first = later > reach ? later - reach : 0, count = reading_count(query->thread);
	s64 end = later + reach < count ? later + reach : count;
	struct match best = {.cost = ~0ULL};

	while (earlier >= first || later < end) {
		bool takes_later = earlier < first || (later < end && readings[later].time - query->time <
									   query->time - readings[earlier].time);
		const struct reading *reading = &readings[takes_later ? later++ : earlier--];
		u64 away = distance(reading->time, query->time) + query->reader->interval;

		if (away >= best.cost)
			break;
		for (u32 index = 0; index < reading->stack->depth && away < best.cost; index++) {
			u64 cost = away * judge_frame(query, reading->stack, index);

			if (cost && cost < best.cost)
				best = (struct match){reading->stack, index, cost};
		}
	}
	return best;
}

/* Returns the one code object that a loop points into, of all that its process has been seen to run; or null. */
static const struct code *known_code(const struct query *query)
{
	const struct ts_map *codes = &query->thread->process->codes;
	const struct code *found = NULL;

	for (u64 i = 0; query->loop->is_certain && i < codes->capacity; i++) {
		struct code *code = codes->entries[i].value;

		if (!code || !runs_code(query, code, code->bytecode))
			continue;
		if (found)
			return NULL;
		found = code;
	}
	return found;
}

/* Reads the thread now, unless that has been tried since the sample. Returns whether it did. */
static bool catch_up(const struct query *query)
{
	bool is_due = query->thread->read_at < query->time;

	if (is_due)
		read_thread(query->reader, query->thread);
	return is_due;
}

/* Returns the stack that the readings just before and after a time both have; or null. */
static struct stack *lasting_stack(const struct thread *thread, u64 time)
{
	s64 later = first_reading_after(thread, time);
	const struct reading *readings = readings_of(thread);

	return later && later < reading_count(thread) && readings[later - 1].stack == readings[later].stack
		       ? readings[later].stack : NULL;
}

static u64 as_any_reading(const struct query *query, const struct stack *stack, u32 index)
{
	return !index;
}

/* For a sample with no pointer to go by: Python's own time takes the nearest reading, and native code a lasting one. */
static struct stack *stack_by_time(const struct query *query, const struct ts_loops *loops)
{
	catch_up(query);
	if (loops->is_in_native)
		return lasting_stack(query->thread, query->time);
	return best_match(query, as_any_reading, 1).stack;
}

/* Takes a sample's time off what the readings at its instruction leave for the kernel. */
static void explain(const struct query *query, struct match match, const struct ts_loops *loops,
		    const struct ts_python_sample *sample)
{
	struct stack *stack = match.stack;

	if (match.index || !is_at(query, query->loop, stack->frames))
		return;
	stack->may_call_kernel |= loops->is_in_native;
	/* A sample of faults has the most time that they may have taken. */
	if (sample->kind != TS_PYTHON_FAULTS || stack->unexplained > (s64)sample->weight)
		stack->unexplained -= (s64)sample->weight;
	else if (stack->unexplained > 0)
		stack->unexplained = 0;
}

/* Adds the frames of a loop that no reading has exactly. Native code is never put beneath a guess. */
static struct match add_unmatched_run(const struct query *query, bool may_guess, struct chain *chain)
{
	const struct code *code = known_code(query);
	struct match match = {0};

	if (may_guess && !query->loop->is_certain && query->has_runs)
		match = best_match(query, as_frame_of_loop, NEAR_READINGS);
	if (may_guess && !match.stack && !query->loop->is_certain && query->outer) {
		add_frame(chain, 0, 0, true); /* the loop is beginning or ending */
		return match;
	}
	if (may_guess && !match.stack && (query->has_runs || !code) &&
	    (match = best_match(query, as_stand_in, NEAREST_FOR_STAND_IN)).stack)
		match.stack->stand_ins++;
	if (match.stack) {
		const struct frame *frame = &match.stack->frames[match.index];

		add_frame(chain, name_of(frame), frame->instruction, frame->is_entry);
		add_callers(query->reader, chain, match.stack, match.index);
		return match;
	}
	if (code)
		add_frame(chain, code->key, offset_in(query->loop, code->bytecode), !query->has_runs);
	if (!code || query->has_runs)
		add_frame(chain, TS_PYTHON_UNKNOWN_KEY, 0, true);
	return match;
}

/* Adds the frames of one loop, and returns where in a reading they were found. */
static struct match add_run(const struct query *query, const struct ts_loops *loops,
			    const struct ts_python_sample *sample, struct chain *chain)
{
	bool is_innermost = query->loop == (const struct ts_loop *)(loops + 1);
	struct match match = best_match(query, as_same_frame, NEAR_READINGS);

	if (!match.stack && catch_up(query)) /* the frame may be too new for the last reading */
		match = best_match(query, as_same_frame, NEAR_READINGS);
	query->thread->process->loops++;
	query->thread->process->matched_loops += match.stack != NULL;
	if (!match.stack)
		return add_unmatched_run(query, is_innermost && !loops->is_in_native, chain);

	const struct frame *frame = &match.stack->frames[match.index];
	bool is_doubtful = is_innermost && loops->is_in_native && !query->loop->is_certain;

	add_frame(chain, is_doubtful ? TS_PYTHON_UNKNOWN_KEY : frame->code->key, offset_in(query->loop, frame->bytecode),
		  frame->is_entry);
	add_callers(query->reader, chain, match.stack, match.index);
	if (is_innermost)
		explain(query, match, loops, sample);
	return match;
}

static bool has_a_pointer(const struct ts_loops *loops)
{
	for (u32 i = 0; i < loops->count; i++)
		if (((const struct ts_loop *)(loops + 1))[i].instruction)
			return true;
	return false;
}

/* Whether the search for the pointer seems to have been misled by this build's machine code. */
static bool has_false_pointers(const struct process *process)
{
	return process->loops >= LOOPS_TO_JUDGE_BY && process->matched_loops < process->loops / RARELY_MATCHED;
}

/* Adds the runs of all loops that the sample's copy of the stack has, and then a reading's outer frames. */
static void add_loops(struct query *query, const struct ts_loops *loops, const struct ts_python_sample *sample,
		      struct chain *chain)
{
	const struct ts_loop *first = (const struct ts_loop *)(loops + 1), *end = first + loops->count;
	struct match match = {0};

	while (end > first && !end[-1].instruction)
		end--;
	query->end = end;
	query->has_all = loops->is_whole && end == first + loops->count;
	for (const struct ts_loop *loop = first; loop < end; loop++) {
		move_to(query, loop);
		match = add_run(query, loops, sample, chain);
		if (match.stack && !match.stack->frames[end_of_run(match.stack, match.index) - 1].is_entry) {
			chain->is_whole = false; /* the reading is cut within this loop's frames */
			return;
		}
	}
	if (!query->has_all && match.stack)
		add_runs(query->reader, chain, match.stack, end_of_run(match.stack, match.index));
	else if (!query->has_all)
		chain->is_whole = false;
}

bool find_frames(struct ts_python_reader *reader, struct thread *thread, const struct ts_loops *loops,
		 const struct ts_python_sample *sample, struct chain *chain)
{
	struct query query = {.reader = reader, .thread = thread, .time = loops->time,
			      .has_runs = thread->process->interpreter.layout.frame_owner};
	const struct stack *stack;

	empty_chain(chain);
	if (has_a_pointer(loops))
		add_loops(&query, loops, sample, chain);
	if ((!chain->depth || has_false_pointers(thread->process)) && (stack = stack_by_time(&query, loops))) {
		empty_chain(chain);
		add_runs(reader, chain, stack, 0);
	}
	if (!chain->depth && loops->count)
		add_frame(chain, TS_PYTHON_UNKNOWN_KEY, 0, true);
	if (chain->has_unknown) {
		thread->lacked_at = loops->time;
		keep_reading_after(reader, thread, loops->time); /* it may run only for moments */
	}
	return chain->depth;
}
