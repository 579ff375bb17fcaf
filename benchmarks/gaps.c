/*
 * Reads the time stamp counter in a loop, 20 frames deep, and prints for ten windows the
 * microseconds a second that went into gaps. With an argument it first sets a timer of that rate
 * on itself, which records nothing.
 */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

/* Longer gaps are other tasks or the hypervisor, not a sample. */
#define SHORTEST_GAP 0.5e-6
#define LONGEST_GAP 200e-6

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

static __attribute__((noipa)) double share_in_gaps(int depth, double seconds, double hertz)
{
	unsigned long long start = __rdtsc(), last = start, lost = 0, away = 0;
	unsigned long long shortest = SHORTEST_GAP * hertz, longest = LONGEST_GAP * hertz;

	if (depth) {
		volatile double share = share_in_gaps(depth - 1, seconds, hertz);

		return share;
	}
	for (unsigned long long end = start + seconds * hertz; last < end;) {
		unsigned long long gap = __rdtsc() - last;

		lost += gap > shortest && gap <= longest ? gap : 0;
		away += gap > longest ? gap : 0;
		last += gap;
	}
	return (double)lost / (last - start - away);
}

int main(int argc, char **argv)
{
	cpu_set_t here;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	sched_setaffinity(0, sizeof(here), &here);
	if (argc > 1) {
		struct perf_event_attr timer = {.type = PERF_TYPE_SOFTWARE, .size = sizeof(timer),
						.sample_period = 1e9 / atof(argv[1])};

		if (syscall(SYS_perf_event_open, &timer, 0, -1, -1, 0) < 0)
			return 1;
	}
	double began = now(), ticks = __rdtsc();

	share_in_gaps(15, 0.3, 2e9); /* lets a profiler settle */
	double hertz = (__rdtsc() - ticks) / (now() - began);

	/* 16 frames of that function, main, and three of start-up. */
	for (int window = 0; window < 10; window++)
		printf("%f\n", 1e6 * share_in_gaps(15, 0.1, hertz));
}
