/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * Measures time off the CPU. Every wait is summed in a row; only the walks of their stacks are
 * rate-limited.
 */
#pragma once

#include "kernel_timers.h"
#include "stacks.h"

/* A thread earns credit as time passes, and each stack walk spends some. These are in nanoseconds. */
#define MOST_CREDIT 100000000
#define WALK_COST 500000
#define STACK_COPY_COST 8000000
#define PYTHON_STEP_COST 5000
/*
 * Credit that is kept for waits at new locations, so that one long wait after many short ones still
 * gets its stack.
 */
#define RESERVE (MOST_CREDIT / 2)

MAP(ts_wait_rows, ARRAY, u32, struct ts_wait_row, 1, BPF_F_MMAPABLE);
MAP(ts_wait_index, HASH, struct ts_timer_key, u32, 1, BPF_F_NO_PREALLOC);
KEYLESS_MAP(ts_free_waits, QUEUE, sizeof(u32), 1);

/* The GIL's mutexes and conditions lie in _PyRuntime, and no other futex does. */
INLINE int is_for_gil(const struct task_struct *task, const struct tracee *tracee)
{
	const struct ts_python_image *python = python_of(tracee);

	return python && USER_REGISTER(task, di) - python->interpreter.runtime < python->interpreter.runtime_size;
}

INLINE u32 reason_of(const struct task_struct *task)
{
	u64 number = USER_REGISTER(task, orig_ax);

	if (task->__state & (TASK_STOPPED | TASK_TRACED))
		return TS_WAIT_STOPPED;
	if (BIT_FIELD(task, in_iowait))
		return TS_WAIT_DISK;
	if ((s64)number < 0)
		return TS_WAIT_FAULT;
	return number < TS_WAIT_PREEMPTED && (USER_REGISTER(task, cs) & 0xffff) == USER_64_BIT_SEGMENT ? number : TS_WAIT_OTHER;
}

INLINE u64 wait_key(u64 context, u32 reason, u64 ticket)
{
	return mix(mix(mix(0, context), reason + 1), ticket);
}

/*
 * Returns the row for a wait, or 0 if there is no room. A `key_hash` of 0 makes a row for this one wait
 * only.
 */
GLOBAL u32 ts_wait_row(u64 thread_and_slot, u64 key_hash, u64 context, u32 reason, u64 ticket)
{
	struct ts_timer_key key = {key_hash, thread_and_slot >> 32};
	struct ts_state *state = element(&ts_state, 0);
	u32 *known = key_hash ? bpf_map_lookup_elem(&ts_wait_index, &key) : NULL;

	if (known || !state)
		return known ? *known : 0;
	/* The last rows are kept for sums without a stack. */
	if (ticket && state->wait_rows_made - state->wait_rows_freed > TS_MAX_WAIT_ROWS / 4 * 3)
		return 0;
	u32 index = allocate(&ts_wait_rows, &ts_free_waits, &state->last_wait_row);
	struct ts_wait_row *row = element(&ts_wait_rows, index);

	if (!index || !row)
		return 0;
	__sync_fetch_and_add(&state->wait_rows_made, 1);
	if (key_hash && bpf_map_update_elem(&ts_wait_index, &key, &index, BPF_ANY))
		key_hash = 0;
	row->key = key_hash, row->context = context, row->ticket = ticket;
	row->reason = reason, row->slot = (u32)thread_and_slot;
	ONCE(row->thread) = key.thread;
	return index;
}

INLINE u32 wait_row(const struct tracee *tracee, int is_shared, u64 context, u32 reason, u64 ticket)
{
	return ts_wait_row((u64)tracee->id << 32 | tracee->slot, is_shared ? wait_key(context, reason, ticket) : 0,
			   context, reason, ticket);
}

