/* Uses CPU time in the calling function itself. */
#include <time.h>

#define KEEP __attribute__((noipa))

static KEEP double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

#define BURN(seconds)                                                          \
	for (double until = cpu_seconds() + (seconds); cpu_seconds() < until;) \
		for (long turn = 0; turn < 1000000; turn++)                    \
			__asm__ volatile("" : "+r"(turn))
