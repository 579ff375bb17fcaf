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
/* Marks a rule that came from a hint: a better one may replace it, so it is not cached. */
#define HINTED (1u << 31)

struct cached_rule {
	u64 address;
	u32 generation;
	u32 rule;
};

/* One CPU's working memory. Its users run with interrupts off, so only an NMI can find it busy. */
struct scratch {
	struct ts_cursor cursor, caller;
	u32 image, depth, end, guessed;
	u64 hash, is_busy;
	struct machine_registers registers;
	struct ts_sample preempted;
	struct ts_chain chain;
	struct ts_late_sample late;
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

/* The index of the row that applies. A table's first is at address 0, so there always is one. */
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

/* Notes the cursor's frame and moves it to the caller. Nonzero when the walk is over. */
GLOBAL int ts_walk_frame(void)
{
	struct scratch *scratch = own_scratch();

	if (!scratch)
		return 1;
	u64 address = ts_lookup_address(&scratch->cursor), frame = ts_frame_of(&scratch->cursor);
	struct cached_rule *cached = &scratch->cache[mix(0, address) % RULE_CACHE_ENTRIES];
	u32 depth = scratch->depth++, generation = scratch->late.sample.generation, rule = cached->rule;

	scratch->late.frames[depth % TS_MAX_FRAMES] = frame;
	scratch->guessed |= scratch->cursor.guessed;
	if (depth) {
		scratch->chain.frames[(depth - 1) % TS_MAX_FRAMES] = frame;
		scratch->hash = mix(scratch->hash, frame);
	}
	if (cached->address != address || cached->generation != generation) {
		rule = ts_find_rule(scratch->image, address);
		if (rule && !(rule & HINTED))
			*cached = (struct cached_rule){address, generation, rule};
	}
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

/* Walks from late.cursor and leaves the frames, their hash and the end in `scratch`. */
INLINE void walk_user_stack(struct scratch *scratch, const struct member *member)
{
	const struct ts_space *space;

	scratch->image = member->image;
	space = bpf_map_lookup_elem(&ts_spaces, &scratch->image);
	if (!space) {
		scratch->image = member->inherited_image;
		space = bpf_map_lookup_elem(&ts_spaces, &scratch->image);
	}
	scratch->late.sample.generation = space ? space->generation : 0;
	scratch->cursor = scratch->late.cursor;
	scratch->hash = mix(0, member->image);
	scratch->depth = scratch->guessed = 0;
	scratch->end = TS_END_DEPTH;
	bpf_loop(TS_MAX_FRAMES, walk_frame, NULL, 0);
}
