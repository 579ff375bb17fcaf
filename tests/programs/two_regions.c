/* Two parallel regions of two threads. The first is entered three times, and the second five. */
#include <stdlib.h>

/* It is inlined, so each region's first instruction belongs to it. */
static inline void spin(long turns)
{
	for (volatile long turn = 0; turn < turns; turn++)
		;
}

__attribute__((noipa)) void smooth(void)
{
#pragma omp parallel num_threads(2) /* clang makes this a tail call */
	spin(1000000);
}

__attribute__((noipa)) void sweep(long turns)
{
#pragma omp parallel num_threads(2)
	spin(turns); /* the heavy region */
}

int main(int argc, char **argv)
{
	for (int step = 0; step < 3; step++)
		smooth();
	for (int step = 0; step < 5; step++)
		sweep(atol(argv[1]));
}
