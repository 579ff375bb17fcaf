/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Keeps the set of traced tasks: the threads that belong to the profiled process tree. */
#pragma once

#include "signals.h"
#include "waits.h"

#define MAX_ARGUMENT_CHUNKS 1
#define MAX_ENVIRONMENT_CHUNKS 64

/* Sets up a thread's slot, which the runtime finds by image and tid. */
INLINE void reset_slot(const struct tracee *tracee, const struct task_struct *task)
{
	struct ts_slot *slot = slot_at(tracee->slot);

	if (!slot)
		return;
	slot->thread = tracee->id;
	slot->image = tracee->image;
	slot->tid = visible_id(task, KERNEL_READ(KERNEL_READ(task, thread_pid), level));
	slot->process_slot = tracee->process_slot;
	slot->probe_context = slot->runtime_context = slot->kernel_context = TS_ROOT_CONTEXT;
}

/* Returns a slot for a new process's clock, which is paused if the parent's is. */
INLINE u32 new_clock(struct ts_state *state, const struct tracee *parent)
{
	u32 index = allocate(&ts_slots, &ts_free_slots, &state->last_slot);
	struct ts_slot *slot = slot_at(index), *inherited = parent ? slot_at(parent->process_slot) : NULL;

	if (slot)
		slot->clock = (inherited ? inherited->clock : state->starts_paused) & 1;
	return index;
}

/*
 * Starts to trace a task. `relative` is a traced task in the same process or in the parent process, or
 * null.
 */
INLINE void add_tracee(u32 kind, const struct task_struct *task, const struct tracee *relative,
		  int same_process)
{
	struct ts_state *state = element(&ts_state, 0);
	struct tracee fresh = {.memory = (u64)task->mm, .ended = !!(task->flags & PF_EXITING)};
	u64 key = (u64)task, now = bpf_ktime_get_ns();

	if (!state)
		return;
	fresh.is_held = kind == TS_THREAD_ADOPTED && state->holds_root;
	fresh.earlier_peak = resident_peak(task);
	fresh.id = __sync_add_and_fetch(&state->last_thread, 1);
	same_process = same_process && relative;
	if (same_process) {
		fresh.image = relative->image;
		fresh.inherited_image = relative->inherited_image;
	} else {
		fresh.image = __sync_add_and_fetch(&state->last_image, 1);
		fresh.inherited_image = relative ? relative->image : 0;
	}
	long failed = bpf_map_update_elem(&ts_tracees, &key, &fresh, BPF_NOEXIST);
	struct tracee *tracee = tracee_of(task);

	if (!tracee)
		COUNT(threads_lost);
	if (tracee && !failed)
		tracee->process_slot = same_process ? relative->process_slot : new_clock(state, relative);
	/* A main thread that has exited stays in the set: the other threads are found through it. */
	if (!tracee || failed || fresh.ended)
		return;
	if (relative && !same_process)
		inherit_python(relative, tracee->image);
	struct ts_process *process = same_process ? NULL : process_of(tracee);

	if (process) {
		process->pid = visible_pid(task, state->pid_level);
		process->sealed_pid = is_sealed(task) ? process->pid : 0;
	}
	if (process && task->mm && !task->mm->arg_start) /* adopted in the middle of an exec */
		close_process(tracee, 0);
	tracee->slot = allocate(&ts_slots, &ts_free_slots, &state->last_slot);
	reset_slot(tracee, task);
	send_thread_event(kind, task, tracee, now);
	COUNT(threads_started);
	if (!tracee->slot)
		COUNT(threads_without_slot);
	struct ts_thread *thread = thread_at(tracee->slot);

	if (thread)
		thread->running_since = read_clock(tracee).measured;
	begin_first_wait(task, tracee, kind == TS_THREAD_STARTED);
}

