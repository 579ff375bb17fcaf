/* A fixed amount of work, shared among the ranks. The problem is more ranks than cores. */
#include <mpi.h>

#include "work.h"

enum { STEPS = 500, WORK = 600000 };

int main(int argc, char **argv)
{
	unsigned long value = 0;
	int size;

	MPI_Init(&argc, &argv);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int step = 0; step < STEPS; step++) {
		value = stir(value, WORK / size);
		MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UNSIGNED_LONG, MPI_MAX, MPI_COMM_WORLD);
	}
	MPI_Finalize();
}
