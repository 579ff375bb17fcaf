/* SPDX-License-Identifier: BSD-3-Clause */
/* How --metrics joins the runtime under the perf backend: a thread reads its counters at each timer's edge. */
#include "meters.h"

#include "../core/features.h"
#include "../core/timer_stack.h"
#include "../core/workspace.h"

/* The phase within --delay. It is odd, like the clock word of a pause. */
#define DELAYED ~0ULL

static struct ts_counter_section *section;
static __thread struct meter *own_meter __attribute__((tls_model("initial-exec")));

static void attach(void *new_section)
{
	if (!(section = new_section))
		return;
	reset_meters();
	wanted_counters.count = section->counter_count % (TS_MAX_COUNTERS + 1);
	for (u32 index = 0; index < wanted_counters.count; index++)
		wanted_counters.each[index] = section->counters[index];
}

static struct ts_thread_counts *totals_of(const struct thread *thread)
{
	return &section->threads[thread->entry - process.arena->entries];
}

/* Returns a number that changes at each pause and resumption, and is odd while nothing is measured. */
static u64 phase_at(u64 ticks)
{
	return ticks < process.settings.begin ? DELAYED : LOAD(process.settings.clock);
}

/* Begins a span at the newest readings. What the thread has counted since its last one is left to samples. */
static void begin_span(struct meter *meter, struct ts_thread_counts *totals)
{
	const struct reading *readings = meter->readings;
	u64 ticks = read_ticks();

	for (u32 index = 0; index < wanted_counters.count; index++) {
		meter->counts[index] = readings[index].count;
		meter->scales[index] = (struct scale){.older = readings[index], .newer = readings[index]};
	}
	meter->phase = phase_at(ticks);
	totals->spans[totals->span_count % TS_SPANS] = (struct ts_span){ticks, ticks};
	STORE(totals->span_count, totals->span_count + 1);
}

static void try_to_open_meter(void *totals)
{
	struct meter *meter = claim_meter();

	if (meter && open_events(&meter->events) && read_events(&meter->events, meter->readings)) {
		begin_span(meter, totals);
		own_meter = meter;
	} else if (meter) {
		release_meter(meter);
	}
}

static RARE void open_meter(const struct thread *thread)
{
	own_meter = NULL;
	run_on_private_stack(try_to_open_meter, totals_of(thread));
	if (!own_meter)
		ADD(section->threads_lost, 1);
}

static void on_new_thread(const struct thread *thread)
{
	if (section)
		open_meter(thread);
}

static void add_readings(struct meter *meter, struct ts_thread_counts *totals)
{
	const struct reading *readings = meter->readings;

	for (u32 index = 0; index < wanted_counters.count; index++) {
		struct scale *scale = &meter->scales[index];

		/* A child of vfork runs in this thread's place, but has a clock and switches of its own. */
		if (readings[index].count < meter->counts[index])
			continue;
		u64 delta = scaled_delta(scale, readings[index].count - meter->counts[index], readings[index]);

		meter->counts[index] = readings[index].count;
		if (!(meter->phase & 1))
			STORE(totals->counts[index], totals->counts[index] + delta);
		if (UNLIKELY(scale->was_multiplexed) && !(LOAD(section->multiplexed) >> index & 1))
			__atomic_fetch_or(&section->multiplexed, 1ULL << index, __ATOMIC_RELAXED);
	}
}

/* Brings the calling thread's totals up to date. */
static void update_totals(const struct thread *thread)
{
	struct ts_thread_counts *totals = totals_of(thread);
	struct meter *meter = own_meter;

	if (UNLIKELY(!meter))
		return;
	if (UNLIKELY(!read_events(&meter->events, meter->readings))) {
		own_meter = NULL;
		release_meter(meter);
		return open_meter(thread);
	}
	u64 ticks = read_ticks();

	/* Another thread has paused or resumed, or the delay has ended, and no reading shows when. */
	if (UNLIKELY(phase_at(ticks) != meter->phase))
		return begin_span(meter, totals);
	add_readings(meter, totals);
	STORE(totals->spans[(totals->span_count - 1) % TS_SPANS].end, ticks);
}

static void on_timer_edge(struct thread *thread, bool is_entry)
{
	/* A new row's page fault comes before the reading, and so is not the timer's. */
	u64 *words = counts_of_row(thread, thread->top);

	update_totals(thread);
	add_edge_counts(words, totals_of(thread)->counts, wanted_counters.count, is_entry);
}

/* The thread that pauses or resumes reads its counters then, so its span goes on. */
static void on_toggle(const struct thread *thread, bool is_done)
{
	if (section && !is_done)
		update_totals(thread);
	else if (section && own_meter)
		own_meter->phase = phase_at(read_ticks());
}

/* Reads the counters of the thread that calls exit, whose last timer may have ended long before. */
__attribute__((destructor)) static void read_at_exit(void)
{
	if (!section || this_thread.admitted_in != process.arena_epoch + 1 || this_thread.busy)
		return;
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	update_totals(thread);
	leave_runtime(thread);
}

const struct feature counters_feature = {
	.letter = TS_COUNTERS,
	.attach = attach,
	.on_new_thread = on_new_thread,
	.on_timer_edge = on_timer_edge,
	.on_toggle = on_toggle,
};
