/* Prints the nanoseconds that one OpenMP construct takes: the best of several batches. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BATCHES 15
#define TURNS 4000
#define NOTHING __asm__ volatile("")

static __attribute__((noinline)) void batch(const char *construct)
{
	static omp_lock_t lock;

	if (!strcmp(construct, "region")) {
		for (int turn = 0; turn < TURNS; turn++) {
#pragma omp parallel
			NOTHING;
		}
		return;
	}
	omp_init_lock(&lock);
#pragma omp parallel
	for (int turn = 0, kind = construct[0]; turn < TURNS; turn++) {
		if (kind == 'b') {
#pragma omp barrier
		} else if (kind == 'l') {
			omp_set_lock(&lock);
			omp_unset_lock(&lock);
		} else {
#pragma omp task
			NOTHING;
		}
	}
}

static __attribute__((noinline)) void beneath(int frames, const char *construct)
{
	frames ? beneath(frames - 1, construct) : batch(construct);
	NOTHING;
}

int main(int count, char **arguments)
{
	double best = 1e9;

	for (int each = 0; each < BATCHES; each++) {
		double start = omp_get_wtime();

		beneath(atoi(arguments[2]), arguments[1]);
		double took = omp_get_wtime() - start;

		best = took < best ? took : best;
	}
	printf("%.1f\n", best / TURNS * 1e9);
	return 0;
}
