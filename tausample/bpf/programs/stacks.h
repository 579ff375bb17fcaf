/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Takes the running thread's user stack, and sends it. */
#pragma once

#include "timers.h"
#include "unwind.h"

#define SENT_ENTRIES 65536
/* A walk that failed this close to its start is done again whole, in case a table was stale. */
#define RESTART_BYTES 16384
/* Likewise in case a guess was wrong, as long as the copy can get that far. */
#define GUESS_RESTART_BYTES (TS_STACK_COPY_BYTES - RESTART_BYTES)

KEYLESS_MAP(ts_samples, RINGBUF, 0, 1);
/* Hashes of the chains already sent. A collision only sends a chain again. */
MAP(ts_sent, ARRAY, u32, u64, SENT_ENTRIES, 0);

/* Sends scratch->chain unless it was sent before. Returns its hash, or 0 if there is no room. */
GLOBAL u64 ts_send_chain(u32 kind, u64 count)
{
	struct scratch *scratch = own_scratch();

	if (!scratch || count > TS_MAX_FRAMES)
		return 0;
	u64 hash = scratch->hash | 1, *sent = element(&ts_sent, (hash >> 8) % SENT_ENTRIES);

	if (!sent || *sent == hash)
		return hash;
	scratch->chain.event = scratch->late.event;
	scratch->chain.event.kind = kind;
	scratch->chain.hash = hash;
	/* The last eighth of the ring is kept for threads and processes. */
	if (fuller_than(&ts_events, 7) ||
	    bpf_ringbuf_output(&ts_events, &scratch->chain,
			       __builtin_offsetof(struct ts_chain, frames) + 8 * count,
			       wake_when_filling(&ts_events)))
		return 0;
	*sent = hash;
	return hash;
}

struct stack_copy {
	struct scratch *scratch;
	u64 done, size;
};

/* Page by page, because a large frame has pages that were never touched. Those read as zeros. */
static long copy_stack_page(u32 iteration, struct stack_copy *copy)
{
	struct ts_late_sample *late = &copy->scratch->late;
	u64 done = copy->done, from = late->cursor.registers[TS_SP] + done;
	u64 size = PAGE_BYTES - from % PAGE_BYTES;

	if (done >= copy->size)
		return 1;
	if (size > copy->size - done)
		size = copy->size - done;
	OPAQUE(done);
	OPAQUE(size);
	if (size > PAGE_BYTES)
		return 1;
	bpf_probe_read_user(late->stack + done % TS_STACK_COPY_BYTES, size, from);
	copy->done += size;
	return 0;
}

/* Sends registers and stack for the later walk. Nonzero if there is no room. */
GLOBAL int ts_send_late(u64 main_stack_top, u64 thread_stack_top)
{
	struct scratch *scratch = own_scratch();

	if (!scratch || fuller_than(&ts_events, 6))
		return -1;
	struct ts_late_sample *late = &scratch->late;

	late->depth = 0;
	if (scratch->cursor.registers[TS_SP] - late->cursor.registers[TS_SP] >
	    (scratch->guessed ? GUESS_RESTART_BYTES : RESTART_BYTES)) {
		late->depth = scratch->depth - 1;
		late->cursor = scratch->cursor;
		/* What was saved below this frame will not be in the copy. */
		for (u32 column = 0; column < TS_RETURN_COLUMN; column++) {
			u32 reg = ts_column_register(column);

			ts_register_value(&scratch->cursor, reg, &late->cursor.registers[reg]);
		}
		late->cursor.in_memory = 0;
		late->cursor.known &= TS_CALLEE_SAVED;
	}
	u64 sp = late->cursor.registers[TS_SP], size = main_stack_top - sp;

	if (thread_stack_top - sp < size)
		size = thread_stack_top - sp;
	late->stack_is_cut = size > TS_STACK_COPY_BYTES;
	if (late->stack_is_cut)
		size = TS_STACK_COPY_BYTES;
	struct stack_copy copy = {scratch, 0, size};

	bpf_loop(TS_STACK_COPY_BYTES / PAGE_BYTES + 1, copy_stack_page, &copy, 0);
	late->event.kind = TS_LATE_SAMPLE;
	OPAQUE(size);
	if (size > TS_STACK_COPY_BYTES)
		return -1;
	return bpf_ringbuf_output(&ts_events, late, __builtin_offsetof(struct ts_late_sample, stack) + size,
				  BPF_RB_FORCE_WAKEUP) != 0;
}

