/* Burning a known amount of CPU time, in functions that the compiler leaves as written. */
#pragma once
#define _GNU_SOURCE 1
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif
#define INLINE static inline __attribute__((always_inline))
#define NO_TAIL_CALL __asm__ volatile("")

static KEEP double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

#define REPEAT_FOR(seconds) for (double until = cpu_seconds() + (seconds); cpu_seconds() < until;)
#define BURN(seconds)         \
	REPEAT_FOR(seconds)   \
	for (long turn = 0; turn < 1000000; turn++) __asm__ volatile("" : "+r"(turn))

static KEEP __attribute__((used)) void spin(double seconds)
{
	BURN(seconds); /* in spin */
}
