/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Walks the calling thread's stack for each allocation and free, with a cache of unwind rules by
 * address. Wrong unwind data can cut a walk short, but cannot cause a fault.
 */
#include "paths.h"

#include "../guest/guest.h"
#include "../python/python.h"
#include "../unwind/local_walk.h"

#define CACHED_RULES 8192
#define KNOWN_PAGES 32
#define BEING_WRITTEN 1

/* The cache of rules, which has no lock: a reader checks the tag before and after it copies an element. */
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

/* What a walk needs, which is too much for the program's stack. Each entry of the arena has one. */
struct walker {
	u64 owner;			 /* when the entry's present thread started */
	u64 readable_pages[KNOWN_PAGES]; /* for can_read_word() */
	struct ts_rule rule;
	struct ts_cursor cursor, caller;
	struct path path;
	struct native_stack native; /* only where Python frames are to join it */
};

static char *walkers[TS_MAX_THREADS];
static __thread struct walker *thread_walker __attribute__((tls_model("initial-exec")));

INLINE int ts_read(u64 address, u64 *value)
{
	if (!can_read_word(address, &thread_walker->readable_pages[address / PAGE_BYTES % KNOWN_PAGES]))
		return -1;
	*value = *(const u64 *)address;
	return 0;
}

#define TS_STEP_FUNCTION static
#include "../../symbolize/unwind/step.h"

void forget_rules(void)
{
	ADD(unloads, 1);
}

/* The search for one address's rule, which takes a few KB of stack. */
struct rule_search {
	u64 address, tag;
	struct cached *pair;
	struct step step;
};

static void find_and_cache(void *data)
{
	struct rule_search *search = data;
	struct cached *pair = search->pair;
	struct ts_rule *rule = &thread_walker->rule;
	struct object object = {.start = NULL};
	u64 address = search->address, tag = search->tag;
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
	search->step = step;
}

static RARE struct step look_up_rule(u64 address, u64 tag, struct cached *pair)
{
	struct rule_search search = {.address = address, .tag = tag, .pair = pair};

	thread_walker->rule.kind = TS_RULE_NONE;
	run_on_private_stack(find_and_cache, &search);
	return search.step;
}

/*
 * Returns the step for an address. It also fills the walker's rule, unless the step is plain and no
 * rule is needed.
 */
INLINE struct step step_at(u64 address, u64 cache_epoch, bool needs_rule)
{
	struct cached *pair = &cache[mix(address, 0) % (CACHED_RULES / 2) * 2];
	u64 tag = address | cache_epoch;
	const struct cached *place = pair + (pair->tag != tag);

	if (LOAD(place->tag) == tag) {
		struct step step = place->step;

		if (needs_rule || UNLIKELY(!step.is_plain))
			thread_walker->rule = place->rule;
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		if (LOAD(place->tag) == tag)
			return step;
	}
	return look_up_rule(address, tag, pair);
}

/* Gives a frame to `native` if there is one, and else to the path. Returns false if that is full. */
INLINE bool keep_frame(struct path *path, struct native_stack *native, u64 *seen, u64 frame)
{
	if (!native)
		return add_frame(path, seen, frame, 0);
	native->frames[native->depth++] = frame;
	return true;
}

INLINE bool is_code_address(u64 address)
{
	return address >= PAGE_BYTES && !(address >> TS_MARK_SHIFT);
}

