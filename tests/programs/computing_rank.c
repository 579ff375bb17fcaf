/* A rank that computes for 0.8 s in each of two timers, and sleeps for 0.4 s between them. */
#include "spin.h"

#include <TAU.h>
#include <mpi.h>

static KEEP void before(void)
{
	TAU_START("first");
	BURN(0.8);
	TAU_STOP("first");
}

static KEEP void nap(void)
{
	usleep(400000);
	NO_TAIL_CALL;
}

static KEEP void after(void)
{
	TAU_START("second");
	BURN(0.8);
	TAU_STOP("second");
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	before();
	nap();
	after();
	return MPI_Finalize();
}
