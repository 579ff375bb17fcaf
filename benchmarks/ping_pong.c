/*
 * Prints the one-way latency of 8 bytes in nanoseconds, as the median of many batches. Every other
 * batch goes past any wrappers, and its median is printed second.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define BATCHES 200
#define ROUNDS 1000

static int by_size(const void *first, const void *second)
{
	return (*(double *)first > *(double *)second) - (*(double *)first < *(double *)second);
}

static double batch(int rank, typeof(MPI_Send) *send, typeof(MPI_Recv) *receive)
{
	double word = 0, start = MPI_Wtime();

	for (int turn = 0; turn < 2 * ROUNDS; turn++) {
		if (turn % 2 == rank)
			send(&word, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD);
		else
			receive(&word, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	return 1e9 * (MPI_Wtime() - start) / (2 * ROUNDS);
}

/* dlsym gives a wrapper's stub, and dladdr the function behind that. */
static void *unwrapped(const char *name)
{
	Dl_info function;

	dladdr(dlsym(RTLD_DEFAULT, name), &function);
	return function.dli_saddr;
}

int main(int argc, char **argv)
{
	void *send = unwrapped("MPI_Send"), *receive = unwrapped("MPI_Recv");
	double usual[BATCHES], direct[BATCHES];
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int index = 0; index < BATCHES; index++) {
		usual[index] = batch(rank, MPI_Send, MPI_Recv);
		direct[index] = batch(rank, send, receive);
	}
	qsort(usual, BATCHES, sizeof(double), by_size);
	qsort(direct, BATCHES, sizeof(double), by_size);
	if (!rank)
		printf("%f %f\n", usual[BATCHES / 2], direct[BATCHES / 2]);
	return MPI_Finalize();
}
