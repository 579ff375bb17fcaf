/* Rank 0 sends only after work that the message does not need, so the two ranks take turns. */
#include "mpi_work.h"

KEEP void update_interior(void)
{
	WORK(40); /* the cause */
}

KEEP void use_halo(void)
{
	WORK(40);
}

int main(void)
{
	int rank = start_mpi();
	double halo[8] = {0};

	for (int step = 0; step < 14; step++) {
		if (rank == 0) {
#ifdef CURED
			MPI_Send(halo, 8, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
			update_interior();
#else
			update_interior();
			MPI_Send(halo, 8, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
#endif
		} else {
			MPI_Recv(halo, 8, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			use_halo();
		}
		MPI_Barrier(MPI_COMM_WORLD);
	}
	return MPI_Finalize();
}
