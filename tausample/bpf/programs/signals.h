/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * Reports where a process was when a fatal signal ended it. A handler often prints a backtrace and then
 * ends the process itself, so each thread's last caught fault is kept, with its registers.
 */
#pragma once

#include "kernel_timers.h"
#include "signal_records.h"
#include "stacks.h"

#define SIGKILL 9
#define SIGSEGV 11
#define SIGNAL_BIT(number) (1ULL << (((number) - 1) & 63))
/* QUIT to FPE, SEGV, XCPU, XFSZ and SYS. */
#define DUMPING_SIGNALS (0xfcULL | SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(24) | SIGNAL_BIT(25) | SIGNAL_BIT(31))
/* CHLD to URG, and WINCH: by default they stop a process or do nothing. */
#define HARMLESS_SIGNALS (0x7f0000ULL | SIGNAL_BIT(28))
#define SIG_DFL 0
#define SIG_IGN 1
#define SI_KERNEL 0x80
#define SIGNAL_UNKILLABLE 0x40
/* A program that handles faults as a matter of course pays for a stack only this often. */
#define CAUGHT_STACK_INTERVAL 50000000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kernel_siginfo {
	int si_signo;
};

struct sigqueue {
	struct kernel_siginfo info;
};

#pragma clang attribute pop

/* The start of siginfo, whose layout is ABI. */
struct signal_info {
	s32 number, error, code, padding;
	u64 detail;
};

/* The kernel's struct sigaction, whose layout is ABI too. */
struct signal_action {
	u64 handler, flags, restorer, mask;
};

struct taken_signal {
	struct ts_signal record;
	struct machine_registers registers;
	u64 blocked_in_handler;
	u64 count, stack_sent_at;
};

/* By thread: the last fault that a handler got. */
MAP(ts_caught, HASH, u32, struct taken_signal, 16384, BPF_F_NO_PREALLOC);
MAP(ts_signal_draft, PERCPU_ARRAY, u32, struct taken_signal, 1, 0);

INLINE void forget_caught_signal(const struct tracee *tracee)
{
	u32 thread = tracee->id;

	bpf_map_delete_elem(&ts_caught, &thread);
}

INLINE int is_fault(const struct ts_signal *signal)
{
	return signal->code > 0 && signal->code != SI_KERNEL;
}

INLINE int is_on_signal_stack(const struct task_struct *task, u64 sp)
{
	return sp - task->sas_ss_sp < task->sas_ss_size;
}

/*
 * Whether the thread is still in the handler of a caught signal. Returning, or leaving by siglongjmp,
 * unblocks the signal and gives up the handler's stack.
 */
INLINE int is_in_handler(const struct task_struct *task, const struct taken_signal *caught, int is_raised_again)
{
	u64 sp = USER_REGISTER(task, sp), before = caught->registers.sp;

	if (is_on_signal_stack(task, sp) && !is_on_signal_stack(task, before))
		return 1;
	u64 blocked = task->blocked.sig[0];
	/* abort() and further faults change the mask, but only of signals that dump core. */
	int has_its_mask = blocked & SIGNAL_BIT(caught->record.number) &&
			   !((blocked ^ caught->blocked_in_handler) & ~DUMPING_SIGNALS);

	return sp + LEAST_SIGNAL_FRAME < before && (is_raised_again || has_its_mask);
}

/* Whether the signal `next` is only a consequence of the caught one. */
INLINE int follows_from(const struct task_struct *task, const struct taken_signal *caught, const struct taken_signal *next)
{
	int is_again = next->record.number == caught->record.number && !is_fault(&next->record);

	/* It was raised while blocked, or there was no room on the stack for its handler. */
	if (is_again && next->registers.ip == caught->registers.ip && next->registers.sp == caught->registers.sp)
		return 1;
	/* Where faults are routine, a signal from outside can find a thread in their handler. */
	if (!(SIGNAL_BIT(next->record.number) & DUMPING_SIGNALS) && caught->count > 1)
		return 0;
	return is_in_handler(task, caught, is_again);
}

