/* SPDX-License-Identifier: BSD-3-Clause */
/* Timers around the calls that a wrapper passes on to a library. */
#include "../core/timer_stack.h"

#include "wrapped.h"

static __attribute__((noinline)) struct ts_total *open_slowly(struct thread *thread, struct name *name,
							      struct caller caller)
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

		/* A wrapper closes its timer by the row, so no later stop has to be skipped. */
		if (flat)
			flat->skipped = 0;
		return NULL;
	}
	return thread->top;
}

struct ts_total *open_wrapped(struct thread *thread, struct name *name, struct caller caller)
{
	u64 parent = thread->top->frame.context, hash = hash_of(parent, (u64)name);
	struct ts_total *row = *place_of(thread, ts_context_word(caller.pc ? mix(hash, caller.pc) : hash, parent));
	struct moment now;

	if (UNLIKELY(!row || thread->quick_in != thread->admitted_in || thread->slot->probe_context ||
		     may_have_gone_functions(thread, caller.sp) || row->flat->state | row->flat->skipped ||
		     !read_running_clock(&now)))
		return open_slowly(thread, name, caller);
	open_row(thread, row, (struct call){(u64)name, caller.sp, caller.pc, BY_WRAPPER}, now);
	return row;
}

void close_wrapped(struct thread *thread, struct ts_total *opened)
{
	struct ts_total *row = thread->top, *gone = NULL;
	struct moment now;

	if (row == opened && thread->quick_in == thread->admitted_in && read_running_clock(&now))
		return close_innermost(thread, now);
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

void open_wrapped_under(struct thread *thread, struct name *name, u64 parent, bool is_new_call)
{
	/* `parent` takes the place of a call site in the key that open_timer() will look for. */
	u64 own = context_of(thread), subject = (u64)name, hash = hash_of(own, subject);
	u64 key = ts_context_word(parent ? mix(hash, parent) : hash, own);
	struct ts_total *row = *place_of(thread, key);

	if (UNLIKELY(!row)) {
		struct ts_total *flat = name ? row_for(thread, TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, subject, name) : NULL;

		if (!flat || !(row = add_row(thread, TS_KIND_TIMER, key, parent, subject, name, 0))) {
			ADD(process.arena->counts.calls_lost, flat || !name);
			return;
		}
		row->flat = flat, flat->is_wrapper = true;
	}
	open_timer(thread, (struct call){subject, 0, parent, BY_WRAPPER}, is_new_call);
	/* If an overlap reopens the row, `parent` must not be taken for a call site's address. */
	row->return_address = 0;
}
