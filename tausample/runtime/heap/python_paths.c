/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Puts a thread's Python frames into an allocation's path, by the rules of symbolize/python/interleaving.py.
 * That cannot wait for the collector: with the interpreter's own frames in them, and no recursion folded,
 * the paths of a few imports would fill the table of sites.
 */
#include "paths.h"

#include "../core/workspace.h"
#include "../python/python.h"

enum role { FOREIGN, INTERPRETER, LOOP };

/* A path as it grows outwards. */
struct growing_path {
	struct path *path;
	u64 seen;
	u32 first_native; /* the frame after the last Python one */
	u32 users_line;	  /* the user's innermost, or 0 until there is one */
	bool has_users_line, is_full;
};

static u64 address_of(u64 frame)
{
	return frame & ((1ULL << TS_MARK_SHIFT) - 1);
}

static enum role role_of(u64 frame)
{
	const struct ts_code_range *range = python_lines->ranges, *end = range + python_lines->range_count;
	u64 address = address_of(frame);

	for (; range < end; range++)
		if (address - range->start < range->end - range->start)
			return range->is_loop ? LOOP : INTERPRETER;
	return FOREIGN;
}

/* A native frame that recurs beyond a Python frame, as libffi's would, is no recursion. */
static void add_native(struct growing_path *growing, u64 frame)
{
	if (!growing->is_full)
		growing->is_full = !add_frame(growing->path, &growing->seen, frame, growing->first_native);
}

/* The user's innermost line is never folded away, as it would be between two calls of one decorator. */
static void add_python(struct growing_path *growing, u64 frame)
{
	struct path *path = growing->path;

	if (growing->is_full || !LINE_OF(frame))
		return;
	growing->is_full = !add_frame(path, &growing->seen, LINE_OF(frame), growing->users_line);
	growing->first_native = path->depth;
	if (!growing->has_users_line && frame & FRAME_IS_USERS)
		growing->has_users_line = true, growing->users_line = path->depth - 1;
}

/* Adds the frames that one call of the loop runs, from `next` on. Returns the index after them. */
static u32 add_run(struct growing_path *growing, const struct own_frames *own, u32 next)
{
	while (next < own->depth) {
		add_python(growing, own->frames[next]);
		if (own->frames[next++] & FRAME_IS_ENTRY)
			break;
	}
	return next;
}

static u32 count_runs(const struct own_frames *own)
{
	u32 runs = 0;

	for (u32 at = 0; at < own->depth; at++)
		runs += !!(own->frames[at] & FRAME_IS_ENTRY);
	return runs;
}

/*
 * Returns how many native frames are a greenlet's own; 0 outside a greenlet. Beyond them are the stale ones of
 * whoever first switched to it. A loop that allocates is not idle, so any foreign code that has a loop
 * left over above it has switched stacks.
 */
static u32 depth_of_greenlet(const struct native_stack *native, u32 loops, u32 runs)
{
	u32 depth = 0;

	if (!runs || loops < runs)
		return 0;
	for (u32 met = 0; met < runs; depth++)
		met += role_of(native->frames[depth]) == LOOP;
	for (u32 at = depth; at < native->depth; at++) {
		enum role role = role_of(native->frames[at]);

		if (role == LOOP)
			break;
		if (role == FOREIGN && (loops > runs || is_in_greenlet(address_of(native->frames[at]))))
			return depth;
	}
	return 0;
}

/* Returns a ts_end. `loops` is the number of the evaluation loop's frames in `native`. */
static int interleave(struct path *path, const struct native_stack *native, u32 loops, const struct own_frames *own)
{
	struct growing_path growing = {.path = path};
	u32 runs = count_runs(own), own_depth = own->is_whole ? depth_of_greenlet(native, loops, runs) : 0;
	u32 depth = own_depth ?: native->depth;
	bool is_native_whole = own_depth || native->end == TS_END_ROOT;

	if (own_depth)
		loops = runs;
	/* The innermost loop may have yet to link its first frame, or have unlinked its last. */
	bool may_be_idle = is_native_whole && own->is_whole && loops > runs;
	u32 next = 0;

	for (u32 at = 0; at < depth; at++) {
		enum role role = role_of(native->frames[at]);

		if (role == LOOP) {
			next = may_be_idle ? next : add_run(&growing, own, next);
			while (!--loops && next < own->depth && is_native_whole)
				next = add_run(&growing, own, next);
			if (next == own->depth && !own->is_whole)
				return TS_END_DEPTH;
		}
		may_be_idle &= role == INTERPRETER;
		if (role == FOREIGN || python_lines->keeps_interpreter_frames)
			add_native(&growing, native->frames[at]);
	}
	/* Where the native walk was cut, the Python frames still lead to the root. */
	bool is_whole = is_native_whole || (own->is_whole && next < own->depth);

	while (next < own->depth)
		next = add_run(&growing, own, next);
	return is_whole && !growing.is_full ? TS_END_ROOT : TS_END_DEPTH;
}

int make_python_path(struct thread *thread, const struct native_stack *native, struct path *path)
{
	u32 loops = 0;
	u64 seen = 0;

	for (u32 at = 0; at < native->depth; at++)
		loops += role_of(native->frames[at]) == LOOP;
	struct own_frames *own = loops || native->end != TS_END_ROOT ? read_own_frames(thread, false) : NULL;

	if (own) {
		int end = interleave(path, native, loops, own);

		return_scratch(thread, own);
		return end;
	}
	for (u32 at = 0; at < native->depth; at++)
		if (!add_frame(path, &seen, native->frames[at], 0))
			return TS_END_DEPTH;
	return native->end;
}
