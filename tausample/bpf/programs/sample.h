/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The program on each CPU's clock event: it takes one sample of a member thread. */
#pragma once

#include "waits.h"

struct sample_context {
	struct machine_registers registers;
	u64 period;
};

static long hash_frame(u32 index, struct scratch **scratch)
{
	(*scratch)->hash = mix((*scratch)->hash, (*scratch)->chain.frames[index % TS_MAX_FRAMES]);
	return 0;
}

INLINE u64 send_kernel_chain(struct sample_context *context, struct scratch *scratch)
{
	long size = bpf_get_stack(context, scratch->chain.frames, 8 * TS_MAX_KERNEL_FRAMES, 0);

	if (size < 8) {
		scratch->chain.frames[0] = context->registers.ip;
		size = 8;
	}
	scratch->hash = 0;
	bpf_loop(size / 8, hash_frame, &scratch, 0);
	return ts_send_chain(TS_KERNEL_CHAIN, size / 8);
}

/* A sample stands for all that its thread has counted since the one before. */
INLINE void weigh(struct ts_sample *sample, struct ts_thread *thread, struct moment now)
{
	const struct ts_state *state = element(&ts_state, 0);

	if (state && state->samples_a_counter)
		sample->weight = thread->unsampled_time + now.measured - thread->running_since;
	thread->unsampled_time = 0;
	thread->running_since = now.measured;
	for (u32 index = 0; index < TS_MAX_COUNTERS; index++) {
		sample->counts[index] = thread->counts[index] - thread->counts_sampled[index];
		thread->counts_sampled[index] = thread->counts[index];
	}
}

INLINE u64 sampled_context(struct task_struct *task, const struct member *member, int is_kernel)
{
	u64 context = member->kernel_row ? sampled_kernel_context(member) : 0;

	return is_kernel && context ? context : context_at(member, USER_REGISTER(task, sp));
}

SECTION("perf_event") int ts_sample(struct sample_context *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct member *member = observed(task);

	if (!member) {
		COUNT(samples_of_others);
		return 0;
	}
	const struct ts_state *state = element(&ts_state, 0);
	struct ts_thread *thread = thread_at(member->slot);
	struct scratch *scratch = own_scratch();

	if (!scratch || !state)
		return 0;
	struct ts_sample *sample = &scratch->late.sample;
	struct moment now = read_clock(member);
	int is_kernel = in_kernel(&context->registers);

	update_counts(member, now);
	/* In user mode no other program is halfway through this thread's timers and waits. */
	if (!is_kernel && thread) {
		close_timers(member, 0, now, NO_TIMER);
		cancel_wait(thread);
		note_cpu(thread);
	}
	if (!now.counts) {
		COUNT(samples_paused);
		return 0;
	}
	COUNT(samples_seen);
	if (scratch->is_busy) {
		COUNT(samples_lost);
		return 0;
	}
	start_sample(scratch, member, TS_SAMPLE_RUNNING, now.time, sampled_context(task, member, is_kernel));
	sample->weight = state->samples_a_counter ? 0 : context->period;
	if (thread)
		weigh(sample, thread, now);
	if (is_kernel)
		sample->kernel_chain = send_kernel_chain(context, scratch);
	if ((is_kernel && !sample->kernel_chain) || (take_user_stack(task, member, scratch, 1) && send_sample(sample)))
		COUNT(samples_lost);
	scratch->is_busy = 0;
	return 0;
}
