/* Each step has a parallel loop, and a longer one that only the main thread runs. */
#include <stdio.h>

#include "scramble.h"

#define STEPS 20
#define CELLS 1000

static unsigned long cells[CELLS];

static __attribute__((noinline)) void relax(void)
{
#pragma omp parallel for
	for (int cell = 0; cell < CELLS; cell++)
		cells[cell] = scramble(cells[cell], 10000);
}

static __attribute__((noinline)) void update_boundary(void)
{
#ifdef CURED
#pragma omp parallel for
#endif
	for (int cell = 0; cell < CELLS; cell++)
		cells[cell] = scramble(cells[cell], 20000); /* the cause */
}

int main(void)
{
	for (int step = 0; step < STEPS; step++) {
		relax();
		update_boundary();
	}
	printf("%lu\n", cells[0]);
}
