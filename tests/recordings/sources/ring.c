/* Three ranks pass messages round a ring. Rank N works N + 1 times as long as rank 0. */
#include "burn.h"
#include <TAU.h>
#include <mpi.h>

KEEP void assemble(int rank)
{
	BURN(0.02 * (rank + 1));
}

KEEP void exchange(int rank, int size, int tag)
{
	static char out[3000], in[3000];
	MPI_Request request;

	MPI_Irecv(in, sizeof(in), MPI_CHAR, (rank + size - 1) % size, tag, MPI_COMM_WORLD, &request);
	MPI_Send(out, 1000 * (rank + 1), MPI_CHAR, (rank + 1) % size, tag, MPI_COMM_WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
	int rank, size;
	double residual = 1;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int step = 1; step <= 4; step++) {
		TAU_START("step");
		assemble(rank);
		exchange(rank, size, step);
		MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
		TAU_TRIGGER_EVENT("residual", residual / step);
		TAU_STOP("step");
	}
	MPI_Finalize();
}