INLINE int has_overflowed(const struct task_struct *task, u64 address, u64 sp)
{
	u64 word, above = address - sp;

	if (sp - address <= PAGE_BYTES)
		return 1;
	const struct mm_struct *memory = KERNEL_READ(task, mm);

	/* A large frame takes the stack pointer far past the end. */
	return above < KERNEL_READ(memory, start_stack) - sp && above < thread_pointer(task) - sp &&
	       bpf_probe_read_user(&word, sizeof(word), sp);
}

INLINE void describe_signal(struct taken_signal *taken, struct task_struct *task, const struct tracee *tracee,
			    u32 number, const void *from)
{
	struct machine_registers *registers = &taken->registers;
	struct signal_info info = {0};
	u64 now = bpf_ktime_get_ns();

	bpf_probe_read_kernel(&info, sizeof(info), from);
	if ((u32)info.number != number)
		info = (struct signal_info){0};
	bpf_probe_read_kernel(registers, sizeof(*registers), (void *)bpf_task_pt_regs(task));
	taken->record = (struct ts_signal){
		{TS_SIGNAL, tracee->id, now}, now & ~1ULL, context_at(tracee, registers->sp), registers->ip,
		info.detail, info.code, number, 0, number,
	};
	taken->count = 1, taken->stack_sent_at = 0;
	if (number == SIGKILL && KERNEL_READ(KERNEL_READ(task, signal), oom_mm))
		taken->record.flags = TS_SIGNAL_OUT_OF_MEMORY;
	if (number != SIGSEGV || !is_fault(&taken->record))
		return;
	if (info.detail == registers->ip)
		taken->record.flags = TS_SIGNAL_JUMPED;
	else if (has_overflowed(task, info.detail, registers->sp))
		taken->record.flags = TS_SIGNAL_OVERFLOWED;
}

INLINE void send_signal(struct ts_signal *record)
{
	if (bpf_ringbuf_output(&ts_events, record, sizeof(*record), BPF_RB_NO_WAKEUP))
		COUNT(events_lost);
}

/*
 * Sends a signal's record and its stack. What lies above the signal's stack pointer is as it was, even
 * after a handler has run.
 */
INLINE void send_with_stack(struct task_struct *task, const struct tracee *tracee, struct taken_signal *taken,
			    int walks_python)
{
	struct scratch *scratch = own_scratch();

	taken->record.event.time = bpf_ktime_get_ns();
	send_signal(&taken->record);
	if (!scratch || scratch->is_busy)
		return;
	start_sample(scratch, tracee, TS_SAMPLE_WAIT_STACK, taken->record.event.time, taken->record.context);
	scratch->deferred.sample.weight = taken->record.ticket;
	scratch->registers = taken->registers;
	if (taken->record.flags & TS_SIGNAL_JUMPED)
		undo_call(&scratch->registers);
	if (take_stack_from(&scratch->registers, task, tracee, scratch, 1, walks_python))
		send_sample(&scratch->deferred.sample);
	scratch->is_busy = 0;
}

/* Remembers a signal that goes to a handler. Returns it if it is to be sent now, or else null. */
INLINE struct taken_signal *note_caught(struct taken_signal *taken, const struct taken_signal *before,
					const struct tracee *tracee)
{
	if (!(SIGNAL_BIT(taken->record.number) & DUMPING_SIGNALS)) {
		forget_caught_signal(tracee);
		return NULL;
	}
	u64 now = taken->record.event.time;

	if (before)
		taken->count = before->count + 1, taken->stack_sent_at = before->stack_sent_at;
	/* If the handler calls exit, the memory is gone by the time that we hear of it. */
	if (now - taken->stack_sent_at > CAUGHT_STACK_INTERVAL)
		taken->stack_sent_at = now;
	bpf_map_update_elem(&ts_caught, &taken->record.event.thread, taken, BPF_ANY);
	taken->record.flags |= TS_SIGNAL_IS_CAUGHT;
	return taken->stack_sent_at == now ? taken : NULL;
}

/*
 * Returns the siginfo of the signal that a thread's SIGKILL stands for. That signal is still queued,
 * for the thread or for its process.
 */
