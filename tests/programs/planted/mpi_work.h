/* Fixed amounts of work for the ranks of a planted problem. */
#pragma once
#include <mpi.h>

#define KEEP __attribute__((noipa))
/* About a millisecond for each unit. Each turn needs the last one's result, so its pace is steady. */
#define WORK(units)                                                            \
	for (unsigned long turn = (units) * 600000UL, state = 1; turn; turn--) \
	__asm__ volatile("" : "=r"(state) : "0"(state * state + turn))

static int start_mpi(void)
{
	int rank;

	MPI_Init(0, 0);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	return rank;
}
