/* A small MPI job. Rank N calls solve() N + 1 times; the argument says how rank 3 ends. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void *volatile kept;

__attribute__((noinline)) void solve(void)
{
	clock_t end = clock() + CLOCKS_PER_SEC / 50;

	kept = malloc(12345);
	while (clock() < end)
		for (volatile int step = 0; step < 20000; step++)
			;
}

int main(int argc, char **argv)
{
	const char *ending = argc > 1 ? argv[1] : "";
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int call = 0; call <= rank; call++)
		solve();
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 3 && !strcmp(ending, "crash"))
		raise(SIGSEGV);
	if (rank == 3 && !strcmp(ending, "abort"))
		MPI_Abort(MPI_COMM_WORLD, 7);
	if (*ending) {
		printf("ready %d\n", getpid());
		fflush(stdout);
		while (access("go", F_OK))
			usleep(10000);
	}
	return MPI_Finalize();
}
