/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What happens around a wrapped call of MPI or OpenSHMEM. Only the outermost call is timed: the
 * libraries call themselves, and Fortran's bindings make calls of their own. A Fortran call's
 * messages are read when it reaches the C function of its name.
 */
#include "forwarding.h"

#include "../core/timer_stack.h"
#include "../core/trace.h"
#include "../python/python.h"
#include "../redirect/redirect.h"
#include "wrapped.h"

#define MESSAGE_GROUP_BITS 1
/* Added to the address of a struct redirect by forward_and_read. */
#define READS_ARGUMENTS 1

static __thread struct {
	struct caller caller;
	struct name *name;
	struct ts_total *row; /* until it returns */
	u64 context;
	bool has_reported;
} outermost __attribute__((tls_model("initial-exec")));

/*
 * The outer call's return address is checked, because an error handler may have jumped or thrown
 * out of that call, or a scheduler may have switched stacks.
 */
bool is_nested_call(struct name *name, struct caller caller)
{
	const u64 *place = (const u64 *)outermost.caller.sp;

	if ((u64)place > caller.sp && ((u64)place - caller.sp < PAGE_BYTES || is_readable(place)) &&
	    *place == outermost.caller.pc)
		return true;
	outermost.caller = caller, outermost.name = name, outermost.has_reported = false;
	return false;
}

struct ts_total *open_outermost(struct thread *thread, struct name *name, struct caller caller)
{
	struct ts_total *row = thread->top;

	while (UNLIKELY(outermost.row) && row->frame.context && row != outermost.row)
		row = outer_of(row);
	if (UNLIKELY(row == outermost.row))
		abandon_down_to(thread, row);
	row = outermost.row = open_wrapped(thread, name, as_written(thread, caller));
	outermost.context = row ? row->frame.context : present_context(thread, caller);
	return row;
}

void end_outermost_call(void)
{
	outermost.caller.sp = 0, outermost.row = NULL;
}

/* Notes when the library is started and ended, because efficiency is judged between those calls. */
static RARE void note_first_call(const char *function)
{
	struct ts_counts *counts = &process.arena->counts;
	const char *rest = after_prefix(function, "MPI_Init") ?: after_prefix(function, "shmem_init");

	if (rest && (!*rest || is_same_text(rest, "_thread")))
		CLAIM(counts->mpi_init, 0, read_ticks());
	else if (is_same_text(function, "MPI_Finalize") || is_same_text(function, "shmem_finalize"))
		CLAIM(counts->mpi_finalize, 0, read_ticks());
}

static struct name *name_of(const struct wrapper *wrapper)
{
	struct name **name = &wrapper_timers[wrapper - wrappers];

	if (UNLIKELY(!LOAD(*name))) {
		STORE(*name, timer_name(text_of(wrapper_names + wrapper->function),
					wrapper->is_shmem ? "SHMEM" CALL_GROUP : "MPI" CALL_GROUP, MESSAGE_GROUP_BITS));
		note_first_call(wrapper_names + wrapper->function);
	}
	return *name;
}

/*
 * Copies the arguments that lie on the stack. A wrapper does not know how many there are, and a
 * coroutine's stack may end just above them.
 */
static void copy_stack_arguments(struct ts_call *call, const u64 *from)
{
	const u64 *last = from + STACK_ARGUMENTS - 1;
	u64 *to = call->arguments + 1 + REGISTER_ARGUMENTS;

	if (!UNLIKELY((u64)last / PAGE_BYTES != (u64)(from - 1) / PAGE_BYTES) || is_readable(last))
		return (void)__builtin_memcpy(to, from, STACK_ARGUMENTS * sizeof(*from));
	while ((u64)from % PAGE_BYTES)
		*to++ = *(const volatile u64 *)from++;
}

/*
 * Returns the tick of a call's start or end, if it is needed. The timer's own reading is reused,
 * since another would be a good part of the call's cost.
 */
INLINE u64 time_of_edge(const struct thread *thread, const struct forwarded *forwarded)
{
	if (!(forwarded->call.shape.flags & TS_HAS_BLOCKS) && !TRACES)
		return 0;
	return forwarded->row ? thread->changed_at : read_ticks();
}

static void begin(struct thread *thread, struct forwarded *forwarded, const struct wrapper *wrapper,
		  struct caller caller, bool reads_arguments)
{
	struct name *name = name_of(wrapper);

	forwarded->is_outermost = !is_nested_call(name, caller);
	forwarded->reports = reads_arguments && outermost.name == name && !outermost.has_reported;
	if (!forwarded->is_outermost && !forwarded->reports)
		return;
	copy_stack_arguments(&forwarded->call, (const u64 *)caller.sp + 1);
	forwarded->row = forwarded->is_outermost ? open_outermost(thread, name, caller) : NULL;
	if (forwarded->reports) {
		outermost.has_reported = true;
		forwarded->thread = thread;
		forwarded->call.arguments[0] = 0;
		forwarded->call.shape = wrapper->shape;
		forwarded->call.abi = wrapper->is_shmem ? TS_ABI_SHMEM : mpi_abi;
		forwarded->call.context = outermost.context;
		prepare_reports(forwarded);
		forwarded->call.started = time_of_edge(thread, forwarded);
	}
}

struct passage {
	void *target;
	u64 comes_back; /* otherwise the wrapper jumps, and is gone from the stack */
};

struct passage before_forwarding(struct forwarded *forwarded, u64 marked_redirect, const u64 *return_address)
{
	struct caller caller = {(u64)return_address, *return_address};
	const struct redirect *redirect = (void *)(marked_redirect & ~READS_ARGUMENTS);
	struct thread *thread = enter_runtime(caller.sp);

	if (UNLIKELY(!thread)) {
		count_refusal();
		return (struct passage){LOAD(redirect->target), false};
	}
	begin(thread, forwarded, redirect->wrapper, caller, marked_redirect & READS_ARGUMENTS);
	leave_runtime(thread);
	return (struct passage){LOAD(redirect->target), forwarded->is_outermost || forwarded->reports};
}

void after_forwarding(struct forwarded *forwarded, u64 result)
{
	struct ts_call *call = &forwarded->call;
	struct thread *thread = enter_runtime((u64)forwarded);

	if (forwarded->is_outermost)
		end_outermost_call();
	if (UNLIKELY(!thread))
		return;
	if (forwarded->row)
		close_wrapped(thread, forwarded->row);
	if (forwarded->reports) {
		call->elapsed = time_of_edge(thread, forwarded) - call->started;
		call->result = result;
		make_reports(forwarded);
	}
	leave_runtime(thread);
	/* The standard's levels: 0 is off, 1 on, and 2 asks for a flush. */
	if (UNLIKELY(forwarded->reports && call->shape.action == TS_DO_CONTROL) && (u32)call->arguments[1] <= 1)
		set_paused(!(u32)call->arguments[1]);
}

_Static_assert(sizeof(struct forwarded) <= FORWARDED_BYTES && !offsetof(struct forwarded, call.arguments) &&
		       1 + REGISTER_ARGUMENTS + STACK_ARGUMENTS == TS_ARGUMENTS_KEPT,
	       "forward_call knows these");
