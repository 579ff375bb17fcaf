/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Python lines as the call sites of uprobe timers. */
#pragma once

#include "walk.h"

MAP(ts_python_probe_scratch, ARRAY, u32, struct python_scratch, 1, 0);

/* Returns the hash of the site with the frame that a walk has found last; without room, its address. */
GLOBAL u64 ts_send_python_site(struct python_scratch *scratch)
{
	if (!scratch)
		return 0;
	struct ts_python_site *site = &scratch->site;

	site->event.kind = TS_PYTHON_SITE;
	site->frame = scratch->walk.frame;
	site->hash = mix(mix(mix(0, site->return_address), site->frame.key), site->frame.instruction) | TS_PYTHON_SITE_BIT;
	if (was_sent(scratch, site->hash))
		return site->hash;
	if (send_definition(site, sizeof(*site))) {
		COUNT(python_walks_dropped);
		return site->return_address;
	}
	note_sent(scratch, site->hash);
	return site->hash;
}

/*
 * A uprobe's program can be interrupted by a sample, so it has scratch memory of its own. It can also be
 * preempted by another thread's hit, which then goes without.
 */
INLINE struct python_scratch *claim_python_scratch(void)
{
	struct python_scratch *scratch = element(&ts_python_probe_scratch, bpf_get_smp_processor_id());

	if (scratch && !__sync_val_compare_and_swap(&scratch->is_busy, 0, 1))
		return scratch;
	COUNT(python_walks_dropped);
	return NULL;
}

GLOBAL int ts_prepare_python_site(struct python_scratch *scratch, u64 sp)
{
	const struct task_struct *task = (void *)bpf_get_current_task();
	const struct tracee *tracee = tracee_of(task);

	return scratch && tracee && prepare_python_walk(scratch, task, tracee, sp);
}

/* Returns the hash of a ts_python_site if the running thread has a Python frame, or else the address. */
GLOBAL u64 ts_python_site(u64 return_address, u64 sp, u32 slot)
{
	struct python_scratch *scratch = claim_python_scratch();
	u64 site = return_address;

	if (!scratch)
		return site;
	scratch->wants_one_frame = 1;
	scratch->site.return_address = return_address;
	if (ts_prepare_python_site(scratch, sp)) {
		ts_python_begin_walk(scratch);
		if (ts_python_walk_frames(scratch) && scratch->walk.frame.key)
			site = ts_send_python_site(scratch);
		struct ts_thread *thread = thread_at(slot);

		if (thread)
			thread->python_state = scratch->state;
	}
	ONCE(scratch->is_busy) = 0;
	return site;
}

/* Returns what tells a call's site from others, given the stack pointer at the function's entry. */
INLINE u64 site_of_call(const struct tracee *tracee, u64 return_address, u64 sp)
{
	return python_of(tracee) ? ts_python_site(return_address, sp, tracee->slot) : return_address;
}
