/* Two threads with equal work. The problem is in how they are started: both bound to one CPU. */
#include <omp.h>
#include <stdio.h>

#include "work.h"

enum { STEPS = 2, WORK = 200000000 };

int main(void)
{
	unsigned long value = 0;

	for (int step = 0; step < STEPS; step++) {
#pragma omp parallel num_threads(2) reduction(+ : value)
		value += stir(step + omp_get_thread_num(), WORK);
	}
	printf("%lu\n", value);
}