INLINE void open_wait(struct ts_thread *thread, u32 index, int is_runnable, struct moment now)
{
	struct ts_wait_row *row = element(&ts_wait_rows, index);

	if (!index || !row) {
		COUNT(waits_lost);
		return;
	}
	row->count += now.counts;
	thread->waiting_since = now.measured;
	thread->is_runnable = is_runnable;
	if (is_runnable)
		ONCE(row->runnable) = row->runnable - 2 * now.measured + 1;
	else
		ONCE(row->blocked) = row->blocked - 2 * now.measured + 1;
	ONCE(thread->wait_row) = index;
}

/* Sends for --trace the part of its wait that a thread is in: blocked, or ready to run. */
INLINE void trace_wait(const struct tracee *tracee, const struct ts_thread *thread, struct moment now)
{
	const struct ts_wait_row *row = TRACES && thread->wait_row ? element(&ts_wait_rows, thread->wait_row) : NULL;

	if (!row || now.measured <= thread->waiting_since)
		return;
	struct ts_traced event = {now.time, row->context, row->ticket, now.measured - thread->waiting_since,
				  tracee->id, TS_TRACE_WAIT, thread->is_runnable ? TS_WAIT_PREEMPTED : row->reason};

	ts_trace(&event, tracee->process_slot);
}

INLINE void close_wait(struct ts_thread *thread, u64 end)
{
	struct ts_wait_row *row = thread->wait_row ? element(&ts_wait_rows, thread->wait_row) : NULL;

	if (!row)
		return;
	thread->wait_row = thread->preempted.thread = 0;
	if (thread->is_runnable)
		ONCE(row->runnable) = row->runnable + 2 * end - 1;
	else
		ONCE(row->blocked) = row->blocked + 2 * end - 1;
	ONCE(row->is_done) = !row->key;
}

INLINE void cancel_wait(struct ts_thread *thread)
{
	close_wait(thread, thread->waiting_since);
}

/*
 * Ends the open wait of a running thread. A race at attach can leave one, and so can a switch to the
 * thread that was not seen. The thread's CPU time tells how long ago it ended.
 */
INLINE void end_missed_wait(const struct task_struct *task, struct ts_thread *thread, struct moment now)
{
	if (!thread->wait_row)
		return;
	s64 waited = now.measured - thread->waiting_since - (task->se.sum_exec_runtime - thread->ran_before_wait);

	close_wait(thread, thread->waiting_since + (waited > 0 ? waited : 0));
}

INLINE int spend_credit(struct ts_thread *thread, u64 now, u64 reserve)
{
	if (thread->credit_from + MOST_CREDIT < now)
		thread->credit_from = now - MOST_CREDIT;
	if (thread->credit_from + reserve + WALK_COST > now)
		return 0;
	thread->credit_from += WALK_COST;
	return 1;
}

/*
 * Walks a waiting thread's stack, and returns the row for that stack, or 0. The collector learns a
 * row's stack from a sample whose weight is the row's ticket.
 */
INLINE u32 row_with_stack(struct task_struct *task, const struct tracee *tracee, struct ts_thread *thread,
			  struct scratch *scratch, u32 reason, int walks_python)
{
	struct ts_sample *sample = &scratch->deferred.sample;
	/* The rings' second halves are kept for samples of running threads. */
	int may_defer = reason != TS_WAIT_PREEMPTED && !fuller_than(&ts_events, 4);

	if (!take_user_stack(task, tracee, scratch, may_defer, walks_python)) {
		thread->credit_from += STACK_COPY_COST;
		return wait_row(tracee, 0, sample->context, reason, sample->weight);
	}
	if (sample->end != TS_END_ROOT && sample->end != TS_END_DEPTH)
		return 0;
	/*
	 * A thread can be preempted at any instruction, and each would take a row. So these go out as
	 * samples.
	 */
	if (reason == TS_WAIT_PREEMPTED) {
		thread->preempted = (struct ts_preemption){sample->context, sample->callers, sample->leaf,
							   sample->generation, sample->end, tracee->id, 0};
		return 0;
	}
	sample->weight = mix(sample->callers, sample->leaf) | 1;
	struct ts_timer_key key = {wait_key(sample->context, reason, sample->weight), tracee->id};
	u32 *known = bpf_map_lookup_elem(&ts_wait_index, &key);

