/* SPDX-License-Identifier: BSD-3-Clause */
/* A thread's stack of timers, both the compiler's and those started by hand. */
#include "runtime.h"

#define MOST_WORDS_SEARCHED 64
#define CALLS_IN_A_TRIAL 32
#define TRIALS 6

/* One call of a timer. `sp` and `hook` are 0 for one that is started by hand. */
struct call {
	u64 subject, sp, return_address, hook;
};

u64 disabled_group_bits;

INLINE struct ts_total *outer_of(const struct ts_total *row)
{
	return (struct ts_total *)row->frame.outer;
}

INLINE u64 context_of(const struct thread *thread)
{
	u64 probed = LOAD(thread->slot->probe_context), own = thread->top->frame.context;

	return ts_is_deeper(probed, own) ? probed : own;
}

INLINE void make_innermost(struct thread *thread, struct ts_total *row, u64 ticks)
{
	if (thread->log) {
		/* Taking a sample takes time, so a shorter stretch than this had none. */
		if (ticks - thread->changed_at >= process.settings.shortest_logged) {
			u64 length = thread->entry->log_length;
			u64 index = ((u64)thread->top - (u64)process.arena->pages) / sizeof(*row);

			thread->log[length % TS_LOG_ENTRIES] = ticks << TS_LOG_ROW_BITS | index;
			STORE(thread->entry->log_length, length + 1);
		}
		thread->changed_at = ticks;
	}
	thread->top = row;
	STORE(thread->slot->runtime_frame, (u64)&row->frame);
	STORE(thread->slot->runtime_context, row->frame.context);
}

INLINE void close_innermost(struct thread *thread, struct moment now)
{
	struct ts_total *row = thread->top, *flat = row->flat;

	/* A signal handler that jumps out of the runtime can leave a row half opened or closed. */
	if (row->elapsed & 1)
		STORE(row->elapsed, row->elapsed + 2 * now.measured - 1);
	make_innermost(thread, outer_of(row), now.ticks);
	thread->open_by_hand -= !row->frame.sp;
	if (--flat->open)
		return;
	flat->all_time += now.measured;
	if (UNLIKELY(flat->all_calls > process.settings.throttle_calls) && !flat->state &&
	    flat->all_time < (unsigned __int128)flat->all_calls * process.settings.throttle_ticks)
		flat->state = TS_FLAT_THROTTLED;
}

/* A timer is only ever switched off between its calls, so that starts and stops still pair. */
INLINE bool is_off(const struct ts_total *flat)
{
	return flat->state && !flat->open;
}

INLINE struct ts_total *flat_of(struct thread *thread, u64 subject)
{
	return *place_of(thread, key_of(TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, subject));
}

