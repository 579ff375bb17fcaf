/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Walks a user stack with the unwind tables in BPF's maps. */
#pragma once

#include "shared.h"

INLINE int ts_read(u64 address, u64 *value)
{
	return bpf_probe_read_user(value, sizeof(*value), address) != 0;
}

#define TS_STEP_FUNCTION GLOBAL
#include "../../symbolize/unwind/step.h"

#define RULE_CACHE_ENTRIES 1024
#define ROW_SEARCH_STEPS 24
/* Marks a heuristic rule. A better one may replace it, so it is not cached. */
#define HINTED (1u << 31)

#define WINDOW_BYTES 512
#define QUICK_FRAMES_A_CALL 4

/* All that the quick walk needs of a rule, unless the shape is OTHER. */
enum shape { OTHER, ROOT, FROM_SP, FROM_FP };

struct cached_rule {
	u64 address;
	u32 generation;
	u32 rule;
	s32 cfa_offset;
	short fp_offset; /* from the CFA; 0 if it is not saved */
	u16 shape;
};

/* The quick walk's registers, and the piece of the stack that it has read. */
struct quick_walk {
	u64 address, sp, fp, fp_is_in_memory;
	u64 window_start, window_size;
	u64 window[WINDOW_BYTES / 8];
};

/* One CPU's working memory. Its users run with interrupts off, so only an NMI can find it busy. */
struct scratch {
	struct ts_cursor cursor, caller;
	u32 image, depth, end, guessed;
	u64 hash, is_busy;
	u64 python_steps; /* what the walk of Python frames took */
	struct quick_walk quick;
	struct machine_registers registers;
	struct ts_sample preempted;
	struct ts_chain chain;
	struct ts_stack_copy_sample deferred;
	u8 slack[PAGE_BYTES]; /* the verifier cannot see that a page-wise copy stays inside */
	struct cached_rule cache[RULE_CACHE_ENTRIES];
};

MAP(ts_scratch, ARRAY, u32, struct scratch, 1, 0);
MAP(ts_spaces, HASH, u32, struct ts_space, 16384, BPF_F_NO_PREALLOC);
MAP(ts_rows, ARRAY, u32, struct ts_row, 1, BPF_F_MMAPABLE);
MAP(ts_rules, ARRAY, u32, struct ts_rule, 1, BPF_F_MMAPABLE);
MAP(ts_hints, HASH, struct ts_hint_key, u32, 65536, BPF_F_NO_PREALLOC);

INLINE struct scratch *own_scratch(void)
{
	return element(&ts_scratch, bpf_get_smp_processor_id());
}

/*
 * Returns the index of the row for an address. A table's first row is at address 0, so there always is
 * one.
 */
GLOBAL u32 ts_search_rows(u32 first, u32 count, u32 address)
{
	for (u32 step = 0; step < ROW_SEARCH_STEPS && count > 1; step++) {
		u32 half = count / 2;
		const struct ts_row *row = element(&ts_rows, first + half);

		if (!row)
			break;
		/* Arithmetic in place of a branch leaves the verifier one path. */
		first += half & ~(((s64)address - (s64)row->address) >> 63);
		count -= half;
	}
	return first;
}

/* Returns the index of the unwind rule for an address in a process image, or 0 if there is none. */
GLOBAL u32 ts_find_rule(u32 image, u64 address)
{
	const struct ts_space *space = bpf_map_lookup_elem(&ts_spaces, &image);
	u64 index = 0;

	if (!space)
		return 0;
	/* Unused mappings start above every address. */
	for (u32 half = TS_MAX_MAPPINGS / 2; half; half /= 2) {
		u64 middle = index + half;

		OPAQUE(middle);
		index += half & ~((s64)(address - space->mappings[middle % TS_MAX_MAPPINGS].start) >> 63);
	}
	OPAQUE(index);
	const struct ts_mapping *mapping = &space->mappings[index % TS_MAX_MAPPINGS];

	if (address < mapping->start || address >= mapping->end)
		return 0;
	struct ts_hint_key key = {mapping->first_row, address - mapping->table_base, 0};
	const struct ts_row *row =
		element(&ts_rows, ts_search_rows(mapping->first_row, mapping->row_count, key.address));

	if (!row || row->rule)
		return row ? row->rule : 0;
	const u32 *hint = bpf_map_lookup_elem(&ts_hints, &key);

	if (!hint) {
		key = (struct ts_hint_key){mapping->first_row, row->address, 1};
		hint = bpf_map_lookup_elem(&ts_hints, &key);
	}
	return hint ? *hint | HINTED : 0;
}

