/* SPDX-License-Identifier: BSD-3-Clause */
/* The runtime's clock, and pausing and resuming measurement. */
#include "features.h"

#pragma GCC visibility push(default)
#include <time.h>
#pragma weak clock_gettime
#pragma GCC visibility pop

#define TRIES 4
#define MOST_YIELDS 10000

u64 monotonic_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;
}

/* Reads both clocks at one moment, for the collector, which converts ticks to nanoseconds. */
PUBLIC void tausample_read_clocks(u64 *ticks, u64 *nanoseconds)
{
	u64 narrowest = ~0ULL;

	for (int try = 0; try < TRIES; try++) {
		u64 before = read_tsc_in_order(), time = monotonic_time();
		u64 width = read_tsc_in_order() - before;

		if (width < narrowest) {
			narrowest = width;
			*ticks = before + width / 2;
			*nanoseconds = time;
		}
	}
}

static void toggle(struct thread *thread)
{
	struct ts_arena *arena = process.arena;
	u64 ticks = read_ticks(), begin = process.settings.begin, count = arena->counts.toggles;
	u64 clock = ts_toggled_clock(process.settings.clock, ticks < begin ? begin : ticks);
	u32 shared = thread->slot->process_slot;

	STORE(process.settings.clock, clock);
	arena->toggles[count % TS_TOGGLES] = (struct ts_toggle){ticks, clock};
	STORE(arena->counts.toggles, count + 1);
	/* BPF has a clock of its own, in nanoseconds. Slot 0 holds the end of --delay for it. */
	if (shared && shared < process.settings.slot_count) {
		u64 *word = &process.slots[shared].clock, now = monotonic_time();

		if ((*word ^ clock) & 1)
			STORE(*word, ts_toggled_clock(*word, now < process.slots->clock ? process.slots->clock : now));
	}
}

void set_paused(bool is_paused)
{
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		return;
	for (int yields = 0; !CLAIM(process.is_toggling, 0, 1) && yields < MOST_YIELDS; yields++)
		system_call(SYS_sched_yield, 0, 0, 0, 0, 0);
	if ((process.settings.clock & 1) != is_paused) {
		if (process.settings.counter_count)
			tausample_settle(0); /* so that its counts so far fall on the right side */
		NOTIFY_FEATURES(on_toggle, thread, false);
		toggle(thread);
		NOTIFY_FEATURES(on_toggle, thread, true);
	}
	STORE(process.is_toggling, 0);
	leave_runtime(thread);
}
