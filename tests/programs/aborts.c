/* Rank 0 prints the least and most time for which it was not paused, and then rank 1 aborts. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	double before = MPI_Wtime();

	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Pcontrol(1);
	double start = MPI_Wtime();

	usleep(30000);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0) {
		double measured = MPI_Wtime() - start;

		MPI_Pcontrol(0);
		printf("%f %f\n", measured, MPI_Wtime() - before);
		fflush(stdout);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 1)
		MPI_Abort(MPI_COMM_WORLD, 7);
	pause();
}
