/* SPDX-License-Identifier: BSD-3-Clause */
/* The timer stack's slow paths: new contexts, limits, and starts and stops that do not pair. */
#include "timer_stack.h"

#include "trace.h"

static struct ts_total *new_context(struct thread *thread, u64 key, u64 parent, struct call call, u64 call_site)
{
	u64 subject = call.subject;
	struct name *name = !call.sp || call.hook == BY_WRAPPER ? (struct name *)subject : NULL;
	struct ts_total *flat = row_for(thread, TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, subject, name), *row = NULL;

	if (!flat || is_off(flat))
		return NULL;
	flat->is_wrapper |= call.hook == BY_WRAPPER;
	if ((parent & TS_DEPTH_BITS) < TS_MAX_TIMER_DEPTH)
		row = add_row(thread, TS_KIND_TIMER, key, parent, subject, name, call_site);
	if (row) {
		row->flat = flat;
	} else {
		flat->calls += read_clock().counts;
		flat->skipped++;
	}
	return row;
}

/* Adds BPF's counts of the thread to a row's. The trap makes BPF bring them up to date. */
static void count_row(struct thread *thread, const struct ts_total *row, bool is_entry)
{
	if (!process.settings.counter_count)
		return;
	u64 *words = counts_of_row(thread, row);

	tausample_settle(0);
	add_edge_counts(words, thread->slot->counts, process.settings.counter_count % (TS_MAX_COUNTERS + 1), is_entry);
}

INLINE void run_edge_hooks(struct thread *thread, bool is_entry)
{
	for (const edge_hook *hook = process.edge_hooks; UNLIKELY(*hook); hook++)
		(*hook)(thread, is_entry);
}

void close_top(struct thread *thread, struct moment now)
{
	run_edge_hooks(thread, false);
	count_row(thread, thread->top, false);
	if (UNLIKELY(thread->top->traced))
		trace_exit(thread, thread->top, now.ticks);
	close_innermost(thread, now);
}

void open_timer(struct thread *thread, struct call call, bool is_new_call)
{
	bool is_by_site = process.settings.by_call_site || call.hook == BY_WRAPPER;
	u64 parent = context_of(thread), call_site = is_by_site ? call.return_address : 0;
	u64 hash = hash_of(parent, call.subject);
	u64 key = ts_context_word(call_site ? mix(hash, call_site) : hash, parent);
	struct ts_total *row = *place_of(thread, key);

	if (!row && !(row = new_context(thread, key, parent, call, call_site)))
		return;
	struct ts_total *flat = row->flat;

	if (is_off(flat))
		return;
	struct moment now = read_clock();
	bool is_measured = now.counts;

	now.counts &= is_new_call;
	/* Inside a call that has no row, the next stop must not be taken for this one's. */
	if (flat->skipped && flat->open) {
		flat->calls += now.counts;
		flat->skipped++;
		return;
	}
	flat->skipped = 0;
	open_row(thread, row, call, now);
	if (TRACES)
		trace_entry(thread, row, now.ticks, is_measured);
	count_row(thread, row, true);
	run_edge_hooks(thread, true);
}

void abandon_down_to(struct thread *thread, const struct ts_total *last)
{
	struct moment now = read_clock();

	for (struct ts_total *row = NULL; row != last;) {
		row = thread->top;
		row->unreturned++;
		row->flat->skipped = 0;
		close_top(thread, now);
	}
}

/*
 * Closes the functions that longjmp or an exception has left, as a new call shows by taking their
 * place on the stack. Inlined functions share their place and return address with a live one.
 */
static void close_gone_functions(struct thread *thread, struct call call)
{
	const struct ts_total *gone = NULL;

	for (const struct ts_total *row = thread->top; row->frame.context; row = outer_of(row)) {
		if (row->frame.sp > call.sp)
			break;
		bool is_called_again = row->hook == call.hook && row->frame.sp == call.sp;

		if (row->frame.sp && (row->return_address != call.return_address || is_called_again))
			gone = row;
	}
	if (gone && !is_interrupted(gone->frame.sp, call.sp))
		abandon_down_to(thread, gone);
}

/* The same for uprobe timers, which only BPF can close. */
static __attribute__((no_sanitize("address"))) void close_gone_probes(struct thread *thread,
										struct call call)
{
	const struct ts_slot *slot = thread->slot;
	u64 context = slot->probe_context, sp = slot->probe_sp;
	/* Farther off it may be on a coroutine's stack, which may be unmapped. */
	bool is_readable = sp / PAGE_BYTES == call.sp / PAGE_BYTES && sp % sizeof(sp) == 0;
	bool is_gone = sp < call.sp || (is_readable && *(u64 *)sp != slot->probe_return_address);

	if (!is_gone || context == thread->unsettled)
		return;
	tausample_settle(call.sp - 1);
	thread->unsettled = LOAD(slot->probe_context) == context ? context : 0;
}

void close_gone(struct thread *thread, struct call call)
{
	if (may_have_gone_functions(thread, call.sp))
		close_gone_functions(thread, call);
	if (thread->slot->probe_context)
		close_gone_probes(thread, call);
}

u64 present_context(struct thread *thread, struct caller caller)
{
	if (UNLIKELY(may_have_gone_functions(thread, caller.sp) || thread->slot->probe_context))
		close_gone(thread, (struct call){0, caller.sp, 0, 0});
	return context_of(thread);
}

void note_overlap(struct thread *thread, const struct ts_total *stopped, u64 inner)
{
	struct ts_total *note = row_for(thread, TS_KIND_OVERLAP, stopped->frame.context, inner, NULL);

	if (note)
		note->calls++;
}

/* The timers inside `stopped` go on under its parent, so each keeps its own true time. */
void close_overlapped(struct thread *thread, struct ts_total *stopped)
{
	struct moment now = read_clock();
	struct ts_total *inner = NULL;

	while (thread->top != stopped) {
		thread->top->inner = inner;
		inner = thread->top;
		inner->flat->open++; /* which keeps it from being throttled halfway */
		close_top(thread, now);
	}
	close_top(thread, now);
	if (inner)
		note_overlap(thread, stopped, inner->frame.context);
	for (struct ts_total *row = inner; row; row = inner) {
		inner = row->inner;
		open_timer(thread, (struct call){row->subject, row->frame.sp, row->return_address, row->hook},
			   false);
		if (!--row->flat->open)
			row->flat->all_time += now.measured;
	}
}
