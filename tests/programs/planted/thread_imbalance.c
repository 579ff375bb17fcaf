/* One half of a loop has all the costly cells. With -DROTATING the halves swap at each step. */
#include <stdio.h>

#include "scramble.h"

#define STEPS 20
#define CELLS 1000

static unsigned long cells[CELLS];

static __attribute__((noinline)) void relax(void)
{
#pragma omp parallel for
	for (int cell = 0; cell < CELLS; cell++)
		cells[cell] = scramble(cells[cell], 5000);
}

static __attribute__((noinline)) void react(int costly_half)
{
#ifdef CURED
#pragma omp parallel for schedule(dynamic, 10)
#else
#pragma omp parallel for schedule(static) /* the cause */
#endif
	for (int cell = 0; cell < CELLS; cell++)
		cells[cell] = scramble(cells[cell], 2 * cell / CELLS == costly_half ? 50000 : 2000);
}

int main(void)
{
	for (int step = 0; step < STEPS; step++) {
		relax();
#ifdef ROTATING
		react(step % 2);
#else
		react(0);
#endif
	}
	printf("%lu\n", cells[0]);
}