INLINE void end_tracee(const struct task_struct *task, struct tracee *tracee)
{
	struct ts_slot *slot = slot_at(tracee->slot);
	struct ts_thread *thread = thread_at(tracee->slot);
	struct moment now = read_clock(tracee);

	if (!begin_end(tracee))
		return;
	if (!KERNEL_READ(KERNEL_READ(task, signal), live.counter))
		close_process(tracee, 1);
	if (task == bpf_get_current_task_btf())
		update_counts(tracee, now);
	close_kernel_timers(tracee, NO_TIMER, now);
	close_timers(tracee, ALL_FRAMES, now, NO_TIMER);
	if (thread) {
		cancel_wait(thread);
		note_cpu(thread);
	}
	if (slot)
		slot->tid = 0;
	send_thread_event(TS_THREAD_ENDED, task, tracee, bpf_ktime_get_ns());
	tracee->slot = 0;
	COUNT(threads_ended);
}

struct text_copy {
	u64 from, end;
	u32 kind, thread;
};

static long send_text_chunk(u32 chunk, struct text_copy *copy)
{
	u64 from = copy->from + (u64)chunk * TS_TEXT_BYTES, size = copy->end - from;

	if (from >= copy->end)
		return 1;
	struct ts_text *record = bpf_ringbuf_reserve(&ts_events, sizeof(*record), 0);

	if (!record) {
		COUNT(events_lost);
		return 1;
	}
	OPAQUE(size);
	if (size > TS_TEXT_BYTES)
		size = TS_TEXT_BYTES;
	record->event = (struct ts_event){copy->kind, copy->thread, 0};
	record->size = size;
	bpf_probe_read_user(record->text, size, from);
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return 0;
}

/* Unlike sched_process_fork, this event also sees the workers that io_uring starts. */
SECTION("tp_btf/task_newtask") int ts_fork(u64 *arguments)
{
	const struct task_struct *parent = bpf_get_current_task_btf(), *child = (void *)arguments[0];
	const struct tracee *tracee = tracee_of(child);
	u64 key = (u64)child;

	/*
	 * ts_free runs in a soft interrupt, where it is sometimes skipped. A new task can then get the
	 * address of one that is still in the set.
	 */
	if (tracee && tracee->ended)
		bpf_map_delete_elem(&ts_tracees, &key);
	tracee = observed(parent);
	if (tracee)
		add_tracee(TS_THREAD_STARTED, child, tracee, child->tgid == parent->tgid);
	return 0;
}

/* Notices an exec early: the task gets its new name before it gets a new identity or maps anything. */
SECTION("tp_btf/task_rename") int ts_rename(u64 *arguments)
{
	const struct task_struct *task = bpf_get_current_task_btf();
	const struct tracee *tracee = tracee_of(task);

	if (tracee && !tracee->ended && (u64)task->mm != tracee->memory)
		close_process(tracee, 0);
	return 0;
}

SECTION("tp_btf/sched_process_exec") int ts_exec(u64 *arguments)
{
	const struct task_struct *task = (void *)arguments[0];
	struct tracee *tracee = observed(task);
	struct ts_state *state = element(&ts_state, 0);

	if (!tracee || !state)
		return 0;
	struct ts_process *process = process_of(tracee);
	struct moment now = read_clock(tracee);

	u32 pid = process ? visible_id(task, state->pid_level) : 0;

	if (process && !process->is_gone && process->pid == pid) {
		process->sealed_pid = is_sealed(task) ? pid : 0;
		process->closed_since = 0;
	}
	update_counts(tracee, now);
	close_kernel_timers(tracee, NO_TIMER, now);
	close_timers(tracee, ALL_FRAMES, now, NO_TIMER);
	forget_caught_signal(tracee);
	tracee->is_held = 0;
	tracee->earlier_peak = resident_peak(task);
	struct ts_thread *shared = TRACES ? thread_at(tracee->process_slot) : NULL;

	if (shared)
		shared->is_untraced = 0;
	/* A short process is gone before the collector could read its rank from /proc. */
	const struct mm_struct *memory = task->mm;
	struct text_copy copy = {memory->arg_start, memory->arg_end, TS_ARGUMENTS, tracee->id};

	bpf_loop(MAX_ARGUMENT_CHUNKS, send_text_chunk, &copy, 0);
	copy = (struct text_copy){memory->env_start, memory->env_end, TS_ENVIRONMENT, tracee->id};
	bpf_loop(MAX_ENVIRONMENT_CHUNKS, send_text_chunk, &copy, 0);
	ONCE(tracee->inherited_image) = 0;
	ONCE(tracee->image) = __sync_add_and_fetch(&state->last_image, 1);
	if (state->python_epoch)
		ts_recognise_python();
	reset_slot(tracee, task);
	send_thread_event(TS_EXECUTED, task, tracee, bpf_ktime_get_ns());
	ONCE(tracee->memory) = (u64)memory;
	return 0;
}

