/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Takes the running thread's user stack, and sends it. */
#pragma once

#include "python/chains.h"
#include "python/programs.h"
#include "timers.h"
#include "unwind.h"

/*
 * Deferred unwinding starts over if BPF's walk failed this close to its start, in case a table was
 * stale.
 */
#define RESTART_BYTES 16384
/*
 * After a heuristic rule, which may be wrong, it starts over if the copy can reach as far as BPF got.
 */
#define HEURISTIC_RESTART_BYTES (TS_STACK_COPY_BYTES - RESTART_BYTES)

KEYLESS_MAP(ts_samples, RINGBUF, 0, 1);

/* Sends scratch->chain unless it was sent before. Returns its hash, or 0 if there is no room. */
GLOBAL u64 ts_send_chain(u32 kind, u64 count)
{
	struct scratch *scratch = own_scratch();

	if (!scratch || count > TS_MAX_FRAMES)
		return 0;
	u64 hash = scratch->hash | 1, *sent = sent_entry(hash);

	if (!sent || *sent == hash)
		return hash;
	scratch->chain.event = scratch->deferred.event;
	scratch->chain.event.kind = kind;
	scratch->chain.hash = hash;
	if (send_definition(&scratch->chain, __builtin_offsetof(struct ts_chain, frames) + 8 * count))
		return 0;
	*sent = hash;
	return hash;
}

struct stack_copy {
	struct scratch *scratch;
	u64 done, size;
};

/*
 * Copies one page of the stack. A large frame has pages that were never touched; those read as zeros.
 */
static long copy_stack_page(u32 iteration, struct stack_copy *copy)
{
	struct ts_stack_copy_sample *deferred = &copy->scratch->deferred;
	u64 done = copy->done, from = deferred->cursor.registers[TS_SP] + done;
	u64 size = PAGE_BYTES - from % PAGE_BYTES;

	if (done >= copy->size)
		return 1;
	if (size > copy->size - done)
		size = copy->size - done;
	OPAQUE(done);
	OPAQUE(size);
	if (size > PAGE_BYTES)
		return 1;
	bpf_probe_read_user(deferred->stack + done % TS_STACK_COPY_BYTES, size, from);
	copy->done += size;
	return 0;
}

/* Sends a stack-copy sample, for deferred unwinding. Returns nonzero if there is no room. */
GLOBAL int ts_send_stack_copy(u64 main_stack_top, u64 thread_stack_top)
{
	struct scratch *scratch = own_scratch();

	if (!scratch || fuller_than(&ts_events, 6))
		return -1;
	struct ts_stack_copy_sample *deferred = &scratch->deferred;

	deferred->depth = 0;
	if (scratch->cursor.registers[TS_SP] - deferred->cursor.registers[TS_SP] >
	    (scratch->guessed ? HEURISTIC_RESTART_BYTES : RESTART_BYTES)) {
		deferred->depth = scratch->depth - 1;
		deferred->cursor = scratch->cursor;
		/* What was saved below this frame will not be in the copy. */
		for (u32 column = 0; column < TS_RETURN_COLUMN; column++) {
			u32 reg = ts_column_register(column);

			ts_register_value(&scratch->cursor, reg, &deferred->cursor.registers[reg]);
		}
		deferred->cursor.in_memory = 0;
		deferred->cursor.known &= TS_CALLEE_SAVED;
	}
	u64 sp = deferred->cursor.registers[TS_SP], size = main_stack_top - sp;

	if (thread_stack_top - sp < size)
		size = thread_stack_top - sp;
	deferred->stack_is_cut = size > TS_STACK_COPY_BYTES;
	if (deferred->stack_is_cut)
		size = TS_STACK_COPY_BYTES;
	struct stack_copy copy = {scratch, 0, size};

	bpf_loop(TS_STACK_COPY_BYTES / PAGE_BYTES + 1, copy_stack_page, &copy, 0);
	deferred->event.kind = TS_STACK_COPY_SAMPLE;
	OPAQUE(size);
	if (size > TS_STACK_COPY_BYTES)
		return -1;
	return bpf_ringbuf_output(&ts_events, deferred, __builtin_offsetof(struct ts_stack_copy_sample, stack) + size,
				  BPF_RB_FORCE_WAKEUP) != 0;
}

/* Sends the chain of the stack that was just walked. Returns 0 if it sent a stack-copy sample instead. */
GLOBAL int ts_send_callers(u64 python_chain, int may_defer, u64 main_stack_top, u64 thread_stack_top)
{
	struct scratch *scratch = own_scratch();

	if (!scratch)
		return 1;
	struct ts_sample *sample = &scratch->deferred.sample;
	u64 callers = 0;

	sample->end = scratch->end;
	if (sample->end != TS_END_ROOT && sample->end != TS_END_DEPTH) {
		sample->callers = python_chain;
		if (may_defer && !ts_send_stack_copy(main_stack_top, thread_stack_top))
			return 0;
		sample->end = TS_END_NO_ROOM;
	} else if (scratch->depth > 1) {
		callers = ts_send_chain(TS_CHAIN, scratch->depth - 1);
		if (!callers)
			sample->end = TS_END_NO_ROOM;
	}
	sample->callers = callers;
	return 1;
}