/* The kernel runs a probed instruction in a page of its own; put the pc back where it belongs. */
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
 * Until the kernel has looked at a breakpoint, the saved pc is one byte past it. It is there too
 * once a probed one-byte push has been emulated, but then the timer has just been opened above.
 */
INLINE void undo_probe_trap(const struct member *member, struct ts_cursor *cursor)
{
	const struct ts_timer_row *row = element(&ts_timer_rows, member->open_row);
	u8 before = 0;

	/* Without probes there is one site, and a breakpoint is a debugger's. */
	if (!element(&ts_sites, 1) || !row || !cursor->exact || row->entry_sp == cursor->registers[TS_SP] + 8)
		return;
	bpf_probe_read_user(&before, sizeof(before), cursor->pc - sizeof(before));
	if (before == BREAKPOINT)
		cursor->pc -= sizeof(before);
}

/* Fills in the sample's user stack. Zero if the sample went out as a late one instead. */
INLINE int take_stack_from(const void *saved_registers, struct task_struct *task, const struct member *member,
			   struct scratch *scratch, int may_be_late)
{
	struct ts_sample *sample = &scratch->late.sample;
	struct machine_registers *registers = &scratch->registers;
	const struct mm_struct *memory = KERNEL_READ(task, mm);

	/* In exit, and in exec once the old program is gone, the saved registers mean nothing. */
	sample->end = TS_END_NO_USER_STACK;
	if (!memory || task->flags & PF_EXITING || (u64)memory != member->memory)
		return 1;
	bpf_probe_read_kernel(registers, sizeof(*registers), saved_registers);
	/* Nor has a thread that is being born any stack yet, or one of io_uring's workers ever. */
	if (!registers->ip || (task->pid != task->tgid && is_new_from_clone(registers)))
		return 1;
	start_cursor(&scratch->late.cursor, registers);
	u64 first_sp = KERNEL_READ(memory, start_stack);

	/* A new program is about to run its first instruction; it did not make this system call. */
	scratch->late.cursor.exact |= registers->sp == first_sp;
	if (sample->kernel_chain)
		undo_probe_trap(member, &scratch->late.cursor);
	sample->is_in_probe = undo_probe_step(task, &scratch->late.cursor);
	sample->leaf = ts_frame_of(&scratch->late.cursor);
	sample->end = TS_END_NO_RULE;
	if (!is_supported_mode(registers))
		return 1;
	walk_user_stack(scratch, member);
	sample->end = scratch->end;
	if (sample->end != TS_END_ROOT && sample->end != TS_END_DEPTH) {
		if (may_be_late && !ts_send_late(first_sp + 8, thread_pointer(task)))
			return 0;
		sample->end = TS_END_NO_ROOM;
	} else if (scratch->depth > 1) {
		sample->callers = ts_send_chain(TS_CHAIN, scratch->depth - 1);
		if (!sample->callers)
			sample->end = TS_END_NO_ROOM;
	}
	return 1;
}

INLINE int take_user_stack(struct task_struct *task, const struct member *member,
			   struct scratch *scratch, int may_be_late)
{
	return take_stack_from((void *)bpf_task_pt_regs(task), task, member, scratch, may_be_late);
}

INLINE void start_sample(struct scratch *scratch, const struct member *member, u32 kind, u64 time, u64 context)
{
	scratch->is_busy = 1;
	scratch->late.sample = (struct ts_sample){.time = time, .context = context, .thread = member->id, .kind = kind};
	scratch->late.event = (struct ts_event){TS_LATE_SAMPLE, member->id, time};
}

/* Nonzero if there is no room. */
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