/* The usual walk, which follows only the stack and frame pointers. Returns a ts_end. */
INLINE int walk_quickly(const struct heap_call *call, u64 cache_epoch, struct path *path, struct native_stack *native)
{
	u64 address = call->caller.pc - 1, sp = call->caller.sp + sizeof(u64), fp = call->fp, seen = 0;
	const struct ts_rule *rule = &thread_walker->rule;
	struct ts_cursor *cursor = &thread_walker->cursor, *caller = &thread_walker->caller;

	for (u32 steps = 0; steps < TS_MAX_FRAMES; steps++) {
		if (UNLIKELY(!is_code_address(address)))
			return TS_END_UNMAPPED;
		struct step step = step_at(address, cache_epoch, false);

		if (!keep_frame(path, native, &seen, address | (u64)step.mark << TS_MARK_SHIFT))
			break;
		/* The compiler's stub that runs a library's destructors has no rule, but such a frame. */
		if (UNLIKELY(!step.is_plain) && rule->kind == TS_RULE_NONE && fp == sp)
			step = ONLY_FRAME_POINTER;
		if (step.is_plain) {
			sp = (step.is_from_fp ? fp : sp) + step.cfa_offset;
			if (ts_read(sp - sizeof(u64), &address) || (step.fp_offset && ts_read(sp + step.fp_offset, &fp)))
				return TS_END_BAD_FRAME;
			address--;
			continue;
		}
		if (rule->kind == TS_RULE_ROOT)
			return TS_END_ROOT;
		cursor->pc = address + 1, cursor->known = 1 << TS_SP | 1 << TS_FP;
		cursor->in_memory = cursor->exact = cursor->guessed = 0;
		cursor->registers[TS_SP] = sp, cursor->registers[TS_FP] = fp;
		int end = ts_step(cursor, rule, caller);

		if (end != TS_CONTINUE)
			return end;
		if (ts_register_value(caller, TS_FP, &fp))
			return TS_END_BAD_FRAME;
		address = ts_lookup_address(caller), sp = caller->registers[TS_SP];
	}
	return TS_END_DEPTH;
}

/*
 * The walk for stacks with a frame that is found through another register. It has to start in this
 * function, where all the registers are known.
 */
static __attribute__((noinline)) int walk_fully(const struct heap_call *call, u64 cache_epoch, struct path *path,
						struct native_stack *native)
{
	struct ts_cursor *cursor = &thread_walker->cursor, *caller = &thread_walker->caller;
	u64 seen = 0;
	bool is_ours = true;

	capture_registers(cursor, TS_CALLEE_SAVED);
	for (u32 steps = 0; steps < TS_MAX_FRAMES; steps++, *cursor = *caller) {
		u64 address = ts_lookup_address(cursor);

		if (!is_code_address(address))
			return TS_END_UNMAPPED;
		u64 mark = step_at(address, cache_epoch, true).mark;

		is_ours &= cursor->registers[TS_SP] <= call->caller.sp;
		if (!is_ours && !keep_frame(path, native, &seen, address | mark << TS_MARK_SHIFT))
			break;
		int end = ts_step(cursor, &thread_walker->rule, caller);

		if (end != TS_CONTINUE)
			return end;
	}
	return TS_END_DEPTH;
}

static RARE struct walker *take_over(char **place, u64 owner)
{
	map_once(place, sizeof(struct walker));
	struct walker *walker = (void *)*place;

	for (u32 index = 0; walker && index < KNOWN_PAGES; index++)
		STORE(walker->readable_pages[index], 0);
	if (walker)
		walker->owner = owner;
	return walker;
}

/* Fills an empty path, and returns a ts_end. */
INLINE int walk_natively(const struct heap_call *call, u64 cache_epoch, struct path *path)
{
	int end = walk_quickly(call, cache_epoch, path, NULL);

	if (!UNLIKELY(end == TS_END_BAD_FRAME))
		return end;
	path->depth = 0;
	return walk_fully(call, cache_epoch, path, NULL);
}

/* The same in a process with an interpreter. */
static __attribute__((noinline)) int walk_with_python(struct thread *thread, const struct heap_call *call,
						      u64 cache_epoch, struct path *path)
{
	struct native_stack *native = &thread_walker->native;

	native->depth = 0;
	native->end = walk_quickly(call, cache_epoch, path, native);
	if (UNLIKELY(native->end == TS_END_BAD_FRAME)) {
		native->depth = 0;
		native->end = walk_fully(call, cache_epoch, path, native);
	}
	return make_python_path(thread, native, path);
}

struct path *walk_stack(struct thread *thread, const struct heap_call *call)
{
	char **place = &walkers[thread->entry - process.arena->entries];
	struct walker *walker = (void *)*place;

	if (UNLIKELY(!walker || walker->owner != thread->entry->started) && !(walker = take_over(place, thread->entry->started)))
		return NULL;
	struct path *path = &walker->path;
	u64 cache_epoch = (u64)LOAD(unloads) << TS_MARK_SHIFT;

	thread_walker = walker;
	path->depth = 0;
	int end = UNLIKELY(has_python()) ? walk_with_python(thread, call, cache_epoch, path) :
					   walk_natively(call, cache_epoch, path);

	if (UNLIKELY(end != TS_END_ROOT))
		path->frames[path->depth++] = TS_CUT_FRAME;
	return path;
}
