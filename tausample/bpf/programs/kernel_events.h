/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The programs behind --kernel, --tracepoint and --kprobe. They run for every task on the machine. */
#pragma once

#include "kernel_timers.h"

#define PAGE_FAULT KERNEL_TIMER(TS_CLASS_FAULT, 0)

/*
 * Returns the running task's state if it is being measured. An untraced task pays for one lookup in
 * each of its turns on a CPU, and not for one at each event.
 */
INLINE struct tracee *measured_tracee(void)
{
	struct ts_cpu *cpu = this_cpu();
	u64 task = bpf_get_current_task();

	if (!cpu || cpu->untraced_task == task)
		return NULL;
	struct tracee *tracee = observed(bpf_get_current_task_btf());

	if (!tracee)
		cpu->untraced_task = task;
	return tracee && tracee->slot && !tracee->is_held ? tracee : NULL;
}

INLINE int enter(u32 timer)
{
	struct tracee *tracee = measured_tracee();

	if (tracee)
		open_kernel_timer(tracee, timer, read_clock(tracee));
	return 0;
}

INLINE int leave(u32 timer)
{
	struct tracee *tracee = measured_tracee();

	if (tracee && tracee->kernel_row)
		close_kernel_timers(tracee, timer, read_clock(tracee));
	return 0;
}

/* Starts a timer on entry from user mode, when any kernel timer that is still open is stale. */
INLINE int enter_from_user(struct tracee *tracee, u32 timer)
{
	struct moment now = read_clock(tracee);

	close_kernel_timers(tracee, NO_TIMER, now);
	open_kernel_timer(tracee, timer, now);
	return 0;
}

SECTION("tp_btf/sys_enter") int ts_syscall(u64 *arguments)
{
	struct tracee *tracee = measured_tracee();

	if (!tracee)
		return 0;
	if (is_runtimes_check(arguments[1], (void *)arguments[0]))
		return 0;
	int is_native = (USER_REGISTER(bpf_get_current_task_btf(), cs) & 0xffff) == USER_64_BIT_SEGMENT;

	return enter_from_user(tracee, KERNEL_TIMER(is_native ? TS_CLASS_SYSCALL : TS_CLASS_OTHER_SYSCALL, arguments[1]));
}

SECTION("tp_btf/sys_exit") int ts_syscall_end(u64 *arguments)
{
	return leave(NO_TIMER);
}

SECTION("raw_tp") int ts_user_fault(u64 *arguments)
{
	struct tracee *tracee = measured_tracee();

	return tracee ? enter_from_user(tracee, PAGE_FAULT) : 0;
}

/* Like perf, this counts only the faults that the kernel may handle on the program's behalf. */
SECTION("raw_tp") int ts_kernel_fault(u64 *arguments)
{
	return (s64)arguments[0] < 0 || bpf_get_current_task_btf()->pagefault_disabled ? 0 : enter(PAGE_FAULT);
}

/* On the software events for minor and major faults, which come when one has been handled. */
SECTION("perf_event") int ts_fault_end(void *context)
{
	return leave(PAGE_FAULT);
}

#define TIMED_PAIR(name, class)                                  \
	SECTION("raw_tp") int ts_##name(u64 *arguments)          \
	{                                                        \
		return enter(KERNEL_TIMER(class, arguments[0])); \
	}                                                        \
	SECTION("raw_tp") int ts_##name##_end(u64 *arguments)    \
	{                                                        \
		return leave(KERNEL_TIMER(class, arguments[0])); \
	}

TIMED_PAIR(irq, TS_CLASS_IRQ)
TIMED_PAIR(vector, TS_CLASS_VECTOR)
TIMED_PAIR(softirq, TS_CLASS_SOFTIRQ)

#define TIMED_FUNCTION(name, section, action)                                                  \
	SECTION(section) int ts_##name(void *context)                                          \
	{                                                                                      \
		return action(KERNEL_TIMER(TS_CLASS_FUNCTION, bpf_get_attach_cookie(context))); \
	}

TIMED_FUNCTION(kprobe, "kprobe", enter)
TIMED_FUNCTION(kprobe_end, "kprobe", leave)
TIMED_FUNCTION(fentry, "fentry", enter)
TIMED_FUNCTION(fentry_end, "fexit", leave)

/*
 * The cookie's 16-bit parts, from the lowest: the tracepoint's number; a field's offset and size; and
 * how many of its fields come earlier. Only the first counts the hit.
 * A result of 0 would hide the event from every other user of perf on the machine.
 */
SECTION("tracepoint") int ts_tracepoint(void *context)
{
	struct tracee *tracee = measured_tracee();

	if (!tracee)
		return 1;
	u64 cookie = bpf_get_attach_cookie(context), size = cookie >> 32 & 0xffff, record = (u64)context;
	u32 timer = KERNEL_TIMER(TS_CLASS_TRACEPOINT, cookie);
	struct moment now = read_clock(tracee);
	u32 index = cookie >> 48 ? 0 : count_kernel_call(tracee, timer, now);
	struct ts_timer_row *row = TRACES && index ? element(&ts_timer_rows, index) : NULL;

	if (row && now.counts && trace(tracee, TS_TRACE_ENTER, now.time, row->context, 0))
		trace(tracee, TS_TRACE_LEAVE, now.time, row->context, 0);
	OPAQUE(size);
	if (!size || size > sizeof(u64) || !now.counts)
		return 1;
	struct ts_marker marker = {running_context(tracee), 0, tracee->id, timer, 0, 0};

	bpf_probe_read_kernel(&record, sizeof(record), &record);
	bpf_probe_read_kernel(&marker.value, size, (void *)(record + (cookie >> 16 & 0xffff)));
	if (bpf_ringbuf_output(&ts_markers, &marker, sizeof(marker), wake_when_filling(&ts_markers)))
		COUNT(markers_lost);
	return 1;
}
