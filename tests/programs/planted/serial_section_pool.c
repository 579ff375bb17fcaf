/* A pool of two threads works in each step, and then idles while the main thread goes on alone. */
#include <pthread.h>
#include <stdio.h>

#include "scramble.h"

#define STEPS 10
#define CELLS 1000
#define WORKERS 2

static unsigned long cells[CELLS];
static pthread_barrier_t started, finished;

static __attribute__((noinline)) void relax(int first, int end)
{
	for (int cell = first; cell < end; cell++)
		cells[cell] = scramble(cells[cell], 20000);
}

static __attribute__((noinline)) void update_boundary(int first, int end)
{
	for (int cell = first; cell < end; cell++)
		cells[cell] = scramble(cells[cell], 40000); /* the cause */
}

static void *work(void *number)
{
	int first = (long)number * CELLS / WORKERS, end = first + CELLS / WORKERS;

	for (int step = 0; step < STEPS; step++) {
		pthread_barrier_wait(&started);
		relax(first, end);
#ifdef CURED
		update_boundary(first, end);
#endif
		pthread_barrier_wait(&finished);
	}
	return NULL;
}

int main(void)
{
	pthread_t workers[WORKERS];

	pthread_barrier_init(&started, NULL, WORKERS + 1);
	pthread_barrier_init(&finished, NULL, WORKERS + 1);
	for (long number = 0; number < WORKERS; number++)
		pthread_create(&workers[number], NULL, work, (void *)number);
	for (int step = 0; step < STEPS; step++) {
		pthread_barrier_wait(&started);
		pthread_barrier_wait(&finished);
#ifndef CURED
		update_boundary(0, CELLS);
#endif
	}
	for (int number = 0; number < WORKERS; number++)
		pthread_join(workers[number], NULL);
	printf("%lu\n", cells[0]);
}
