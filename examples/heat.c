/* Heat spreading along a plate that is split among MPI ranks by rows. */
#include <fcntl.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WIDTH = 1024, STEPS = 2500 };
typedef double Row[WIDTH];

__attribute__((noinline)) void exchange(Row *plate, int rows, int rank, int ranks)
{
	int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
	int below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;

	MPI_Sendrecv(plate[1], WIDTH, MPI_DOUBLE, above, 0, plate[rows + 1], WIDTH, MPI_DOUBLE,
		     below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Sendrecv(plate[rows], WIDTH, MPI_DOUBLE, below, 1, plate[0], WIDTH, MPI_DOUBLE, above,
		     1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static inline double neighbours(Row *plate, int row, int column)
{
	return plate[row - 1][column] + plate[row + 1][column] + plate[row][column - 1] +
	       plate[row][column + 1];
}

__attribute__((noinline)) double relax(Row *from, Row *to, int rows)
{
	double change = 0;

	for (int row = 1; row <= rows; row++) {
		for (int column = 1; column < WIDTH - 1; column++) {
			to[row][column] = 0.25 * neighbours(from, row, column);
			change += fabs(to[row][column] - from[row][column]);
		}
	}
	return change;
}

/* Random noise, so that some of the time goes to the kernel. */
__attribute__((noinline)) void disturb(Row *plate, int source)
{
	static unsigned char noise[32][WIDTH];

	if (read(source, noise, sizeof(noise)) != sizeof(noise))
		MPI_Abort(MPI_COMM_WORLD, 1);
	for (int column = 1; column < WIDTH - 1; column++)
		plate[1][column] += noise[column % 32][column] * 1e-3;
}

int main(int argc, char **argv)
{
	int rank, ranks, source = open("/dev/urandom", O_RDONLY);
	double total = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	int rows = 288 + 576 * (rank % 2); /* uneven on purpose */
	Row *plates[2] = {calloc(rows + 2, sizeof(Row)), calloc(rows + 2, sizeof(Row))};

	for (int row = 0; row < rows + 2; row++)
		for (int column = 0; column < WIDTH; column++)
			plates[0][row][column] = plates[1][row][column] = column ? 20 : 100;
	for (int step = 0; step < STEPS; step++) {
		disturb(plates[step % 2], source);
		exchange(plates[step % 2], rows, rank, ranks);
		double change = relax(plates[step % 2], plates[1 - step % 2], rows);

		MPI_Allreduce(&change, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	}
	if (rank == 0)
		printf("%d steps on %d ranks; the last changed the plate by %.0f\n", STEPS, ranks, total);
	MPI_Finalize();
	return 0;
}
