/* Three messages between two ranks, or to itself for one. With an argument, until that file exists. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank, size, out[10] = {0}, in[10], done = 0;
	MPI_Status status;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (argc > 1) {
		puts("ready");
		fflush(stdout);
		while (access(argv[1], F_OK))
			MPI_Iprobe(0, 0, MPI_COMM_WORLD, &done, &status);
	}
	for (int count = 1; count <= 3; count++)
		MPI_Sendrecv(out, count, MPI_INT, size - 1 - rank, 1, in, 10, MPI_INT, size - 1 - rank, 1, MPI_COMM_WORLD, &status);
	return MPI_Finalize();
}
