/* SPDX-License-Identifier: BSD-3-Clause */
/* The log of loops: see loops.h. */
#define _GNU_SOURCE
#include "loops.h"

#include <unistd.h>

#include "x86_64_dispatch.h"

#define CODE_UNIT_BYTES 2
#define MOST_LOGGED_BYTES (64 << 20)
/* A larger frame has an array in it, and its words would fill the filter. */
#define LARGEST_FRAME 2048
#define LOWEST_POINTER 0x10000

struct code_reader {
	const struct ts_interpreter_code *interpreter;
	const struct ts_region *region;
};

static bool read_loop_code(const void *context, u64 address, u8 *code)
{
	const struct code_reader *reader = context;
	off_t offset = (off_t)(address - reader->region->start + reader->region->file_offset);

	return ts_is_in_loop(reader->interpreter, address) &&
	       pread(reader->region->fd, code, CODE_WINDOW_BYTES, offset) == CODE_WINDOW_BYTES;
}

/* Reads a word of the walk's copy. The thread's present stack would be of another moment. */
static bool copied_word(const struct ts_walk *walk, u64 address, u64 *value)
{
	u64 offset = address - walk->cursor.registers[TS_SP];

	if (walk->stack_size < 8 || offset > walk->stack_size - 8)
		return false;
	memcpy(value, walk->stack + offset, 8);
	return true;
}

static bool register_in(const struct ts_walk *walk, const struct ts_cursor *cursor, u32 reg, u64 *value)
{
	*value = cursor->registers[reg];
	return cursor->known >> reg & 1 && (!(cursor->in_memory >> reg & 1) || copied_word(walk, *value, value));
}

static u32 *votes_of(struct ts_loop_log *log, const struct ts_region *region)
{
	return ts_map_value(&log->votes, (u64)region->table_id + 1, TS_REGISTERS * sizeof(u32));
}

/* Returns where a frame has its next opcode. Each address of the loop is looked into once. */
static struct value next_opcode_of(struct ts_loop_log *log, const struct ts_walk *walk,
				   const struct ts_loop_frame *frame)
{
	const struct ts_region *region = frame->region;
	u64 key = ts_hint_key(region->table_id, (u32)(frame->cursor.pc - region->table_base), false), fp;
	struct value *kept = ts_map_get(&log->pointers, key);
	struct dispatch_search *search;
	u32 *votes;

	if (kept || !(search = malloc(sizeof(*search))))
		return kept ? *kept : (struct value){0};
	search->read = read_loop_code;
	search->context = &(struct code_reader){walk->interpreter, region};
	search->has_frame_pointer = register_in(walk, &frame->cursor, TS_FP, &fp) && fp + 16 == frame->end;
	struct value found = find_next_opcode(search, frame->cursor.pc);

	free(search);
	if ((kept = ts_map_value(&log->pointers, key, sizeof(*kept))))
		*kept = found;
	if (found.kind == IN_REGISTER && (votes = votes_of(log, region)))
		votes[found.reg]++;
	return found;
}

/* Returns the value of the register that has the pointer at most addresses, of those that are known. */
static u64 usual_register(struct ts_loop_log *log, const struct ts_walk *walk, const struct ts_loop_frame *frame)
{
	const u32 *votes = votes_of(log, frame->region);
	u64 best = 0, value;

	for (u32 reg = 0, most = 0; votes && reg < TS_REGISTERS; reg++) {
		if (votes[reg] > most && register_in(walk, &frame->cursor, reg, &value)) {
			most = votes[reg];
			best = value;
		}
	}
	return best;
}

static void add_word(struct ts_loop *loop, u64 word)
{
	for (u32 which = 0; word >= LOWEST_POINTER && word % 8 == 0 && which < 2; which++)
		loop->words[ts_word_bit(word, which) / 64] |= 1ULL << ts_word_bit(word, which) % 64;
}

static void fill_loop(struct ts_loop_log *log, const struct ts_walk *walk, const struct ts_loop_frame *frame,
		      struct ts_loop *loop)
{
	u64 start = frame->cursor.registers[TS_SP], word;

	*loop = (struct ts_loop){0};
	if (frame->end - start > LARGEST_FRAME || !copied_word(walk, frame->end - 8, &word))
		return;
	for (u32 reg = 0; reg < TS_REGISTERS; reg++)
		if (register_in(walk, &frame->cursor, reg, &word))
			add_word(loop, word);
	for (u64 slot = start; slot < frame->end && copied_word(walk, slot, &word); slot += 8)
		add_word(loop, word);

	struct value next = next_opcode_of(log, walk, frame);

	loop->is_certain = next.kind != UNKNOWN_VALUE && register_in(walk, &frame->cursor, next.reg, &word) &&
			   (next.kind == IN_REGISTER || copied_word(walk, word + (u64)(s64)next.offset, &word));
	word = loop->is_certain ? word + (u64)(s64)next.added : usual_register(log, walk, frame);
	if (word >= LOWEST_POINTER)
		loop->instruction = word - word % CODE_UNIT_BYTES - CODE_UNIT_BYTES;
}

/* Fills in what a record says of the frames that are not the interpreter's. */
static void describe_others(const struct ts_walk *walk, struct ts_loops *record)
{
	const struct ts_interpreter_code *interpreter = walk->interpreter;
	bool has_met_loop = false;

	for (u32 depth = 0; depth < walk->depth; depth++) {
		u64 address = walk->frames[depth] & ~TS_GUESSED;

		if (ts_is_in_loop(interpreter, address)) {
			has_met_loop = true;
			record->shown = ts_mix(record->shown, 1);
		} else if (address < interpreter->own.start || address >= interpreter->own.end) {
			record->is_in_native |= !has_met_loop;
			record->shown = ts_mix(record->shown, walk->frames[depth]);
		}
	}
}

/* Leaves out the loops beyond a greenlet's first frame. They are of whoever first switched to it, and stale. */
static void end_at_greenlet(const struct ts_walk *walk, const struct ts_loop_frame *frames, struct ts_loops *record)
{
	u64 start = walk->interpreter->greenlet.start, size = walk->interpreter->greenlet.end - start;

	for (u32 depth = 0, count = 0; size && depth < walk->depth && count < TS_MAX_LOOPS; depth++) {
		if (count < record->count && frames[count].depth == depth) {
			count++;
		} else if (count && (walk->frames[depth] & ~TS_GUESSED) - start < size) {
			record->count = count;
			record->is_whole = true;
			return;
		}
	}
}

bool ts_log_loops(struct ts_loop_log *log, const struct ts_walk *walk, u32 end, u32 tid, u64 time)
{
	struct ts_loops record = {.time = time, .shown = end, .tid = tid, .is_whole = end == TS_END_ROOT};
	const struct ts_loop_frame *frames = ts_loop_frames(&record.count);

	if (!record.count && record.is_whole)
		return false;
	record.is_whole &= record.count < TS_MAX_LOOPS;
	end_at_greenlet(walk, frames, &record);
	describe_others(walk, &record);
	pthread_mutex_lock(&log->lock);
	struct ts_loops *place =
		log->records.size < MOST_LOGGED_BYTES ? ts_extend(&log->records, ts_loops_size(record.count)) : NULL;

	if (place)
		*place = record;
	for (u32 i = 0; place && i < record.count; i++)
		fill_loop(log, walk, &frames[i], (struct ts_loop *)(place + 1) + i);
	pthread_mutex_unlock(&log->lock);
	return true;
}

void ts_clear_loop_log(struct ts_loop_log *log)
{
	ts_map_clear(&log->pointers, free);
	ts_map_clear(&log->votes, free);
	free(log->records.data);
}
