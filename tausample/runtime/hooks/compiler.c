/* SPDX-License-Identifier: BSD-3-Clause */
/* The hooks that code compiled with -finstrument-functions calls at each function's entry and exit. */
#include "frames.h"

#include "../core/exports.h"
#include "../core/timer_stack.h"

static __attribute__((noinline)) void enter_function(void *function, void *return_address, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return count_refusal();
	struct call call = {(u64)function, find_return_address(thread, caller, (u64)return_address),
			    (u64)return_address, caller.pc};

	close_gone(thread, call);
	open_timer(thread, call, true);
	leave_runtime(thread);
}

EXPORT(void, __cyg_profile_func_enter, void *function, void *return_address)
{
	struct caller caller = CALLER;
	struct thread *thread = enter_quickly(caller.sp);

	if (thread) {
		u64 sp = find_near(caller, (u64)return_address);

		if (UNLIKELY(!sp))
			leave_runtime(thread);
		else if (open_quickly(thread, (struct call){(u64)function, sp, (u64)return_address, caller.pc}, sp))
			return;
	}
	enter_function(function, return_address, caller);
}

/*
 * Returns whether this exit ends the call that `row` times. A deeper call of the same function
 * would have its return address nearer on the stack.
 */
static READS_FRAMES bool is_own_exit(const struct ts_total *row, struct caller caller, u64 return_address)
{
	const u64 *word = (const u64 *)caller.sp;

	while ((u64)word < row->frame.sp && *word != return_address)
		word++;
	return (u64)word >= row->frame.sp && row->return_address == return_address;
}

static __attribute__((noinline)) void leave_function(struct thread *thread, u64 function,
						     u64 return_address, struct caller caller)
{
	struct ts_total *flat = flat_of(thread, function), *returning = NULL, *gone = NULL;
	/* Compilers jump to this hook from a function that has nothing left to do. */
	bool has_jumped = caller.pc == return_address;

	if (!flat || is_off(flat))
		return;
	/* After a longjmp out of calls that had no row, it is the open one that returns. */
	if (flat->skipped && !(thread->top->subject == function && is_own_exit(thread->top, caller, return_address))) {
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

static __attribute__((noinline)) void exit_function(void *function, void *return_address, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	const struct ts_total *row = thread->top;

	if (UNLIKELY(row->subject != (u64)function || row->frame.sp < caller.sp || row->flat->skipped))
		leave_function(thread, (u64)function, (u64)return_address, caller);
	else
		close_top(thread, read_clock());
	leave_runtime(thread);
}

EXPORT(void, __cyg_profile_func_exit, void *function, void *return_address)
{
	struct caller caller = CALLER;
	struct thread *thread = enter_quickly(caller.sp);

	if (!thread || !close_quickly(thread, (u64)function, caller.sp))
		exit_function(function, return_address, caller);
}