	if (known)
		return *known;
	return send_sample(sample) ? 0 : wait_row(tracee, 1, sample->context, reason, sample->weight);
}

INLINE void begin_wait(struct task_struct *task, const struct tracee *tracee, struct ts_thread *thread,
		       int is_blocked, struct moment now, int walks_python)
{
	const struct ts_state *state = element(&ts_state, 0);
	struct scratch *scratch = own_scratch();
	u32 reason = is_blocked ? reason_of(task) : TS_WAIT_PREEMPTED, index = 0;
	u64 context = running_context(tracee);

	if (walks_python && reason == SYS_FUTEX && is_for_gil(task, tracee))
		reason = TS_WAIT_GIL;
	end_missed_wait(task, thread, now);
	thread->ran_before_wait = task->se.sum_exec_runtime;
	if (state && scratch && state->takes_stacks) {
		u64 position = mix(USER_REGISTER(task, ip), USER_REGISTER(task, sp) << 16);

		if (walks_python && is_blocked && python_of(tracee))
			position ^= ts_python_position();
		u64 hash = wait_key(context, reason, position);
		struct ts_recent_wait *place = &thread->recent_waits[hash % TS_RECENT_WAITS];
		int is_known = place->hash == (u32)(hash >> 32);

		if (spend_credit(thread, now.time, is_known || !is_blocked ? RESERVE : 0)) {
			start_sample(scratch, tracee, TS_SAMPLE_WAIT_STACK, now.time, context);
			scratch->deferred.sample.weight = now.time & ~1ULL;
			index = row_with_stack(task, tracee, thread, scratch, reason, walks_python);
			thread->credit_from += scratch->python_steps * PYTHON_STEP_COST;
			scratch->is_busy = 0;
			const struct ts_wait_row *row = element(&ts_wait_rows, index);

			if (is_blocked && row)
				*place = (struct ts_recent_wait){hash >> 32, row->key ? index : 0};
		} else if (is_known && place->row) {
			index = place->row;
			thread->waits_not_walked++;
		}
	}
	open_wait(thread, index ?: wait_row(tracee, 1, context, reason, 0), !is_blocked, now);
}

INLINE void end_wait(const struct tracee *tracee, struct ts_thread *thread, struct moment now)
{
	const struct ts_preemption *place = &thread->preempted;
	struct ts_wait_row *row = element(&ts_wait_rows, thread->wait_row);
	struct scratch *scratch = own_scratch();

	if (place->thread && row && scratch && now.counts && row->count > 0) {
		struct ts_sample *sample = &scratch->preempted;

		sample->time = now.time, sample->weight = now.measured - thread->waiting_since;
		sample->context = place->context, sample->callers = place->callers, sample->leaf = place->leaf;
		sample->thread = place->thread, sample->generation = place->generation, sample->end = place->end;
		sample->kind = TS_SAMPLE_PREEMPTED;
		/* If there is no room, the time stays in the row. */
		if (!fuller_than(&ts_samples, 4) && !send_sample(sample)) {
			row->count--;
			cancel_wait(thread);
		}
	}
	trace_wait(tracee, thread, now);
	close_wait(thread, now.measured);
}

INLINE void note_cpu(struct ts_thread *thread)
{
	u32 cpu = bpf_get_smp_processor_id();

	thread->migrations += thread->last_cpu && thread->last_cpu != cpu + 1;
	thread->last_cpu = cpu + 1;
	thread->cpus_used[cpu / 64 % TS_CPU_WORDS] |= 1ULL << cpu % 64;
}

INLINE int measures_waits(const struct tracee *tracee)
{
	const struct ts_state *state = element(&ts_state, 0);

	return state && state->measures_waits && !tracee->is_held;
}

