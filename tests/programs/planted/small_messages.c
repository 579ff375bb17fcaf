/* Two ranks exchange a row one number at a time. */
#include "mpi_work.h"

#define LENGTH 100000
#ifdef CURED
#define AT_ONCE LENGTH
#else
#define AT_ONCE 1
#endif

static double own[LENGTH], theirs[LENGTH];

KEEP void exchange_row(int peer)
{
	for (int at = 0; at < LENGTH; at += AT_ONCE)
		MPI_Sendrecv(own + at, AT_ONCE, MPI_DOUBLE, peer, 0, theirs + at, AT_ONCE, /* the cause */
			     MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

KEEP void relax(void)
{
	WORK(10);
}

int main(void)
{
	int rank = start_mpi();

	for (int step = 0; step < 20; step++) {
		relax();
		exchange_row(!rank);
	}
	return MPI_Finalize();
}
