/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The program on each CPU's clock event. It takes one sample, if the running thread is traced. */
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

#define MOST_HALVINGS 6

/*
 * Returns how often a ring's state halves the rate: once for each 24th of it that is filled, from a
 * half on. So the rate is at its lowest where stack copies no longer fit, at three quarters.
 */
INLINE u64 halvings_for(void *ring)
{
	u64 parts = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) * 4 * MOST_HALVINGS /
		    bpf_ringbuf_query(ring, BPF_RB_RING_SIZE);

	return parts < 2 * MOST_HALVINGS ? 0 : parts - 2 * MOST_HALVINGS + 1;
}

/*
 * Returns how many ticks a sample at this one stands for, or 0 if it is to be skipped. Full rings would
 * lose all of one stretch of time, and the deepest stacks first; so a collector that is behind gets
 * every second tick, or fourth, and so on. Counting by CPU is fair to threads with few ticks.
 */
GLOBAL u64 ts_stride(void)
{
	struct ts_cpu *cpu = this_cpu();
	u64 halvings = halvings_for(&ts_samples), for_events = halvings_for(&ts_events);

	if (halvings < for_events)
		halvings = for_events;
	u64 stride = 1ULL << (halvings < MOST_HALVINGS ? halvings : MOST_HALVINGS);

	if (!cpu)
		return 1;
	return ++cpu->ticks & (stride - 1) ? 0 : stride;
}

/* Gives a sample its weight and counts: all that its thread has counted since the previous sample. */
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

INLINE u64 sampled_context(struct task_struct *task, const struct tracee *tracee, int is_kernel)
{
	u64 context = tracee->kernel_row ? sampled_kernel_context(tracee) : 0;

	return is_kernel && context ? context : context_at(tracee, USER_REGISTER(task, sp));
}

SECTION("perf_event") int ts_sample(struct sample_context *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct tracee *tracee = observed(task);

	if (!tracee) {
		COUNT(samples_of_others);
		return 0;
	}
	const struct ts_state *state = element(&ts_state, 0);
	struct ts_thread *thread = thread_at(tracee->slot);
	struct scratch *scratch = own_scratch();

	if (!scratch || !state)
		return 0;
	struct ts_sample *sample = &scratch->deferred.sample;
	struct moment now = read_clock(tracee);
	int is_kernel = in_kernel(&context->registers);

	update_counts(tracee, now);
	/* In user mode no other program is halfway through this thread's timers and waits. */
	if (!is_kernel && thread) {
		close_timers(tracee, 0, now, NO_TIMER);
		end_missed_wait(task, thread, now);
		note_cpu(thread);
	}
	if (!now.counts) {
		COUNT(samples_paused);
		return 0;
	}
	COUNT(samples_seen);
	u64 stride = ts_stride();

	if (!stride) {
		COUNT(samples_skipped);
		return 0;
	}
	if (scratch->is_busy) {
		COUNT(samples_lost);
		return 0;
	}
	start_sample(scratch, tracee, TS_SAMPLE_RUNNING, now.time, sampled_context(task, tracee, is_kernel));
	sample->weight = state->samples_a_counter ? 0 : stride * context->period;
	if (thread)
		weigh(sample, thread, now);
	if (is_kernel)
		sample->kernel_chain = send_kernel_chain(context, scratch);
	if ((is_kernel && !sample->kernel_chain) || (take_user_stack(task, tracee, scratch, 1, 1) && send_sample(sample)))
		COUNT(samples_lost);
	scratch->is_busy = 0;
	return 0;
}
