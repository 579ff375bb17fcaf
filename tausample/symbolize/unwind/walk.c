/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Deferred unwinding: walks a copy of a stack with the same tables and step as BPF. Where code has
 * no unwind data it tries heuristic rules, and keeps one only if the walk from there reaches a
 * plausible end.
 */
#define _GNU_SOURCE
#include <unistd.h>

#include "caller_history.h"
#include "live_stack.h"
#include "walk.h"
#include "x86_64_code.h"

/* Steps and scanned words that one walk may spend, so that backtracking stays short. */
#define BUDGET 40000
#define SCAN_WORDS 8192
/*
 * A function may park its first stack pointer in a register. Saved registers and a small frame lie
 * between that and the return address.
 */
#define PARKED_SCAN_WORDS 64
#define SAVED_WORDS 24
#define PROLOGUE_SEARCH_BYTES (128 << 10)
#define THUNK_BYTES 256
/* A failed read this far above the copy is more likely garbage than a large frame. */
#define PLAUSIBLE_STACK_BYTES (1ULL << 30)
#define ROW_CACHE_ENTRIES 16384

static _Thread_local struct {
	struct ts_walk *walk;
	bool ran_past_copy;
	bool has_used_hint;
	int budget;
	u64 furthest_read; /* from the copy's start */
	u64 last_sp; /* of the frame that was reached last */
	struct caller_history history;
	struct live_stack live; /* its tid is 0 while only the copy may be read */
	u32 row_cache[ROW_CACHE_ENTRIES]; /* by an address's hash, the index that its row last had */
	u8 code[PROLOGUE_SEARCH_BYTES];
	u32 loop_count;
	struct ts_loop_frame loops[TS_MAX_LOOPS];
} state;

static int ts_read(u64 address, u64 *value)
{
	const struct ts_walk *walk = state.walk;
	u64 offset = address - walk->cursor.registers[TS_SP];

	if (walk->stack_size >= 8 && offset <= walk->stack_size - 8) {
		memcpy(value, walk->stack + offset, 8);
	} else if (!state.live.tid || offset >= PLAUSIBLE_STACK_BYTES ||
		   !read_live_word(&state.live, address, value)) {
		state.ran_past_copy = walk->stack_is_cut && offset < PLAUSIBLE_STACK_BYTES;
		return -1;
	}
	if (offset + 8 > state.furthest_read)
		state.furthest_read = offset + 8;
	return 0;
}

#define TS_STEP_FUNCTION static
#include "step.h"

/* A frame in code with no unwind data. */
struct unknown_frame {
	const struct ts_cursor *cursor;
	const struct ts_region *region;
	u64 code_start; /* of the function, or of the stretch of such code */
	u32 depth;
};

/* How well the call before a word on the stack fits the frame that it would return from. */
enum fit { NO_CALL, ANY_CALL, FITTING_CALL };

static int walk_from(struct ts_cursor cursor, u32 depth, bool is_tentative);

static const struct ts_region *find_region(u64 address)
{
	const struct ts_walk *walk = state.walk;
	u32 low = 0, high = walk->region_count;

	while (low < high) {
		u32 middle = (low + high) / 2;

		if (address < walk->regions[middle].start)
			high = middle;
		else if (address >= walk->regions[middle].end)
			low = middle + 1;
		else
			return &walk->regions[middle];
	}
	return NULL;
}

