/*
 * Reads the time stamp counter in a loop, 20 frames deep, beside a timer of its own that records
 * nothing. Prints the median gap that this bare timer leaves, and the median of the gaps that come
 * at the profiler's period, in microseconds. Both see the same spell of the machine.
 *
 *     gaps PROFILERS_PERIOD_IN_MICROSECONDS SECONDS
 */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

/* In microseconds. No small multiple of the period is one of the profiler's or the kernel's tick. */
#define BARE_PERIOD 1171
#define SHORTEST_GAP 0.5
#define JITTER 25
#define MOST_GAPS 200000

static struct gap {
	double start, length;
} gaps[MOST_GAPS];
static double lengths[MOST_GAPS];
static int count;

static double microseconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

/* Gaps with hardly any running between them are one: a signal or a wake-up follows its interrupt. */
static __attribute__((noipa)) int find_gaps(int depth, double duration, double ticks)
{
	unsigned long long start = __rdtsc(), last = start, shortest = SHORTEST_GAP * ticks;

	if (depth) {
		volatile int found = find_gaps(depth - 1, duration, ticks);

		return found;
	}
	count = 0;
	for (unsigned long long end = start + duration * ticks, ended = 0; last < end && count < MOST_GAPS;) {
		unsigned long long now = __rdtsc();

		if (now - last > shortest) {
			if (last - ended > 2 * shortest)
				gaps[count++].start = (last - start) / ticks;
			gaps[count - 1].length = (now - start) / ticks - gaps[count - 1].start;
			now = ended = __rdtsc();
		}
		last = now;
	}
	return count;
}

static int has_gap_at(int index, double distance)
{
	for (int other = index, step = distance > 0 ? 1 : -1; other >= 0 && other < count; other += step) {
		double off = (gaps[other].start - gaps[index].start - distance) * step;

		if (off > -JITTER)
			return off < JITTER;
	}
	return 0;
}

static int recurs(int index, double period)
{
	return has_gap_at(index, period) && has_gap_at(index, -period);
}

static int by_value(const void *first, const void *second)
{
	return (*(const double *)first > *(const double *)second) - (*(const double *)first < *(const double *)second);
}

/* NaN unless a third of the timer's gaps were found. */
static double median_gap(double period, double other_period, double duration)
{
	int found = 0;

	for (int index = 0; index < count; index++)
		if (recurs(index, period) && !recurs(index, other_period))
			lengths[found++] = gaps[index].length;
	qsort(lengths, found, sizeof(*lengths), by_value);
	return found > duration / period / 3 ? lengths[found / 2] : NAN;
}

int main(int argc, char **argv)
{
	struct perf_event_attr timer = {.type = PERF_TYPE_SOFTWARE, .size = sizeof(timer),
					.sample_period = BARE_PERIOD * 1000};
	double period = atof(argv[1]), duration = 1e6 * atof(argv[2]);
	cpu_set_t here;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	sched_setaffinity(0, sizeof(here), &here);
	if (syscall(SYS_perf_event_open, &timer, 0, -1, -1, 0) < 0)
		return 1;
	double began = microseconds(), first_tick = __rdtsc();

	find_gaps(15, 3e5, 2e3); /* lets a profiler settle */
	/* 16 frames of that function, main, and three of start-up. */
	find_gaps(15, duration, (__rdtsc() - first_tick) / (microseconds() - began));
	printf("%f %f\n", median_gap(BARE_PERIOD, period, duration), median_gap(period, BARE_PERIOD, duration));
}
