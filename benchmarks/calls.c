/* Prints the nanoseconds that one call of an empty function takes, four timers deep. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#ifdef BY_HAND
#include <TAU.h>
#define TIMED(name, statement)                       \
	TAU_PROFILE_TIMER(timer, name, "", TAU_USER) \
	TAU_PROFILE_START(timer) statement;          \
	TAU_PROFILE_STOP(timer)
#elif defined(BY_NAME)
#include <TAU.h>
#define TIMED(name, statement) TAU_START(name); statement; TAU_STOP(name);
#else
#define TIMED(name, statement) statement; __asm__ volatile("");
#endif

#define KEEP __attribute__((noipa))
#define BATCHES 15

static __attribute__((no_instrument_function)) double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static __attribute__((no_instrument_function)) int ascending(const void *first, const void *second)
{
	return (*(const double *)first > *(const double *)second) - (*(const double *)first < *(const double *)second);
}

KEEP void empty(void) { TIMED("empty", ) }
KEEP void inner(long calls) { TIMED("inner", while (calls--) empty()) }
KEEP void middle(long calls) { TIMED("middle", inner(calls)) }
KEEP void outer(long calls) { TIMED("outer", middle(calls)) }

int main(int argc, char **argv)
{
	long calls = atol(argv[1]);
	double costs[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		double start = now();

		outer(calls);
		costs[batch] = (now() - start) / calls;
	}
	qsort(costs, BATCHES, sizeof(*costs), ascending);
	printf("%f\n", costs[BATCHES / 2]);
}
