/* Prints the one-way latency of 8 bytes in nanoseconds: the lower quartile of many batches. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define BATCHES 40
#define ROUNDS 5000

static int by_size(const void *first, const void *second)
{
	return (*(double *)first > *(double *)second) - (*(double *)first < *(double *)second);
}

int main(int argc, char **argv)
{
	double word = 0, times[BATCHES];
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int batch = 0; batch < BATCHES; batch++) {
		double start = MPI_Wtime();

		for (int turn = 0; turn < 2 * ROUNDS; turn++) {
			if (turn % 2 == rank)
				MPI_Send(&word, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD);
			else
				MPI_Recv(&word, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		}
		times[batch] = (MPI_Wtime() - start) / (2 * ROUNDS);
	}
	qsort(times, BATCHES, sizeof(*times), by_size);
	if (!rank)
		printf("%f\n", 1e9 * times[BATCHES / 4]);
	return MPI_Finalize();
}
