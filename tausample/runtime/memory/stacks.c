/* SPDX-License-Identifier: BSD-3-Clause */
/* Walks the calling thread's stack. Wrong unwind data can cut a walk short, but cannot fault. */
#include "../frames.h"
#include "../own_rules.h"
#include "x86_64.h"

#define CACHED_RULES 8192
#define KNOWN_PAGES 32
#define BEING_WRITTEN 1

/* A reader checks the tag before and after it copies from here. */
static struct cached {
	u64 tag;
	struct step {
		s32 cfa_offset, fp_offset; /* the second is 0 if the frame pointer is not saved */
		u16 mark;
		bool is_plain, is_from_fp;
	} step;
	struct ts_rule rule;
} cache[CACHED_RULES];
static const struct step ONLY_FRAME_POINTER = {16, -16, .is_plain = true, .is_from_fp = true};
static u32 unloads;
static THREAD_LOCAL u64 readable_pages[KNOWN_PAGES]; /* each one's last word */

INLINE int ts_read(u64 address, u64 *value)
{
	u64 *known = &readable_pages[address / PAGE_BYTES % KNOWN_PAGES];
	u64 last_word = address | (PAGE_BYTES - sizeof(u64)); /* equals none unless it is aligned */

	if (UNLIKELY(*known != last_word)) {
		if (address % sizeof(u64) || !is_readable((const u64 *)last_word))
			return -1;
		*known = last_word;
	}
	*value = *(const u64 *)address;
	return 0;
}

#define TS_STEP_FUNCTION static
#include "../../symbolize/unwind/step.h"

void forget_rules(void)
{
	ADD(unloads, 1);
}

static RARE struct step learn(u64 address, u64 tag, struct cached *pair, struct ts_rule *rule)
{
	struct object object = {.start = NULL};
	bool is_loaded = find_object(address, &object);

	*rule = find_rule(&object, address);
	/* The loader's entry point, which runs the libraries' constructors, has no rule. */
	if (rule->kind == TS_RULE_NONE && object.is_loader)
		rule->kind = TS_RULE_ROOT;
	struct step step = {rule->cfa_offset, rule->how[TS_FP_COLUMN] == TS_SAME ? 0 : rule->offset[TS_FP_COLUMN],
			    object.mark, is_plain(rule), rule->cfa_register == TS_FP};
	bool is_first_in_use = pair->tag && (pair->tag ^ tag) >> TS_MARK_SHIFT == 0;
	struct cached *place = pair + is_first_in_use;
	u64 old = LOAD(place->tag);

	/* A library may yet be loaded where there is none now. */
	if (is_loaded && old != BEING_WRITTEN && CLAIM(place->tag, old, BEING_WRITTEN)) {
		place->step = step, place->rule = *rule;
		STORE(place->tag, tag);
	}
	return step;
}

/* Fills `rule` unless the step is plain and that is enough. */
INLINE struct step step_at(u64 address, u64 era, struct ts_rule *rule, bool needs_rule)
{
	struct cached *pair = &cache[mix(address, 0) % (CACHED_RULES / 2) * 2];
	u64 tag = address | era;
	const struct cached *place = pair + (pair->tag != tag);

	if (LOAD(place->tag) == tag) {
		struct step step = place->step;

		if (needs_rule || UNLIKELY(!step.is_plain))
			*rule = place->rule;
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		if (LOAD(place->tag) == tag)
			return step;
	}
	return learn(address, tag, pair, rule);
}

/*
 * A frame that is there already closes a cycle, which is dropped; otherwise a recursion over a tree
 * would have a path for each node. `seen` has a bit for each frame. False if the path is full.
 */
INLINE bool add_frame(struct path *path, u64 *seen, u64 frame)
{
	u64 bit = 1ULL << mix(frame, 0) % 64;

	for (u32 at = 0; *seen & bit && at < path->depth; at++) {
		if (path->frames[at] == frame) {
			path->depth = at + 1;
			return true;
		}
	}
	if (UNLIKELY(path->depth == TS_LONGEST_PATH))
		return false;
	*seen |= bit;
	path->frames[path->depth++] = frame;
	return true;
}

INLINE bool is_code_address(u64 address)
{
	return address >= PAGE_BYTES && !(address >> TS_MARK_SHIFT);
}

/* It follows only the stack and frame pointers. */
static int walk_quickly(const struct heap_call *call, u64 era, struct path *path)
{
	u64 address = call->caller.pc - 1, sp = call->caller.sp + sizeof(u64), fp = call->fp, seen = 0;
	struct ts_rule rule;

	for (u32 steps = 0; steps < TS_MAX_FRAMES; steps++) {
		if (UNLIKELY(!is_code_address(address)))
			return TS_END_UNMAPPED;
		struct step step = step_at(address, era, &rule, false);

		if (!add_frame(path, &seen, address | (u64)step.mark << TS_MARK_SHIFT))
			break;
		/* The compiler's stub that runs a library's destructors has no rule, but such a frame. */
		if (UNLIKELY(!step.is_plain) && rule.kind == TS_RULE_NONE && fp == sp)
			step = ONLY_FRAME_POINTER;
		if (step.is_plain) {
			sp = (step.is_from_fp ? fp : sp) + step.cfa_offset;
			if (ts_read(sp - sizeof(u64), &address) || (step.fp_offset && ts_read(sp + step.fp_offset, &fp)))
				return TS_END_BAD_FRAME;
			address--;
			continue;
		}
		if (rule.kind == TS_RULE_ROOT)
			return TS_END_ROOT;
		struct ts_cursor cursor = {.pc = address + 1, .known = 1 << TS_SP | 1 << TS_FP}, caller;

		cursor.registers[TS_SP] = sp, cursor.registers[TS_FP] = fp;
		int end = ts_step(&cursor, &rule, &caller);

		if (end != TS_CONTINUE)
			return end;
		if (ts_register_value(&caller, TS_FP, &fp))
			return TS_END_BAD_FRAME;
		address = ts_lookup_address(&caller), sp = caller.registers[TS_SP];
	}
	return TS_END_DEPTH;
}

/* For frames that are found through other registers. It has to start here to know those. */
static __attribute__((noinline)) int walk_fully(const struct heap_call *call, u64 era, struct path *path)
{
	struct ts_cursor cursor, caller;
	struct ts_rule rule;
	u64 seen = 0;

	read_own_registers(&cursor);
	for (u32 steps = 0; steps < TS_MAX_FRAMES; steps++, cursor = caller) {
		u64 address = ts_lookup_address(&cursor);

		if (!is_code_address(address))
			return TS_END_UNMAPPED;
		u64 mark = step_at(address, era, &rule, true).mark;
		bool is_ours = !path->depth && cursor.registers[TS_SP] <= call->caller.sp;

		if (!is_ours && !add_frame(path, &seen, address | mark << TS_MARK_SHIFT))
			break;
		int end = ts_step(&cursor, &rule, &caller);

		if (end != TS_CONTINUE)
			return end;
	}
	return TS_END_DEPTH;
}

void walk_stack(const struct heap_call *call, struct path *path)
{
	u64 era = (u64)LOAD(unloads) << TS_MARK_SHIFT;

	path->depth = 0;
	int end = walk_quickly(call, era, path);

	if (UNLIKELY(end == TS_END_BAD_FRAME)) {
		path->depth = 0;
		end = walk_fully(call, era, path);
	}
	if (UNLIKELY(end != TS_END_ROOT))
		path->frames[path->depth++] = TS_CUT_FRAME;
}
