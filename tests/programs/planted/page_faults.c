/*
 * Takes a new buffer from malloc at each step. Cured, it keeps one.
 * Both also fill a table that is used once, whose first touches are no churn.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "work.h"

/* Above 32 MB, glibc always gives a block back to the kernel. */
enum { STEPS = 30, BUFFER = 40 << 20, TABLE = 100 << 20, PAGE = 4096, WORK = 500 };

static __attribute__((noipa)) void prepare(volatile char *table)
{
	for (long at = 0; at < TABLE; at += PAGE)
		table[at] = 1;
}

static __attribute__((noipa)) unsigned long step(volatile char *buffer, unsigned long value)
{
	for (long at = 0; at < BUFFER; at += PAGE)
		buffer[at] = 1; /* the cause */
	return stir(value, WORK * (BUFFER / PAGE));
}

int main(void)
{
	unsigned long value = 0;
	char *buffer = NULL;
	struct rusage usage;

	/* Huge pages would make the faults few. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	prepare(malloc(TABLE));
	for (int count = 0; count < STEPS; count++) {
		buffer = buffer ?: malloc(BUFFER);
		value = step(buffer, value);
#ifndef CURED
		free(buffer);
		buffer = NULL;
#endif
	}
	getrusage(RUSAGE_SELF, &usage);
	printf("%ld faults\n", usage.ru_minflt);
}