static __attribute__((noinline)) struct ts_total *new_context(struct thread *thread, u64 key, u64 parent,
							      u64 subject, u64 call_site, bool is_by_hand)
{
	struct name *name = is_by_hand ? (struct name *)subject : NULL;
	struct ts_total *flat = row_for(thread, TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, subject, name), *row = NULL;

	if (!flat || is_off(flat))
		return NULL;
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

INLINE void open_timer(struct thread *thread, struct call call, bool is_new_call)
{
	u64 parent = context_of(thread), call_site = process.settings.by_call_site ? call.return_address : 0;
	u64 hash = mix(parent ^ process.settings.salt, call.subject);
	u64 key = ts_context_word(call_site ? mix(hash, call_site) : hash, parent);
	struct ts_total *row = *place_of(thread, key);

	if (UNLIKELY(!row) && !(row = new_context(thread, key, parent, call.subject, call_site, !call.sp)))
		return;
	struct ts_total *flat = row->flat;

	if (UNLIKELY(is_off(flat)))
		return;
	/* Inside a call that has no row, the next stop must not be taken for this one's. */
	if (UNLIKELY(flat->skipped) && flat->open) {
		flat->calls += read_clock().counts;
		flat->skipped++;
		return;
	}
	row->frame.sp = call.sp, row->frame.outer = (u64)thread->top;
	row->return_address = call.return_address, row->hook = call.hook;
	thread->open_by_hand += !call.sp;
	struct moment now = read_clock();

	if (!flat->open++) {
		flat->all_time -= now.measured;
		flat->skipped = 0;
	}
	make_innermost(thread, row, now.ticks);
	if (!(row->elapsed & 1))
		STORE(row->elapsed, row->elapsed - 2 * now.measured + 1);
	flat->all_calls += now.counts && is_new_call;
	STORE(row->calls, row->calls + (now.counts && is_new_call));
}

static void abandon_down_to(struct thread *thread, const struct ts_total *last)
{
	struct moment now = read_clock();

	for (struct ts_total *row = NULL; row != last;) {
		row = thread->top;
		row->unreturned++;
		row->flat->skipped = 0;
		close_innermost(thread, now);
	}
}

/*
 * Closes the functions that longjmp or an exception has left, as a new call shows by taking their
 * place on the stack. Inlined functions share their place and return address with a live one.
 */
static __attribute__((noinline)) void close_gone_functions(struct thread *thread, struct call call)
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
static __attribute__((noinline, no_sanitize("address"))) void close_gone_probes(struct thread *thread,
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

INLINE void close_gone(struct thread *thread, struct call call)
{
	bool has_functions = (thread->top->frame.context & TS_DEPTH_BITS) > thread->open_by_hand;

	if (has_functions && thread->top->frame.sp <= call.sp)
		close_gone_functions(thread, call);
	if (thread->slot->probe_context)
		close_gone_probes(thread, call);
}

u64 present_context(struct thread *thread, struct caller caller)
{
	close_gone(thread, (struct call){0, caller.sp, 0, 0});
	return context_of(thread);
}

static RARE void note_overlap(struct thread *thread, const struct ts_total *stopped, u64 inner)
{
	struct ts_total *note = row_for(thread, TS_KIND_OVERLAP, stopped->frame.context, inner, NULL);

	if (note)
		note->calls++;
}

/* The timers inside `stopped` go on under its parent, so each keeps its own true time. */
static RARE void close_overlapped(struct thread *thread, struct ts_total *stopped)
{
	struct moment now = read_clock();
	struct ts_total *inner = NULL;

	while (thread->top != stopped) {
		thread->top->inner = inner;
		inner = thread->top;
		inner->flat->open++; /* which keeps it from being throttled halfway */
		close_innermost(thread, now);
	}
	close_innermost(thread, now);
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

/* The frame's own return address lies somewhere above the hook's. Gives a lower bound if far. */
static inline __attribute__((no_sanitize("address"))) u64 find_return_address(u64 sp, u64 return_address)
{
	const u64 *word = (const u64 *)sp + 1, *last = word + MOST_WORDS_SEARCHED;

	while (*word != return_address && word < last)
		word++;
	return (u64)word;
}

EXPORT(void, __cyg_profile_func_enter, void *function, void *return_address)
{
	struct caller caller = CALLER;
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	struct call call = {(u64)function, find_return_address(caller.sp, (u64)return_address),
			    (u64)return_address, caller.pc};

	close_gone(thread, call);
	open_timer(thread, call, true);
	leave_runtime(thread);
}

static __attribute__((noinline)) void leave_function(struct thread *thread, u64 function,
						     u64 return_address, struct caller caller)
{
	struct ts_total *flat = flat_of(thread, function), *returning = NULL, *gone = NULL;
	/* Compilers jump to this hook from a function that has nothing left to do. */
	bool has_jumped = caller.pc == return_address;

	if (!flat || is_off(flat))
		return;
	u64 sp = has_jumped ? caller.sp : find_return_address(caller.sp, return_address);

	/* After a longjmp out of calls that had no row, it is the open one that returns. */
	if (flat->skipped && !(thread->top->subject == function && thread->top->frame.sp <= sp)) {
		flat->skipped--;
		return;
	}
	flat->skipped = 0;
	for (struct ts_total *row = thread->top; flat->open && row->frame.context; row = outer_of(row)) {
		bool is_below = row->frame.sp < caller.sp + has_jumped;

		if (row->frame.sp && !is_below && returning)
			break;
		if (row->subject == function && row->return_address == return_address && (has_jumped || !is_below))
			returning = row;
	}
	if (!returning)
		return;
	for (struct ts_total *row = thread->top; row != returning; row = outer_of(row))
		if (row->frame.sp)
			gone = row;
	if (gone)
		abandon_down_to(thread, gone);
	close_overlapped(thread, returning);
}

EXPORT(void, __cyg_profile_func_exit, void *function, void *return_address)
{
	struct caller caller = CALLER;
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	const struct ts_total *row = thread->top;

	if (UNLIKELY(row->subject != (u64)function || row->frame.sp < caller.sp || row->flat->skipped))
		leave_function(thread, (u64)function, (u64)return_address, caller);
	else
		close_innermost(thread, read_clock());
	leave_runtime(thread);
}

static RARE void skip_start(struct thread *thread, struct name *name)
{
	struct ts_total *flat = NULL;

	if (name)
		flat = row_for(thread, TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, (u64)name, name);
	else
		ADD(process.arena->counts.calls_lost, 1);
	if (flat && !is_off(flat))
		flat->skipped++;
}

void start_timer(struct name *name, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	if (UNLIKELY(!name || name->kind != TIMER_NAME || !(name->group_bits & ~disabled_group_bits) ||
		     name->group->is_disabled)) {
		skip_start(thread, name);
	} else {
		close_gone(thread, (struct call){0, caller.sp, 0, 0});
		open_timer(thread, (struct call){(u64)name, 0, caller.pc, 0}, true);
	}
	leave_runtime(thread);
}

static __attribute__((noinline)) void stop_elsewhere(struct thread *thread, struct name *name,
						     struct caller caller)
{
	struct ts_total *flat = flat_of(thread, (u64)name), *row;

	if (flat && is_off(flat))
		return;
	if (flat && flat->skipped) {
		flat->skipped--;
		return;
	}
	close_gone(thread, (struct call){0, caller.sp, 0, 0});
	for (row = thread->top; row->frame.context && row->subject != (u64)name;)
		row = outer_of(row);
	if (row->frame.context) {
		u64 probed = thread->slot->probe_context;

		if (row == thread->top && ts_is_deeper(probed, row->frame.context))
			note_overlap(thread, row, probed);
		close_overlapped(thread, row);
	} else if (thread->excused_stops) {
		thread->excused_stops--;
	} else if ((row = row_for(thread, TS_KIND_NEVER_STARTED, 0, (u64)name, name))) {
		row->calls++;
	}
}

void stop_timer(struct name *name, struct caller caller)
{
	struct thread *thread = name ? enter_runtime(caller.sp) : NULL;

	if (!thread)
		return;
	const struct ts_total *row = thread->top;

	if (UNLIKELY(row->subject != (u64)name || row->flat->skipped ||
		     ts_is_deeper(thread->slot->probe_context, row->frame.context)))
		stop_elsewhere(thread, name, caller);
	else
		close_innermost(thread, read_clock());
	leave_runtime(thread);
}

void start_named(struct text text, const char *groups, struct caller caller)
{
	start_timer(timer_name(text, groups, USER_GROUP), caller);
}

void stop_named(struct text text, struct caller caller)
{
	stop_timer(timer_name(text, USER_TIMER, USER_GROUP), caller);
}

static struct name *innermost_by_hand(struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return NULL;
	const struct ts_total *row = thread->top;

	while (row->frame.sp)
		row = outer_of(row);
	leave_runtime(thread);
	return (struct name *)row->subject;
}

void stop_innermost(struct caller caller)
{
	stop_timer(innermost_by_hand(caller), caller);
}

void stop_all(struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	thread->excused_stops += thread->open_by_hand;
	for (struct moment now = read_clock(); thread->top->frame.context;)
		close_innermost(thread, now);
	leave_runtime(thread);
}

/* A dynamic timer is `name[0]`, `name[1]` and so on, counted in each thread. */
void time_iteration(struct text text, const char *groups, bool starts, struct caller caller)
{
	struct name *series = name_for(OTHER_NAME, text, "");
	struct thread *thread = series ? enter_runtime(caller.sp) : NULL;
	struct draft draft;

	if (!thread)
		return;
	struct ts_total *counter = row_for(thread, TS_KIND_PRIVATE, 0, (u64)series, NULL);

	leave_runtime(thread);
	if (!counter)
		return;
	draft.length = 0;
	append(&draft, text);
	struct name *name = timer_name(append_index(&draft, (long)counter->calls), groups, USER_GROUP);

	(starts ? start_timer : stop_timer)(name, caller);
	counter->calls += !starts;
}

/* Times a timer that the collector leaves out, for the receipt's estimate. */
void measure_call_cost(void)
{
	struct name *name = timer_name(text_of("[tausample trial]"), "TAUSAMPLE_TRIAL", ~0ULL);
	u64 best = ~0ULL;

	for (int trial = 0; name && trial < TRIALS; trial++) {
		u64 start = read_ticks();

		for (int call = 0; call < CALLS_IN_A_TRIAL; call++) {
			start_timer(name, CALLER);
			stop_timer(name, CALLER);
		}
		u64 ticks = (read_ticks() - start) / CALLS_IN_A_TRIAL;

		if (ticks < best)
			STORE(process.arena->counts.call_ticks, best = ticks + 1);
	}
}