/*
 * Moves the pc back to a probed instruction, which the kernel runs in a page of its own. Returns
 * whether it did.
 */
INLINE int undo_probe_step(const struct task_struct *task, struct ts_cursor *cursor)
{
	const struct uprobe_task *stepping = FIELD_EXISTS(task->utask) ? KERNEL_READ(task, utask) : NULL;
	u64 page_slot = stepping ? KERNEL_READ(stepping, xol_vaddr) : 0;

	if (!page_slot || cursor->pc - page_slot > LONGEST_INSTRUCTION)
		return 0;
	cursor->pc += KERNEL_READ(stepping, vaddr) - page_slot;
	return 1;
}

/*
 * Moves the pc back onto a breakpoint. Until the kernel has handled one, the saved pc is one byte past
 * it. The pc is there too once a probed one-byte push has been emulated, but then the timer has just
 * been opened, one word above the stack pointer.
 */
INLINE void undo_probe_trap(const struct tracee *tracee, struct ts_cursor *cursor)
{
	const struct ts_timer_row *row = element(&ts_timer_rows, tracee->open_row);
	u8 before = 0;

	/* Without probes the array has one element, and a breakpoint is a debugger's. */
	if (!element(&ts_probe_points, 1) || !row || !cursor->exact || row->entry_sp == cursor->registers[TS_SP] + 8)
		return;
	bpf_probe_read_user(&before, sizeof(before), cursor->pc - sizeof(before));
	if (before == BREAKPOINT)
		cursor->pc -= sizeof(before);
}

/*
 * Fills in the sample's user stack. Returns 0 if it was sent as a stack-copy sample instead.
 * `walks_python` is a constant of the program, which without it has no such code to be verified.
 */
INLINE int take_stack_from(const void *saved_registers, struct task_struct *task, const struct tracee *tracee,
			   struct scratch *scratch, int may_defer, int walks_python)
{
	struct ts_sample *sample = &scratch->deferred.sample;
	struct machine_registers *registers = &scratch->registers;
	const struct mm_struct *memory = KERNEL_READ(task, mm);

	/* In exit, and in exec once the old program is gone, the saved registers mean nothing. */
	sample->end = TS_END_NO_USER_STACK;
	if (!memory || task->flags & PF_EXITING || (u64)memory != tracee->memory)
		return 1;
	bpf_probe_read_kernel(registers, sizeof(*registers), saved_registers);
	/* A thread that is being created has no stack yet, and one of io_uring's workers never has. */
	if (!registers->ip || (task->pid != task->tgid && is_new_from_clone(registers)))
		return 1;
	start_cursor(&scratch->deferred.cursor, registers);
	u64 first_sp = KERNEL_READ(memory, start_stack);

	/* A new program is about to run its first instruction; it did not make this system call. */
	scratch->deferred.cursor.exact |= registers->sp == first_sp;
	if (sample->kernel_chain)
		undo_probe_trap(tracee, &scratch->deferred.cursor);
	sample->is_in_probe = undo_probe_step(task, &scratch->deferred.cursor);
	sample->leaf = ts_frame_of(&scratch->deferred.cursor);
	sample->end = TS_END_NO_RULE;
	if (!is_supported_mode(registers))
		return 1;
	walk_user_stack(scratch, tracee);
	if (walks_python && tracee->may_be_python)
		ts_recognise_python();
	u64 python_chain = walks_python && python_of(tracee) ? ts_send_python_chain() : 0;

	if (!ts_send_callers(python_chain, may_defer, first_sp + 8, thread_pointer(task)))
		return 0;
	if (python_chain)
		sample->callers = ts_join_chains(sample->callers, python_chain);
	return 1;
}

INLINE int take_user_stack(struct task_struct *task, const struct tracee *tracee,
			   struct scratch *scratch, int may_defer, int walks_python)
{
	return take_stack_from((void *)bpf_task_pt_regs(task), task, tracee, scratch, may_defer, walks_python);
}

INLINE void start_sample(struct scratch *scratch, const struct tracee *tracee, u32 kind, u64 time, u64 context)
{
	scratch->is_busy = 1;
	scratch->python_steps = 0;
	scratch->deferred.sample = (struct ts_sample){.time = time, .context = context, .thread = tracee->id, .kind = kind};
	scratch->deferred.event = (struct ts_event){TS_STACK_COPY_SAMPLE, tracee->id, time};
}

/* Sends a sample. Returns nonzero if there is no room. */
INLINE long send_sample(struct ts_sample *sample)
{
	const struct ts_state *state = element(&ts_state, 0);
	u64 counters = state ? state->counter_count : 0;

	OPAQUE(counters);
	if (counters > TS_MAX_COUNTERS)
		return -1;
	return bpf_ringbuf_output(&ts_samples, sample, __builtin_offsetof(struct ts_sample, counts) + 8 * counters,
				  wake_when_filling(&ts_samples));
}
