/* Set-up for half a second, then a solver in which rank 1 has twice the work of rank 0. */
#include "spin.h"
#include <mpi.h>

static KEEP int compare(const void *a, const void *b)
{
	for (long turn = 0; turn < 30; turn++)
		__asm__ volatile("" : "+r"(turn));
	return *(const int *)a - *(const int *)b;
}

KEEP void set_up(void)
{
	static int numbers[20000];

	REPEAT_FOR(0.25) {
		for (int i = 0; i < 20000; i++)
			numbers[i] = i * 7919 % 20000;
		qsort(numbers, 20000, sizeof(int), compare); /* sorting */
	}
	spin(0.25);
	NO_TAIL_CALL;
}

KEEP void step(int rank)
{
	BURN(0.02 * (rank + 1)); /* stepping */
}

KEEP void solve(int rank)
{
	for (int i = 0; i < 20; i++) {
		step(rank);
		MPI_Barrier(MPI_COMM_WORLD); /* waiting */
	}
}

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	set_up();
	solve(rank);
	MPI_Finalize();
}