INLINE u32 shape_of(const struct ts_rule *rule)
{
	u32 fp = rule->how[TS_FP_COLUMN];
	s32 fp_offset = rule->offset[TS_FP_COLUMN];

	if (rule->kind == TS_RULE_ROOT)
		return ROOT;
	if (rule->kind != TS_RULE_OFFSET || rule->guessed || rule->how[TS_SP_COLUMN] != TS_SAME ||
	    rule->how[TS_RETURN_COLUMN] != TS_AT_CFA || rule->offset[TS_RETURN_COLUMN] != -8 ||
	    (fp != TS_SAME && (fp != TS_AT_CFA || !fp_offset || fp_offset != (short)fp_offset)))
		return OTHER;
	return rule->cfa_register == TS_SP ? FROM_SP : rule->cfa_register == TS_FP ? FROM_FP : OTHER;
}

INLINE struct cached_rule *cache_entry(struct scratch *scratch, u64 address)
{
	return &scratch->cache[mix(0, address) % RULE_CACHE_ENTRIES];
}

INLINE int holds(const struct cached_rule *cached, const struct scratch *scratch, u64 address)
{
	return cached->address == address && cached->generation == scratch->deferred.sample.generation;
}

/* Returns what ts_find_rule does, and caches the rule unless it is a heuristic one. */
GLOBAL u32 ts_cache_rule(u64 address)
{
	struct scratch *scratch = own_scratch();

	if (!scratch)
		return 0;
	u32 index = ts_find_rule(scratch->image, address);
	const struct ts_rule *rule = index && !(index & HINTED) ? element(&ts_rules, index) : NULL;

	if (rule)
		*cache_entry(scratch, address) = (struct cached_rule){
			address, scratch->deferred.sample.generation, index, rule->cfa_offset,
			rule->how[TS_FP_COLUMN] == TS_SAME ? 0 : rule->offset[TS_FP_COLUMN], shape_of(rule)};
	return index;
}

/*
 * Notes the cursor's frame, and moves the cursor to the caller. Returns nonzero when the walk is over.
 */
GLOBAL int ts_walk_frame(void)
{
	struct scratch *scratch = own_scratch();

	if (!scratch)
		return 1;
	u64 address = ts_lookup_address(&scratch->cursor), frame = ts_frame_of(&scratch->cursor);
	const struct cached_rule *cached = cache_entry(scratch, address);
	u32 depth = scratch->depth++, rule = cached->rule;

	scratch->deferred.frames[depth % TS_MAX_FRAMES] = frame;
	scratch->guessed |= scratch->cursor.guessed;
	if (depth) {
		scratch->chain.frames[(depth - 1) % TS_MAX_FRAMES] = frame;
		scratch->hash = mix(scratch->hash, frame);
	}
	if (!holds(cached, scratch, address))
		rule = ts_cache_rule(address);
	int end = ts_step(&scratch->cursor, element(&ts_rules, rule & ~HINTED), &scratch->caller);

	if (end != TS_CONTINUE) {
		scratch->end = end;
		return 1;
	}
	scratch->cursor = scratch->caller;
	return 0;
}

static long walk_frame(u32 iteration, void *unused)
{
	long over = ts_walk_frame();

	OPAQUE(over); /* the verifier must see that the result is 0 or 1 */
	return over & 1;
}

/*
 * Returns a word of the stack, or 0 if it cannot be read. One read costs as much as some hundred bytes
 * more, so this reads a whole window.
 */
