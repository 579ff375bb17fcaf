/*
 * One of two ranks has all of the assembly: rank 1, or with -DROTATING each in turn. Both then solve,
 * so what the late rank runs while the other waits is not the cause.
 */
#include "mpi_work.h"

KEEP void assemble(int units)
{
	WORK(units); /* the cause */
}

KEEP void solve(void)
{
	WORK(20);
}

int main(void)
{
	int rank = start_mpi(), sum;

	for (int step = 0; step < 14; step++) {
#if defined(CURED)
		assemble(30);
#elif defined(ROTATING)
		assemble(rank == step % 2 ? 60 : 0);
#else
		assemble(rank == 1 ? 60 : 0);
#endif
		solve();
		MPI_Allreduce(&step, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	}
	return MPI_Finalize();
}
