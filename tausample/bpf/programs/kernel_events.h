/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The programs behind --kernel, --tracepoint and --kprobe. They run for every task on the machine. */
#pragma once

#include "kernel_timers.h"

#define PAGE_FAULT KERNEL_TIMER(TS_CLASS_FAULT, 0)

/* An outsider pays for one lookup in each of its turns on a CPU, and not one for each event. */
INLINE struct member *measured_member(void)
{
	struct ts_cpu *cpu = this_cpu();
	u64 task = bpf_get_current_task();

	if (!cpu || cpu->outsider == task)
		return NULL;
	struct member *member = observed(bpf_get_current_task_btf());

	if (!member)
		cpu->outsider = task;
	return member && member->slot && !member->is_held ? member : NULL;
}

INLINE int enter(u32 timer)
{
	struct member *member = measured_member();

	if (member)
		open_kernel_timer(member, timer, read_clock(member));
	return 0;
}

INLINE int leave(u32 timer)
{
	struct member *member = measured_member();

	if (member && member->kernel_row)
		close_kernel_timers(member, timer, read_clock(member));
	return 0;
}

/* Coming from user mode, whatever is still open is stale. */
INLINE int enter_from_user(struct member *member, u32 timer)
{
	struct moment now = read_clock(member);

	close_kernel_timers(member, NO_TIMER, now);
	open_kernel_timer(member, timer, now);
	return 0;
}

SECTION("tp_btf/sys_enter") int ts_syscall(u64 *arguments)
{
	struct member *member = measured_member();

	if (!member)
		return 0;
	if (is_runtimes_check(arguments[1], (void *)arguments[0]))
		return 0;
	int is_native = (USER_REGISTER(bpf_get_current_task_btf(), cs) & 0xffff) == USER_64_BIT_SEGMENT;

	return enter_from_user(member, KERNEL_TIMER(is_native ? TS_CLASS_SYSCALL : TS_CLASS_OTHER_SYSCALL, arguments[1]));
}

SECTION("tp_btf/sys_exit") int ts_syscall_end(u64 *arguments)
{
	return leave(NO_TIMER);
}

SECTION("raw_tp") int ts_user_fault(u64 *arguments)
{
	struct member *member = measured_member();

	return member ? enter_from_user(member, PAGE_FAULT) : 0;
}

/* Like perf, it counts only those that the kernel may handle on the program's behalf. */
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
	struct member *member = measured_member();

	if (!member)
		return 1;
	u64 cookie = bpf_get_attach_cookie(context), size = cookie >> 32 & 0xffff, record = (u64)context;
	u32 timer = KERNEL_TIMER(TS_CLASS_TRACEPOINT, cookie);
	struct moment now = read_clock(member);
	u32 index = cookie >> 48 ? 0 : count_kernel_call(member, timer, now);
	struct ts_timer_row *row = TRACES && index ? element(&ts_timer_rows, index) : NULL;

	if (row && now.counts && trace(member, TS_TRACE_ENTER, now.time, row->context, 0))
		trace(member, TS_TRACE_LEAVE, now.time, row->context, 0);
	OPAQUE(size);
	if (!size || size > sizeof(u64) || !now.counts)
		return 1;
	struct ts_marker marker = {running_context(member), 0, member->id, timer, 0, 0};

	bpf_probe_read_kernel(&record, sizeof(record), &record);
	bpf_probe_read_kernel(&marker.value, size, (void *)(record + (cookie >> 16 & 0xffff)));
	if (bpf_ringbuf_output(&ts_markers, &marker, sizeof(marker), wake_when_filling(&ts_markers)))
		COUNT(markers_lost);
	return 1;
}