static const struct ts_row *find_row(const struct ts_region *region, u64 address)
{
	u64 offset = address - region->table_base;
	u32 *cached = &state.row_cache[ts_mix((u64)region->rows, offset) % ROW_CACHE_ENTRIES];
	u32 low = 0, high = region->row_count;

	if ((u64)*cached + 1 < high && region->rows[*cached].address <= offset &&
	    region->rows[*cached + 1].address > offset)
		return &region->rows[*cached];
	while (low < high) {
		u32 middle = (low + high) / 2;

		if (region->rows[middle].address <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	*cached = low - 1;
	return low ? &region->rows[low - 1] : NULL;
}

static bool read_code(const struct ts_region *region, u64 address, u8 *code, u32 size)
{
	return region && region->fd >= 0 && address >= region->start &&
	       pread(region->fd, code, size, (off_t)(address - region->start + region->file_offset)) ==
		       (ssize_t)size;
}

static bool returns_from_signal(u64 address)
{
	u8 code[SIGRETURN_BYTES];

	return read_code(find_region(address), address, code, sizeof(code)) && is_sigreturn(code);
}

static bool call_may_reach(u64 target, const struct unknown_frame *frame)
{
	u8 code[THUNK_BYTES] = {0};
	const struct ts_region *region = find_region(target);

	/* glibc's clone ends its unwind entry just before the system call, hence the slack. */
	if (target <= frame->cursor->pc &&
	    (target >= frame->code_start || frame->cursor->pc - target < 64))
		return true;
	if (!read_code(region, target, code, THUNK_BYTES) && !read_code(region, target, code, STUB_BYTES))
		return false;
	return is_stub(code) || has_jump_to(code, THUNK_BYTES, target, frame->code_start);
}

/* Judges the call before a possible return address. With no `frame`, any call fits. */
static enum fit fit_of(u64 return_address, const struct unknown_frame *frame)
{
	const struct ts_region *region = find_region(return_address - 1);
	u8 before[2 * CALL_BYTES] = {0};

	if (!region)
		return NO_CALL;
	if (!read_code(region, return_address - CALL_BYTES, before, CALL_BYTES))
		return ANY_CALL; /* generated code cannot be read back */
	u64 target = direct_call_target(before, return_address);

	if (find_region(target))
		return !frame || call_may_reach(target, frame) ? FITTING_CALL : ANY_CALL;
	if (ends_in_indirect_call(before) || returns_from_signal(return_address))
		return FITTING_CALL;
	read_code(region, return_address, before + CALL_BYTES, CALL_BYTES);
	return is_stack_bottom(before, before + CALL_BYTES) ? ANY_CALL : NO_CALL;
}

static bool is_plausible_end(int end)
{
	return end == TS_END_ROOT || end == TS_END_DEPTH || end == TS_END_COPY || end == TS_NEED_TABLE;
}

/* Walks on from a frame by a heuristic rule, and keeps the rule for BPF if the walk confirms it. */
static int try_rule(const struct unknown_frame *frame, const struct ts_rule *rule)
{
	struct ts_walk *walk = state.walk;
	struct ts_cursor caller;
	int end = ts_step(frame->cursor, rule, &caller);

	if (end == TS_CONTINUE)
		end = walk_from(caller, frame->depth, true);
	/* BPF needs no copy, so it can finish a walk that only the copy's end stopped here. */
	bool is_confirmed = end == TS_END_ROOT || (is_plausible_end(end) && walk->depth >= frame->depth + 2);

	if (is_confirmed && walk->hint_count < TS_MAX_HINTS && frame->region->state == TS_REGION_READ)
		walk->hints[walk->hint_count++] = (struct ts_hint){ts_lookup_address(frame->cursor), *rule};
	return end;
}

static struct ts_rule heuristic_rule(u32 cfa_register, s32 cfa_offset)
{
	struct ts_rule rule = {.kind = TS_RULE_OFFSET, .cfa_register = (u8)cfa_register,
			       .cfa_offset = cfa_offset, .guessed = 1};

	memset(rule.how, TS_UNDEFINED, sizeof(rule.how));
	rule.how[TS_SP_COLUMN] = TS_SAME;
	rule.how[TS_RETURN_COLUMN] = TS_AT_CFA;
	rule.offset[TS_RETURN_COLUMN] = -8;
	return rule;
}

static int try_frame_pointer(const struct unknown_frame *frame)
{
	struct ts_rule rule = heuristic_rule(TS_FP, 16);
	u64 fp;

	if (ts_register_value(frame->cursor, TS_FP, &fp) || fp < frame->cursor->registers[TS_SP])
		return TS_END_NO_RULE;
	rule.how[TS_FP_COLUMN] = TS_AT_CFA;
	rule.offset[TS_FP_COLUMN] = -16;
	return try_rule(frame, &rule);
}

static int try_derived_rule(const struct unknown_frame *frame)
{
	const struct ts_walk *walk = state.walk;
	struct ts_rule rule;

	if (frame->region->state != TS_REGION_READ || !walk->derive_rule ||
	    !walk->derive_rule((u32)(frame->region - walk->regions), frame->cursor->pc, &rule))
		return TS_END_NO_RULE;
	struct ts_cursor caller;

	/* With the return address beyond the copy, a scan could only find a stale one. */
	state.ran_past_copy = false;
	if (ts_step(frame->cursor, &rule, &caller) != TS_CONTINUE && state.ran_past_copy)
		return TS_END_COPY;
	return try_rule(frame, &rule);
}

/*
 * Tries a return address at cfa - 8. Callers may need their frame pointer, which is still in its
 * register or among the words below. The lowest value goes first: a higher one could skip frames.
 */
static int try_return_slot(const struct unknown_frame *frame, u32 base_register, u64 base, u64 cfa)
{
	struct ts_rule rule = heuristic_rule(base_register, (s32)(cfa - base));
	int end = try_rule(frame, &rule);

	for (u64 floor = cfa; end == TS_END_BAD_FRAME;) {
		u64 lowest = cfa + PLAUSIBLE_STACK_BYTES, value;

		for (s32 word = 1; word <= SAVED_WORDS; word++) {
			/* Word 1 is the return address; it stands for "still in the register". */
			u64 slot = cfa - 8 * (u64)word;
			int failed = word == 1 ? ts_register_value(frame->cursor, TS_FP, &value)
					       : slot < base || ts_read(slot, &value);

			if (failed || value < floor || value >= lowest)
				continue;
			lowest = value;
			rule.how[TS_FP_COLUMN] = word == 1 ? TS_SAME : TS_AT_CFA;
			rule.offset[TS_FP_COLUMN] = word == 1 ? 0 : -8 * word;
		}
		if (lowest == cfa + PLAUSIBLE_STACK_BYTES)
			break;
		end = try_rule(frame, &rule);
		end = is_plausible_end(end) ? end : TS_END_BAD_FRAME;
		floor = lowest + 1;
	}
	return end;
}

/* Start-up code reaches the frame below it through tail calls, so no call fits there. */
static bool returns_to_root(u64 return_address)
{
	const struct ts_region *region = find_region(return_address - 1);
	const struct ts_row *row = region ? find_row(region, return_address - 1) : NULL;

	return row && region->rules[row->rule].kind == TS_RULE_ROOT && fit_of(return_address, NULL);
}

/* Searches the stack, from where a register points, for a return address that leads to a plausible end. */
static int scan(const struct unknown_frame *frame, u32 base_register, u32 words)
{
	u64 base, word;

	if (ts_register_value(frame->cursor, base_register, &base) ||
	    base < frame->cursor->registers[TS_SP])
		return TS_END_NO_RULE;
	for (u64 slot = base; slot < base + 8 * words && state.budget-- > 0; slot += 8) {
		/* A live stack is full of newer return addresses, so only the copy is searched. */
		if (slot - state.walk->cursor.registers[TS_SP] >= state.walk->stack_size && state.live.tid)
			break;
		if (ts_read(slot, &word))
			break;
		if (fit_of(word, frame) != FITTING_CALL && !returns_to_root(word))
			continue;
		int end = try_return_slot(frame, base_register, base, slot + 8);

		if (is_plausible_end(end))
			return end;
	}
	return TS_END_NO_RULE;
}

/* The register in which the function keeps the stack pointer that it began with, or -1. */
static int parking_register(const struct unknown_frame *frame)
{
	u64 size = frame->cursor->pc - frame->code_start;

	if (frame->region->fd < 0)
		return TS_FP;
	size = size < PROLOGUE_SEARCH_BYTES ? size : PROLOGUE_SEARCH_BYTES;
	state.budget -= (int)(size / 256);
	if (!read_code(frame->region, frame->cursor->pc - size, state.code, (u32)size))
		return -1;
	return register_holding_sp(state.code, (u32)size);
}

static bool is_bottom(const struct unknown_frame *frame)
{
	u8 code[2 * CALL_BYTES];

	return !frame->cursor->exact &&
	       read_code(frame->region, frame->cursor->pc - CALL_BYTES, code, sizeof(code)) &&
	       is_stack_bottom(code, code + CALL_BYTES);
}

/*
 * Walks on from a frame that has no unwind data. It tries the heuristics from the most to the least
 * reliable.
 */
static int walk_heuristically(const struct unknown_frame *frame)
{
	int end = TS_END_NO_RULE;

	/* These two have no unwind data in some C libraries, but are known by their code. */
	if (is_bottom(frame)) {
		state.walk->depth = frame->depth;
		return try_rule(frame, &(struct ts_rule){.kind = TS_RULE_ROOT});
	}
	if (returns_from_signal(frame->cursor->pc))
		end = try_rule(frame, &(struct ts_rule){.kind = TS_RULE_SIGNAL});
	if (!is_plausible_end(end))
		end = try_derived_rule(frame);
	if (is_plausible_end(end))
		return end;
	/* The derived rule led to a call, so the trouble lies further out, and a scan would hide it. */
	if (state.walk->depth > frame->depth + 1 && end != TS_END_UNMAPPED)
		return end;

	int parked = parking_register(frame);

	if (parked == TS_FP)
		end = try_frame_pointer(frame);
	/* Stale return addresses fill the space below a parked stack pointer, so start above it. */
	if (!is_plausible_end(end) && parked >= 0)
		end = scan(frame, (u32)parked, PARKED_SCAN_WORDS);
	if (!is_plausible_end(end))
		end = scan(frame, TS_SP, SCAN_WORDS);
	if (!is_plausible_end(end) && parked != TS_FP)
		end = try_frame_pointer(frame);
	if (is_plausible_end(end))
		return end;
	state.walk->depth = frame->depth;
	return TS_END_NO_RULE;
}

static bool lacks_base(const struct ts_cursor *cursor, const struct ts_rule *rule)
{
	return (rule->kind == TS_RULE_OFFSET || rule->kind == TS_RULE_LOAD) &&
	       !(cursor->known >> rule->cfa_register & 1);
}

/* Returns the nearest earlier row with nothing pushed yet: a call that fits the frame leads there. */
static const struct ts_row *entry_row(const struct ts_region *region, const struct ts_row *row)
{
	for (; row > region->rows && row->rule && row[-1].rule; row--) {
		const struct ts_rule *rule = &region->rules[row->rule];

		if (rule->cfa_register == TS_SP && rule->cfa_offset == 8 &&
		    rule->how[TS_FP_COLUMN] == TS_SAME)
			break;
	}
	return row;
}

/* Returns the rule that earlier walks have confirmed for an address with no unwind data, or null. */
static const struct ts_rule *known_hint(const struct ts_region *region, const struct ts_row *row,
					u64 address)
{
	/* Compilers at run time give their code frame pointers. */
	static const struct ts_rule by_frame_pointer = {
		.kind = TS_RULE_OFFSET, .cfa_register = TS_FP, .cfa_offset = 16, .guessed = 1,
		.how = {TS_UNDEFINED, TS_AT_CFA, TS_SAME, TS_UNDEFINED,
			TS_UNDEFINED, TS_UNDEFINED, TS_UNDEFINED, TS_AT_CFA},
		.offset = {[TS_FP_COLUMN] = -16, [TS_RETURN_COLUMN] = -8},
	};
	const struct ts_map *hints = state.walk->known_hints;

	state.has_used_hint = true;
	if (region->state == TS_REGION_ANONYMOUS)
		return &by_frame_pointer;
	if (!row || row->rule)
		return NULL;
	const struct ts_rule *own =
		ts_map_get(hints, ts_hint_key(region->table_id, (u32)(address - region->table_base), false));

	return own ? own : ts_map_get(hints, ts_hint_key(region->table_id, row->address, true));
}

/* Forgets the loops from a depth on, which a heuristic had led to. */
static void drop_loops_from(u32 depth)
{
	while (state.loop_count && state.loops[state.loop_count - 1].depth >= depth)
		state.loop_count--;
}

static void note_loops(const struct ts_cursor *cursor, const struct ts_region *region, u32 depth)
{
	drop_loops_from(depth);
	if (state.loop_count && state.loops[state.loop_count - 1].depth + 1 == depth)
		state.loops[state.loop_count - 1].end = cursor->registers[TS_SP];
	if (state.loop_count < TS_MAX_LOOPS && ts_is_in_loop(state.walk->interpreter, ts_lookup_address(cursor)))
		state.loops[state.loop_count++] = (struct ts_loop_frame){*cursor, region, 0, depth};
}

const struct ts_loop_frame *ts_loop_frames(u32 *count)
{
	drop_loops_from(state.walk->depth);
	*count = state.loop_count;
	return state.loops;
}

static int walk_from(struct ts_cursor cursor, u32 depth, bool is_tentative)
{
	struct ts_walk *walk = state.walk;
	const struct ts_region *region = NULL;

	for (walk->depth = depth; depth < TS_MAX_FRAMES;) {
		u64 address = ts_lookup_address(&cursor);

		if (!region || address < region->start || address >= region->end)
			region = find_region(address);
		/* An address in no mapping is no frame, unless it is the sampled one. */
		if (region || !depth)
			walk->frames[depth++] = ts_frame_of(&cursor);
		walk->depth = depth;
		state.last_sp = cursor.registers[TS_SP];
		if (!region)
			return TS_END_UNMAPPED;
		if (walk->interpreter)
			note_loops(&cursor, region, depth - 1);
		if (is_tentative && (state.budget-- <= 0 || (!cursor.exact && !fit_of(cursor.pc, NULL))))
			return TS_END_NO_RULE;
		if (region->state == TS_REGION_UNREAD) {
			walk->wanted_region = (u32)(region - walk->regions);
			return TS_NEED_TABLE;
		}
		const struct ts_row *row = find_row(region, address);
		const struct ts_rule *rule = row && row->rule ? &region->rules[row->rule] : NULL;

		/*
		 * After BPF has used a heuristic rule, the register that a frame is based on may be
		 * unknown.
		 */
		if (rule && !is_tentative && lacks_base(&cursor, rule))
			rule = NULL;
		if (!rule && walk->known_hints && !(rule = known_hint(region, row, address)))
			return TS_NEED_RULE;
		if (!rule) {
			u64 start = row ? region->table_base + entry_row(region, row)->address : region->start;

			return walk_heuristically(&(struct unknown_frame){
				&cursor, region, start > region->start ? start : region->start, depth});
		}
		struct ts_cursor caller;

		state.ran_past_copy = false;
		int end = ts_step(&cursor, rule, &caller);

		if (end != TS_CONTINUE)
			return end == TS_END_BAD_FRAME && state.ran_past_copy ? TS_END_COPY : end;
		cursor = caller;
	}
	return TS_END_DEPTH;
}

/* Returns where the unwind entry that covers an address starts, or else its stretch of code. */
static u64 function_start(const struct ts_region *region, u64 address)
{
	const struct ts_row *row = find_row(region, address);
	u64 low = 0, high = region->entry_count;

	if (!row || !row->rule)
		return row ? region->table_base + row->address : region->start;
	while (low < high) {
		u64 middle = (low + high) / 2;

		if ((u64)region->entry_starts[middle] + region->load_bias <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? (u64)region->entry_starts[low - 1] + region->load_bias : region->start;
}

/* Whether the call in a walk's frame `depth` can have led to the frame before it. */
static bool is_caller(u32 depth)
{
	const u64 *frames = state.walk->frames;
	struct ts_cursor callee = {.pc = frames[depth - 1] & ~TS_GUESSED};
	const struct ts_region *region = find_region(callee.pc);

	if (!region)
		return false;
	struct unknown_frame frame = {&callee, region, function_start(region, callee.pc), depth};

	return fit_of((frames[depth] & ~TS_GUESSED) + 1, &frame) == FITTING_CALL;
}

/* Returns a hash of the functions in a range of the walk's frames. */
static u64 hash_of_functions(u64 hash, u32 first, u32 end)
{
	for (u32 depth = first; depth < end; depth++) {
		u64 address = state.walk->frames[depth] & ~TS_GUESSED;
		const struct ts_region *region = find_region(address);

		hash = ts_mix(hash, region ? function_start(region, address) : address);
	}
	return hash;
}

/* Whether the frames from `depth` on are what the frame before them, at `sp`, has had of late. */
static bool has_steady_callers(u32 depth, u64 sp)
{
	u64 frame = hash_of_functions(ts_mix((u64)state.walk->live_tid, sp), depth - 1, depth);

	return note_callers(&state.history, frame, hash_of_functions(0, depth, state.walk->depth));
}

static int walk_from_start(u32 depth, s32 live_tid)
{
	state.budget = BUDGET;
	state.has_used_hint = false;
	state.furthest_read = 0;
	state.loop_count = 0;
	state.live.tid = live_tid;
	state.live.size = 0;
	state.walk->hint_count = 0;
	return walk_from(state.walk->cursor, depth, false);
}

/*
 * Completes a walk that has run past its copy, from the thread's present stack. Outer frames last
 * long, so they are likely to be still there. The result stands only if the first of them calls the
 * last one in the copy, the others lead to the root, and that frame's callers do not keep changing.
 * The first of them is marked as guessed.
 */
static int complete_from_live_stack(u32 first_depth)
{
	struct ts_walk *walk = state.walk;
	u32 depth = walk->depth;
	u64 last = walk->frames[depth - 1], sp = walk->cursor.registers[TS_SP], last_sp = state.last_sp;
	int end = walk_from_start(first_depth, walk->live_tid);

	if (end == TS_NEED_TABLE || end == TS_NEED_RULE)
		return end;
	make_present(walk->live_tid, sp + walk->stack_size, sp + walk->asked_size);
	if ((end == TS_END_ROOT || end == TS_END_DEPTH) && walk->depth > depth &&
	    walk->frames[depth - 1] == last && is_caller(depth) && has_steady_callers(depth, last_sp)) {
		walk->frames[depth] |= TS_GUESSED;
		return end;
	}
	return walk_from_start(first_depth, 0);
}

int ts_walk(struct ts_walk *walk)
{
	u32 first_depth = walk->depth;

	state.walk = walk;
	int end = walk_from_start(first_depth, 0);

	if (end == TS_END_COPY && walk->live_tid)
		end = complete_from_live_stack(first_depth);
	walk->stack_need = 0;
	if (end == TS_END_ROOT || end == TS_END_DEPTH)
		walk->stack_need = (u32)state.furthest_read;
	else if (end == TS_END_COPY)
		walk->stack_need = (u32)walk->stack_size + 8;
	/* A hint can be wrong at an address for which it was not confirmed. */
	return state.has_used_hint && !is_plausible_end(end) ? TS_NEED_RULE : end;
}
