/* OpenMP's threads do their work inside a critical section, which only has to guard the sum. */
#include <stdio.h>

#include "scramble.h"

#define ITEMS 4000

static unsigned long total;

static __attribute__((noinline)) void deposit(int item)
{
	unsigned long value = scramble(item, 10000);

#ifdef CURED
	value = scramble(value, 140000);
#endif
#pragma omp critical /* the cause */
	{
#ifndef CURED
		value = scramble(value, 140000);
#endif
		total += value;
	}
}

int main(void)
{
#pragma omp parallel for
	for (int item = 0; item < ITEMS; item++)
		deposit(item);
	printf("%lu\n", total);
}
