/* SPDX-License-Identifier: BSD-3-Clause */
/* Timers around the calls that a wrapper passes on to a library. */
#include "timer_stack.h"

struct ts_total *open_wrapped(struct thread *thread, struct name *name, struct caller caller)
{
	struct call call = {(u64)name, caller.sp, caller.pc, BY_WRAPPER};

	if (UNLIKELY(!name)) {
		ADD(process.arena->counts.calls_lost, 1);
		return NULL;
	}
	close_gone(thread, call);
	const struct ts_total *outer = thread->top;

	open_timer(thread, call, true);
	if (UNLIKELY(thread->top == outer)) {
		struct ts_total *flat = flat_of(thread, call.subject);

		/* Its end is known by its row, so there is no stop to swallow. */
		if (flat)
			flat->skipped = 0;
		return NULL;
	}
	return thread->top;
}

void close_wrapped(struct thread *thread, struct ts_total *opened)
{
	struct ts_total *row = thread->top, *gone = NULL;

	if (row == opened)
		return close_top(thread, read_clock());
	for (; row->frame.context && row != opened; row = outer_of(row))
		if (row->frame.sp)
			gone = row;
	/* In a forked child, or after a switch of stacks, it is not open. */
	if (row != opened)
		return;
	if (gone)
		abandon_down_to(thread, gone);
	close_overlapped(thread, opened);
}

struct ts_total *open_wrapped_under(struct thread *thread, struct name *name, u64 parent)
{
	/* `parent` takes the place of a call site in the key that open_timer() will look for. */
	u64 own = context_of(thread), subject = (u64)name;
	u64 key = ts_context_word(parent ? mix(hash_of(own, subject), parent) : hash_of(own, subject), own);

	if (UNLIKELY(name && !*place_of(thread, key))) {
		struct ts_total *flat = row_for(thread, TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, subject, name);
		struct ts_total *row = flat ? add_row(thread, TS_KIND_TIMER, key, parent, subject, name, 0) : NULL;

		if (row)
			row->flat = flat, flat->is_wrapper = true;
	}
	return open_wrapped(thread, name, (struct caller){0, parent});
}
