/* allocations PAIRS LIVE THREADS: prints the nanoseconds that a malloc and its free take together. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define DEPTH_STEP(name, inner)                                             \
	static __attribute__((noinline)) void name(void **place, size_t size) \
	{                                                                   \
		inner(place, size);                                         \
		__asm__ volatile("");                                       \
	}

static long pairs, live;

static __attribute__((noinline)) void replace(void **place, size_t size)
{
	free(*place);
	*place = malloc(size);
}

DEPTH_STEP(fifth, replace)
DEPTH_STEP(fourth, fifth)
DEPTH_STEP(third, fourth)
DEPTH_STEP(second, third)
DEPTH_STEP(first, second)

static void *work(void *unused)
{
	void **blocks = calloc(live, sizeof(*blocks));
	unsigned long state = 1;

	for (long pair = 0; pair < pairs; pair++) {
		state = state * 6364136223846793005UL + 1442695040888963407UL;
		first(&blocks[(state >> 33) % live], 16 + (state >> 24) % 240);
	}
	for (long index = 0; index < live; index++)
		free(blocks[index]);
	free(blocks);
	return NULL;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
	int others = atoi(argv[3]) - 1;
	pthread_t threads[others + 1];

	pairs = atol(argv[1]), live = atol(argv[2]);
	double start = now();

	for (int index = 0; index < others; index++)
		pthread_create(&threads[index], NULL, work, NULL);
	work(NULL);
	for (int index = 0; index < others; index++)
		pthread_join(threads[index], NULL);
	printf("nanoseconds %f\n", (now() - start) / pairs);
	return 0;
}
