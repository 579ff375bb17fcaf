/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Tells the collector of a traced task's start, exec and end. */
#pragma once

#include "shared.h"

/* Returns a task's id in the collector's PID namespace. */
INLINE u32 visible_id(const struct task_struct *task, u32 level)
{
	const struct pid *pid = KERNEL_READ(task, thread_pid);
	u32 id = 0;

	if (pid && KERNEL_READ(pid, level) >= level)
		bpf_probe_read_kernel(&id, sizeof(id), (char *)&pid->numbers[0].nr + level * KERNEL_SIZEOF(struct upid));
	return id;
}

INLINE u32 visible_pid(const struct task_struct *task, u32 level)
{
	return visible_id(KERNEL_READ(task, group_leader), level);
}

/*
 * Returns the most pages that a process's finished programs had resident, as getrusage has it. The
 * kernel brings that up to date at each exec, and before the exit event of the last thread.
 */
INLINE u64 resident_peak(const struct task_struct *task)
{
	return KERNEL_READ(KERNEL_READ(task, signal), maxrss);
}

static void send_thread_event(u32 kind, const struct task_struct *task, const struct tracee *tracee,
		     u64 now)
{
	const struct ts_state *state = element(&ts_state, 0);

	if (!state)
		return;
	struct ts_thread_event record = {
		.event = {kind, tracee->id, now},
		.pid = visible_pid(task, state->pid_level),
		.tid = visible_id(task, state->pid_level),
		.parent_pid = visible_pid(KERNEL_READ(task, real_parent), state->pid_level),
		.image = tracee->image,
		.slot = tracee->slot,
		.process_slot = tracee->process_slot,
		.cpu_time = task->se.sum_exec_runtime,
	};

	struct ts_thread *thread = thread_at(tracee->slot);
	u64 peak = kind == TS_THREAD_ENDED ? resident_peak(task) : 0;

	record.peak_pages = peak > tracee->earlier_peak ? peak : 0;
	if (thread)
		bpf_probe_read_kernel(thread->cpus_allowed, sizeof(thread->cpus_allowed), &task->cpus_mask);
	bpf_probe_read_kernel(record.name, sizeof(record.name), task->comm);
	/*
	 * The collector must open a new program's files while they are there, and a thread's end may be
	 * the end of the recording.
	 */
	int is_urgent = kind == TS_EXECUTED || kind == TS_THREAD_ENDED;

	if (bpf_ringbuf_output(&ts_events, &record, sizeof(record),
			       is_urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
		COUNT(events_lost);
}
