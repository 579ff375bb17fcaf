/*
 * Two ranks whose efficiencies follow from their work. With "fixed", rank 1 always has twice the work
 * of rank 0; with "turns", they take turns at that. Under OpenMP each rank has two threads, of which
 * the second does half the first's work. There is work before MPI_Init and after MPI_Finalize too.
 *
 * Each rank prints its seconds between those two calls, those outside MPI, and each thread's work.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_thread_num() 0
#endif

enum { STEPS = 4 };
#define UNIT 0.1

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

/* Returns the seconds that it really took. It sleeps, so that four threads need no four cores. */
static double work(double seconds)
{
	double start = now();

	usleep(seconds * 1e6);
	return now() - start;
}

int main(int argc, char **argv)
{
	double outside = 0, worked[2] = {0};
	int rank, level;

	work(3 * UNIT);
	MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
	double start = now();

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int step = 0; step < STEPS; step++) {
		double units = 1 + (rank + (strcmp(argv[1], "turns") ? 0 : step)) % 2, begun = now();

#pragma omp parallel num_threads(2)
		worked[omp_get_thread_num()] += work(units * UNIT / (1 + omp_get_thread_num()));
		outside += now() - begun;
		MPI_Barrier(MPI_COMM_WORLD);
	}
	double elapsed = now() - start;

	MPI_Finalize();
	work(rank * 2 * UNIT);
	printf("%f %f %f %f\n", elapsed, outside, worked[0], worked[1]);
	return 0;
}
