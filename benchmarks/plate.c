/*
 * Heat flow in a plate with OpenSHMEM: each step puts two edges, meets at a barrier and sums its
 * change over all PEs. Prints a step's nanoseconds: in the fastest of many batches, each long
 * enough for several samples.
 */
#include <math.h>
#include <shmem.h>
#include <stdio.h>
#include <time.h>

#define SIDE 256
#define BATCHES 60
#define STEPS 400

static double plates[2][SIDE + 2][SIDE], change, total, work[2][SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static long sync_words[2][SHMEM_REDUCE_SYNC_SIZE];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static void step(int turn, int me, int count)
{
	double(*old)[SIDE] = plates[turn], (*new)[SIDE] = plates[!turn], sum = 0;

	for (int row = 1; row <= SIDE; row++) {
		for (int column = 1; column < SIDE - 1; column++) {
			new[row][column] = (old[row - 1][column] + old[row + 1][column] + old[row][column - 1] +
					    old[row][column + 1]) / 4 + 1e-6;
			sum += new[row][column] - old[row][column];
		}
	}
	change = sum;
	shmem_double_put(new[0], new[SIDE], SIDE, (me + 1) % count);
	shmem_double_put(new[SIDE + 1], new[1], SIDE, (me + count - 1) % count);
	shmem_barrier_all();
	shmem_double_sum_to_all(&total, &change, 1, 0, 0, count, work[turn], sync_words[turn]);
}

int main(void)
{
	double fastest = INFINITY;

	for (int index = 0; index < SHMEM_REDUCE_SYNC_SIZE; index++)
		sync_words[0][index] = sync_words[1][index] = SHMEM_SYNC_VALUE;
	shmem_init();
	int me = shmem_my_pe(), count = shmem_n_pes();

	for (int batch = 0; batch < BATCHES; batch++) {
		double start = now();

		for (int each = 0; each < STEPS; each++)
			step(each % 2, me, count);
		fastest = fmin(fastest, (now() - start) / STEPS);
	}
	if (!me)
		printf("%f\n", fastest);
	shmem_finalize();
}
