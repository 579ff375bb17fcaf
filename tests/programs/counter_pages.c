/*
 * Drives the runtime's arithmetic for hardware counters with a stand-in for the kernel and the
 * processor. It keeps a counter's page as perf_event_update_userpage does for an x86 counter.
 */
#include "runtime/counters/readings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WIDTH 48
#define MASK ((1ULL << WIDTH) - 1)
#define FIXED_COUNTER (1U << 30)
#define MILLISECOND 1000000

static struct perf_event_mmap_page page = {.cap_user_rdpmc = 1, .pmc_width = WIDTH};
static u64 true_count, in_register;
static u32 register_number, moves_due, reads;

static void count_events(u64 events)
{
	true_count += events;
	in_register = (in_register + events) & MASK;
}

/* The register starts at minus the events that are left until it overflows. */
static void schedule_in(u32 number, u64 left)
{
	page.lock++;
	register_number = number;
	in_register = -left & MASK;
	page.index = number + 1;
	page.offset = (s64)(true_count + left);
	page.lock++;
}

static void schedule_out(void)
{
	page.lock++;
	page.index = 0;
	page.offset = (s64)true_count;
	page.lock++;
}

static u64 read_register(u32 number)
{
	reads++;
	if (moves_due) { /* the thread is preempted just before the instruction */
		moves_due--;
		count_events(1000);
		schedule_out();
		schedule_in(register_number + 1, 1 << 20);
	}
	return number == register_number ? in_register : 0xbad;
}

static void show(const char *what)
{
	reads = 0;
	u64 count = read_mapped_counter(&page, read_register).count;

	printf("%s %llu %llu %u\n", what, (unsigned long long)count, (unsigned long long)true_count, reads);
}

/* Prints, for each case, the count that was read, the true one, and how often the register was read. */
static void registers(void)
{
	schedule_in(2, (1ULL << 47) - 1);
	count_events(123456789012);
	show("running");
	schedule_in(FIXED_COUNTER + 1, 100);
	count_events(250);
	show("overflowed");
	schedule_in(0, 1ULL << 31);
	moves_due = 2;
	show("moved");
	schedule_out();
	show("off");
}

/*
 * Runs a counter for 4 ms in every `turns` times that, and reads it in steps of `step` microseconds.
 * Prints the scaled count, the true one, and whether it was marked.
 */
static void multiplexing(long turns, long step, long events_in_step)
{
	struct scale scale = {0};
	struct reading now = {0};
	u64 estimate = 0, truth = 0, running = 0, delta = 0;

	for (u64 time = 0; time < 20000ULL * MILLISECOND; time += 100000) {
		bool is_on = time / (4 * MILLISECOND) % turns == 0;

		if (time % (4 * MILLISECOND) == 0) /* the page has the times of the last rotation */
			now = (struct reading){0, time, running};
		running += is_on * 100000;
		delta += is_on * events_in_step;
		truth += events_in_step;
		if ((time + 100000) % (step * 1000) == 0) {
			estimate += scaled_delta(&scale, delta, now);
			delta = 0;
		}
	}
	printf("%llu %llu %d\n", (unsigned long long)estimate, (unsigned long long)truth, scale.was_multiplexed);
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "registers"))
		registers();
	else
		multiplexing(atol(argv[2]), atol(argv[3]), atol(argv[4]));
}
