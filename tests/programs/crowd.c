/* An MPI job of many ranks. Rank N computes for a while, and calls MPI_Allreduce N + 1 times. */
#include "spin.h"
#include <mpi.h>

int main(int argc, char **argv)
{
	int rank, size, sum;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int call = 0; call <= rank; call++)
		MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	spin(0.06);
	MPI_Sendrecv_replace(&sum, 1, MPI_INT, (rank + 1) % size, 0, (rank + size - 1) % size, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	return MPI_Finalize();
}