INLINE const void *last_queued(const struct task_struct *task, int is_own)
{
	const void *own = task->pending.list.prev, *shared = task->signal->shared_pending.list.prev;
	const char *last = is_own ? as_number(own) : as_number(shared);

	/* An empty list points to itself, and what follows it is no siginfo. */
	return kernel_word(last) == (u64)last ? NULL : last + FIELD_OFFSET(struct sigqueue, info);
}

/* Runs when a thread takes a signal, with interrupts off. */
INLINE int on_signal(u64 *arguments, int walks_python)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct tracee *tracee = observed(task);
	struct taken_signal *taken = element(&ts_signal_draft, 0);
	struct signal_action action;

	if (!tracee || tracee->is_held || !taken)
		return 0;
	u32 number = arguments[0], thread = tracee->id, is_for_other = 0;
	struct taken_signal *caught = bpf_map_lookup_elem(&ts_caught, &thread);
	const void *info = as_number((void *)arguments[1]);

	bpf_probe_read_kernel(&action, sizeof(action), (void *)arguments[2]);
	if (number == SIGKILL) {
		/*
		 * Every thread gets a SIGKILL at exit and exec, after another thread's fault, and for a
		 * fatal signal.
		 */
		number = task->signal->group_exit_code & 0x7f;
		if (!number || SIGNAL_BIT(number) & DUMPING_SIGNALS)
			return 0;
		is_for_other = number == SIGKILL || !(task->pending.signal.sig[0] & SIGNAL_BIT(number));
		info = last_queued(task, !is_for_other);
	} else if (action.handler == SIG_DFL) {
		if (SIGNAL_BIT(number) & HARMLESS_SIGNALS || task->signal->flags & SIGNAL_UNKILLABLE)
			return 0;
	} else if (action.handler == SIG_IGN || !(caught || SIGNAL_BIT(number) & DUMPING_SIGNALS)) {
		return 0;
	}
	describe_signal(taken, task, tracee, number, info);
	int is_sequel = caught && follows_from(task, caught, taken);

	if (action.handler != SIG_DFL) {
		taken->blocked_in_handler = task->blocked.sig[0] | action.mask;
		taken = is_sequel ? NULL : note_caught(taken, caught, tracee);
	} else if (is_sequel) {
		*taken = *caught;
		taken->record.status = number;
	} else if (is_for_other) {
		const struct tracee *leader = tracee_of(KERNEL_READ(task, group_leader));

		/* The main thread stands for its process, unless it has exited. */
		if (leader && leader != tracee && !leader->ended)
			return 0;
		taken->record.flags |= TS_SIGNAL_IS_FOR_OTHER;
	}
	if (taken)
		send_with_stack(task, tracee, taken, walks_python);
	return 0;
}

/* The twin that also walks Python frames takes over once it is loaded. See bpf/python/maps.py. */
MAP(ts_signal_twin, PROG_ARRAY, u32, u32, 1, 0);

SECTION("tp_btf/signal_deliver") int ts_signal(u64 *arguments)
{
	bpf_tail_call(arguments, &ts_signal_twin, 0);
	return on_signal(arguments, 0);
}

SECTION("tp_btf/signal_deliver") int ts_py_signal(u64 *arguments)
{
	return on_signal(arguments, 1);
}

/*
 * Runs at a thread's exit. If a handler has caught a fault and then exits with an error, the fault was
 * fatal after all.
 */
INLINE void end_caught_signal(const struct task_struct *task, const struct tracee *tracee)
{
	u32 thread = tracee->id;
	struct taken_signal *caught = bpf_map_lookup_elem(&ts_caught, &thread);

	if (!caught)
		return;
	if (task->exit_code >> 8 && USER_REGISTER(task, orig_ax) == SYS_EXIT_GROUP && is_in_handler(task, caught, 0)) {
		caught->record.event.time = bpf_ktime_get_ns();
		caught->record.status = task->exit_code;
		send_signal(&caught->record);
	}
	forget_caught_signal(tracee);
}