/* Opens the wait of a thread that has just become traced, and is not the running one. */
INLINE void begin_first_wait(const struct task_struct *task, const struct tracee *tracee, int is_new)
{
	struct ts_thread *thread = thread_at(tracee->slot);
	struct moment now = read_clock(tracee);
	u32 index = 0;

	if (!thread || !measures_waits(tracee) || (!is_new && task->on_cpu))
		return;
	thread->ran_before_wait = task->se.sum_exec_runtime;
	if (is_new || !task->__state) {
		open_wait(thread, wait_row(tracee, 1, TS_ROOT_CONTEXT, TS_WAIT_PREEMPTED, 0), 1, now);
		return;
	}
	/*
	 * The thread's memory cannot be read from here, so the collector gets its registers and walks
	 * its stack.
	 */
	struct ts_sleeper *sleeper = bpf_ringbuf_reserve(&ts_events, sizeof(*sleeper), 0);
	u32 reason = reason_of(task);

	if (sleeper) {
		sleeper->event = (struct ts_event){TS_SLEEPER, tracee->id, now.time};
		sleeper->ticket = now.time & ~1ULL;
		bpf_probe_read_kernel(&sleeper->saved, sizeof(sleeper->saved), (void *)bpf_task_pt_regs((void *)task));
		start_cursor(&sleeper->cursor, (void *)sleeper->saved);
		bpf_ringbuf_submit(sleeper, BPF_RB_NO_WAKEUP);
		index = wait_row(tracee, 0, TS_ROOT_CONTEXT, reason, now.time & ~1ULL);
	}
	open_wait(thread, index ?: wait_row(tracee, 1, TS_ROOT_CONTEXT, reason, 0), 0, now);
}

SECTION("tp_btf/sched_wakeup") int ts_wake(u64 *arguments)
{
	const struct tracee *tracee = tracee_of((void *)arguments[0]);
	struct ts_thread *thread = tracee ? thread_at(tracee->slot) : NULL;

	if (!thread || !thread->wait_row || thread->is_runnable)
		return 0;
	struct ts_wait_row *row = element(&ts_wait_rows, thread->wait_row);
	struct moment now = read_clock(tracee);

	if (row) {
		trace_wait(tracee, thread, now);
		ONCE(row->blocked) = row->blocked + 2 * now.measured - 1;
		ONCE(row->runnable) = row->runnable - 2 * now.measured + 1;
		thread->waiting_since = now.measured;
		thread->is_runnable = 1;
	}
	return 0;
}

INLINE int on_switch(u64 *arguments, int walks_python)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct tracee *leaving = observed(task), *coming = tracee_of((void *)arguments[2]);
	struct ts_thread *thread = leaving ? thread_at(leaving->slot) : NULL;
	struct ts_cpu *cpu = this_cpu();

	if (cpu)
		cpu->untraced_task = 0;
	if (thread) {
		struct moment now = read_clock(leaving);

		note_cpu(thread);
		update_counts(leaving, now);
		thread->unsampled_time += now.measured - thread->running_since;
		if (measures_waits(leaving))
			begin_wait(task, leaving, thread, !(u8)arguments[0] && task->__state, now, walks_python);
	} else if (coming && has_counters()) {
		ts_update_counts(0);
	}
	if (coming && (thread = thread_at(coming->slot))) {
		struct moment now = read_clock(coming);

		note_cpu(thread);
		thread->running_since = now.measured;
		end_wait(coming, thread, now);
	}
	return 0;
}

/* The twin that also walks Python frames takes over once it is loaded. See bpf/python/maps.py. */
MAP(ts_switch_twin, PROG_ARRAY, u32, u32, 1, 0);

SECTION("tp_btf/sched_switch") int ts_switch(u64 *arguments)
{
	bpf_tail_call(arguments, &ts_switch_twin, 0);
	return on_switch(arguments, 0);
}

SECTION("tp_btf/sched_switch") int ts_py_switch(u64 *arguments)
{
	return on_switch(arguments, 1);
}
