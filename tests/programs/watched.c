/* Computes in `before`, from SIGUSR1 on in `after`, and ends well at SIGUSR2. With -DWITH_MPI,
 * rank 0 does that while the others wait for it in a barrier. It prints rank 0's pid. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static volatile sig_atomic_t last_signal;

static void on_signal(int number)
{
	last_signal = number;
}

__attribute__((noipa)) void before(void)
{
	while (!last_signal) ; /* in before */
}

__attribute__((noipa)) void after(void)
{
	while (last_signal != SIGUSR2) ; /* in after */
}

int main(int argc, char **argv)
{
	int rank = 0;

	signal(SIGUSR1, on_signal);
	signal(SIGUSR2, on_signal);
#ifdef WITH_MPI
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
	if (rank == 0) {
		printf("%d\n", getpid());
		fflush(stdout);
		before();
		after();
	}
#ifdef WITH_MPI
	MPI_Barrier(MPI_COMM_WORLD); /* the barrier */
	MPI_Finalize();
#endif
	return 0;
}