SECTION("tp_btf/sched_process_exit") int ts_exit(u64 *arguments)
{
	const struct task_struct *task = (void *)arguments[0];
	struct tracee *tracee = tracee_of(task);

	if (tracee) {
		end_caught_signal(task, tracee);
		end_tracee(task, tracee);
	}
	return 0;
}

/* A task is traced past its exit event, so that tearing down its memory is sampled too. */
SECTION("tp_btf/sched_process_free") int ts_free(u64 *arguments)
{
	const struct task_struct *task = (void *)arguments[0];
	struct tracee *tracee = tracee_of(task);
	u64 key = (u64)task;

	if (tracee) {
		end_tracee(task, tracee); /* if it was adopted in the act of exiting */
		/* Only now is its CPU time complete. */
		if (!tracee->is_barred)
			send_thread_event(TS_THREAD_STATUS, task, tracee, bpf_ktime_get_ns());
		bpf_map_delete_elem(&ts_tracees, &key);
	}
	return 0;
}

/* Enters a task that may not be observed, so that it is counted once and its children are found. */
INLINE void pass_over(const struct task_struct *task)
{
	struct tracee barred = {.ended = 1, .is_barred = 1};
	u64 key = (u64)task;

	if (!bpf_map_update_elem(&ts_tracees, &key, &barred, BPF_NOEXIST))
		COUNT(threads_dropped);
}

/* Adopts the tasks that exist at attach; the collector repeats it until it finds no more. */
SECTION("iter/task") int ts_adopt(struct bpf_iter__task *iterator)
{
	const struct task_struct *task = iterator->task, *collector = bpf_get_current_task_btf();
	struct ts_state *state = element(&ts_state, 0);

	if (!task || !state)
		return 0;
	const struct tracee *tracee = tracee_of(task);

	if (tracee && state->is_final_scan && !tracee->is_barred)
		send_thread_event(TS_THREAD_STATUS, task, tracee, bpf_ktime_get_ns());
	const struct ts_thread *thread = TRACES && tracee && state->is_final_scan ? thread_at(tracee->slot) : NULL;

	if (thread)
		trace_wait(tracee, thread, read_clock(tracee));
	if (state->is_final_scan)
		return 0;
	state->pid_level = collector->thread_pid->level;
	if (ts_owner.is_set)
		state->user_namespace = kernel_word(&collector->real_cred->user_ns);
	u32 pid = visible_pid(task, state->pid_level);
	int is_leader = pid == visible_id(task, state->pid_level), is_root = is_leader && pid == state->root_pid;
	int is_refused = ts_owner.is_set && ((tracee && tracee->is_barred) || !may_observe(task));

	if (is_root && is_refused)
		state->is_root_refused = 1;
	if (tracee || !pid || pid == state->collector_pid)
		return 0;
	tracee = is_leader ? tracee_of(task->real_parent) : tracee_of(task->group_leader);
	if (is_refused || (tracee && tracee->is_barred && !is_leader)) {
		if (tracee && is_leader && !is_root)
			pass_over(task);
	} else if (tracee || is_root) {
		add_tracee(TS_THREAD_ADOPTED, task, is_leader ? NULL : tracee, !is_leader);
		COUNT(threads_adopted);
		observed(task);
	}
	return 0;
}