INLINE u64 stack_word(struct quick_walk *walk, u64 address)
{
	u64 offset = address - walk->window_start;

	if (offset >= walk->window_size || offset % 8) {
		u64 size = PAGE_BYTES - address % PAGE_BYTES;

		OPAQUE(size);
		if (size > WINDOW_BYTES)
			size = WINDOW_BYTES;
		if (address % 8 || bpf_probe_read_user(walk->window, size, address))
			return 0;
		walk->window_start = address, walk->window_size = size, offset = 0;
	}
	OPAQUE(offset);
	return walk->window[offset / 8 % (WINDOW_BYTES / 8)];
}

/*
 * A faster ts_step, for the rules that nearly all code has. Returns nonzero at the root, and at
 * anything unusual.
 */
INLINE int quick_frame(struct scratch *scratch)
{
	struct quick_walk *walk = &scratch->quick;
	u64 address = walk->address;
	const struct cached_rule *cached = cache_entry(scratch, address);
	u32 depth = scratch->depth++;

	if (depth) {
		scratch->chain.frames[(depth - 1) % TS_MAX_FRAMES] = address;
		scratch->hash = mix(scratch->hash, address);
	}
	if (!holds(cached, scratch, address))
		ts_cache_rule(address);
	if (!holds(cached, scratch, address) || cached->shape == OTHER)
		return 1;
	if (cached->shape == ROOT) {
		scratch->end = TS_END_ROOT;
		return 1;
	}
	if (cached->shape == FROM_FP && walk->fp_is_in_memory) {
		walk->fp = stack_word(walk, walk->fp);
		walk->fp_is_in_memory = 0;
	}
	u64 cfa = (cached->shape == FROM_FP ? walk->fp : walk->sp) + cached->cfa_offset;

	if (cfa <= walk->sp)
		return 1;
	if (cached->fp_offset && cfa + cached->fp_offset >= walk->sp) {
		walk->fp = cfa + cached->fp_offset;
		walk->fp_is_in_memory = 1;
	}
	walk->sp = cfa;
	walk->address = stack_word(walk, cfa - 8) - 1;
	return 0;
}

/*
 * Walks several frames in one call: where the kernel guards against speculation, a return costs more
 * than a frame does.
 */
GLOBAL int ts_quick_frames(void)
{
	struct scratch *scratch = own_scratch();

	for (u32 frame = 0; frame < QUICK_FRAMES_A_CALL; frame++)
		if (!scratch || quick_frame(scratch))
			return 1;
	return 0;
}

static long quick_frames(u32 iteration, void *unused)
{
	long over = ts_quick_frames();

	OPAQUE(over);
	return over & 1;
}

INLINE void begin_walk(struct scratch *scratch, const struct tracee *tracee)
{
	scratch->hash = mix(0, tracee->image);
	scratch->depth = scratch->guessed = 0;
	scratch->end = TS_END_DEPTH;
}

/* Walks from deferred.cursor, and leaves the frames, their hash and how the walk ended in `scratch`. */
INLINE void walk_user_stack(struct scratch *scratch, const struct tracee *tracee)
{
	const struct ts_space *space;

	scratch->image = tracee->image;
	space = bpf_map_lookup_elem(&ts_spaces, &scratch->image);
	if (!space) {
		scratch->image = tracee->inherited_image;
		space = bpf_map_lookup_elem(&ts_spaces, &scratch->image);
	}
	scratch->deferred.sample.generation = space ? space->generation : 0;
	begin_walk(scratch, tracee);
	scratch->quick.address = ts_lookup_address(&scratch->deferred.cursor);
	scratch->quick.sp = scratch->deferred.cursor.registers[TS_SP];
	scratch->quick.fp = scratch->deferred.cursor.registers[TS_FP];
	scratch->quick.fp_is_in_memory = scratch->quick.window_size = 0;
	bpf_loop(TS_MAX_FRAMES / QUICK_FRAMES_A_CALL, quick_frames, NULL, 0);
	if (scratch->end == TS_END_ROOT)
		return;
	begin_walk(scratch, tracee);
	scratch->cursor = scratch->deferred.cursor;
	bpf_loop(TS_MAX_FRAMES, walk_frame, NULL, 0);
}
