/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Uprobes on MPI and OpenSHMEM. As in the runtime, only the outermost call is timed. */
#pragma once

#include "mpi_objects.h"
#include "timers.h"

/* The library call that a thread is in. */
struct library_thread {
	struct ts_call call;
	u64 sp;		 /* of the call whose messages are to be reported */
	u64 entry;	 /* the instruction that began the outermost call */
	u64 jumped_at, return_address; /* if it has left by a jump */
	u32 row, timer, has_reported, padding;
};

MAP(ts_callers, LRU_HASH, u32, struct library_thread, 1, 0);
MAP(ts_no_caller, ARRAY, u32, struct library_thread, 1, 0);

GLOBAL int ts_report(struct ts_call *call, u32 what, u32 peer, u64 value)
{
	if (call && (!call->is_paused || what == TS_IS_COORDINATE || what == TS_IS_PAUSED))
		send_report(call->context, call->thread, what, peer, value);
	return 0;
}

/* Not inlined: on Linux 6.1 the deepest chain of calls here needs nearly all of BPF's stack. */
GLOBAL int ts_trace_call(const struct ts_call *call, u32 kind, u64 subject, u64 value, u32 detail)
{
	if (!call || call->is_paused)
		return 0;
	struct ts_traced event = {ts_traced_at(call, kind), subject, value, detail, call->thread, kind, 0};

	return ts_trace(&event, call->process_slot);
}

#define trace_call(...) (void)ts_trace_call(__VA_ARGS__)
#define report(...) (void)ts_report(__VA_ARGS__)
#define count_bytes(call, bytes) /* only wrappers time single calls */
#define SHARED GLOBAL
#define REPEAT(count, body, call)                 \
	do {                                      \
		struct ts_call *place = call;     \
		bpf_loop(count, body, &place, 0); \
	} while (0)

#include "../../runtime/abi/messages.h"

INLINE struct library_thread *library_thread_of(u32 id)
{
	struct library_thread *found = bpf_map_lookup_elem(&ts_callers, &id), *blank;

	if (found || !(blank = element(&ts_no_caller, 0)))
		return found;
	bpf_map_update_elem(&ts_callers, &id, blank, BPF_ANY);
	return bpf_map_lookup_elem(&ts_callers, &id);
}

/* Handles MPI_Pcontrol, which pauses or resumes the process's clock. */
INLINE void control(struct ts_call *call, const struct tracee *tracee, struct moment now)
{
	const struct ts_state *state = element(&ts_state, 0);
	struct ts_slot *shared = slot_at(tracee->process_slot);
	u32 level = ARGUMENT(count);

	if (!state || !shared || level > 1 || (shared->clock & 1) != level)
		return;
	shared->clock = ts_toggled_clock(shared->clock, now.time < state->begin ? state->begin : now.time);
	report(call, TS_IS_PAUSED, !level, now.time);
}

INLINE void begin_reports(struct library_thread *own, const struct tracee *tracee, const struct ts_probe_point *point,
			  const struct machine_registers *registers, struct moment now)
{
	struct ts_call *call = &own->call;
	const struct ts_function *function = &point->function;

	own->has_reported = 1;
	own->sp = registers->sp, call->started = now.time;
	read_arguments(call->arguments + 1, TS_ARGUMENTS_KEPT - 1, registers);
	call->shape = function->shape, call->abi = function->abi;
	for (u32 index = 0; index < TS_LAYOUT_WORDS; index++)
		call->layout[index] = function->layout[index] + (has_pools(call) ? registers->ip : 0);
	call->context = context_at(tracee, registers->sp);
	call->image = tracee->image, call->thread = tracee->id, call->is_paused = !now.counts;
	call->process_slot = tracee->process_slot;
	ts_before_call(call);
	if (call->shape.action == TS_DO_CONTROL)
		control(call, tracee, now);
}

INLINE void enter_library(struct library_thread *own, struct tracee *tracee, const struct ts_probe_point *point,
			  const struct machine_registers *registers, struct moment now)
{
	u64 sp = registers->sp;

	if (loops_to_entry(tracee, point, sp))
		return;
	close_timers(tracee, sp, now, NO_TIMER);
	if (!tracee->open_row || tracee->open_row != own->row) {
		u64 return_address = peek(sp, sizeof(sp));
		u32 outer = tracee->open_row;
		struct moment counted = now;

		/* A function that ends by jumping to another is still the one call. */
		if (own->jumped_at == sp && own->return_address == return_address && own->entry != registers->ip)
			counted.counts = 0;
		else
			own->timer = point->timer, own->entry = registers->ip, own->has_reported = 0;
		own->jumped_at = 0, own->return_address = return_address;
		enter_timer(tracee, own->timer, sp, counted, site_of_call(tracee, return_address, sp));
		own->row = tracee->open_row == outer ? 0 : tracee->open_row;
	}
	if (point->function.shape.action && point->timer == own->timer && !own->has_reported)
		begin_reports(own, tracee, point, registers, now);
}

INLINE void leave_library(struct library_thread *own, struct tracee *tracee, const struct ts_probe_point *point,
			  const struct machine_registers *registers, struct moment now)
{
	u32 open_row = tracee->open_row, jumps = point->flags & TS_JUMPS;

	close_timers(tracee, registers->sp, now, open_row == own->row ? own->timer : point->timer);
	if (jumps && open_row != tracee->open_row)
		own->jumped_at = registers->sp;
	if (own->sp != registers->sp)
		return;
	struct ts_call *call = &own->call;
	u32 action = call->shape.action;

	own->sp = 0;
	call->elapsed = now.time - call->started;
	call->result = jumps ? 0 : result_of(registers);
	if (jumps && action != TS_DO_CONTROL && action != TS_DO_MAKE_COMM && action != TS_DO_MEET)
		report(call, TS_IS_CUT_SHORT, 0, 0);
	/* Before the jump nothing has been written for the caller yet. A collective's size needs no request. */
	if (jumps && action == TS_DO_COLLECTIVE && !HAS(PERSISTENT))
		call->shape.request = 0;
	if (!jumps || action == TS_DO_START ||
	    (!call->shape.request && !call->shape.status && !call->shape.index && action != TS_DO_MAKE_COMM))
		ts_after_call(call);
}

INLINE int on_library_probe(struct machine_registers *registers)
{
	struct hit hit;

	if (!take_hit(registers, &hit))
		return 0;
	struct library_thread *own = hit.point->flags & TS_OF_LIBRARY ? library_thread_of(hit.tracee->id) : NULL;

	if (!own)
		return on_hit(registers, &hit);
	if (hit.point->flags & TS_ENTERS)
		enter_library(own, hit.tracee, hit.point, registers, hit.now);
	if (leaves_function(hit.point, registers))
		leave_library(own, hit.tracee, hit.point, registers, hit.now);
	return 0;
}

/*
 * These replace the programs of timers.h only where they are needed, because they take long to verify.
 */
SECTION("uprobe") int ts_calls_multi(struct machine_registers *registers)
{
	return on_library_probe(registers);
}

SECTION("uprobe") int ts_calls_single(struct machine_registers *registers)
{
	return on_library_probe(registers);
}
