/* An unbalanced OpenMP team with serial work between regions, and a thread that waits in a timer. */
#include "burn.h"
#include <TAU.h>
#include <omp.h>
#include <pthread.h>
#include <semaphore.h>

static sem_t results;

KEEP void relax(int thread)
{
	BURN(0.02 * (thread + 1));
}

KEEP void prepare(void)
{
	BURN(0.05);
}

KEEP void *writer(void *unused)
{
	for (int step = 0; step < 4; step++) {
		TAU_START("wait for results");
		sem_wait(&results);
		TAU_STOP("wait for results");
		BURN(0.01);
	}
	return NULL;
}

int main(void)
{
	pthread_t thread;

	sem_init(&results, 0, 0);
	pthread_create(&thread, NULL, writer, NULL);
	for (int step = 0; step < 4; step++) {
		TAU_START("step");
		prepare();
#pragma omp parallel num_threads(3)
		relax(omp_get_thread_num());
		TAU_STOP("step");
		sem_post(&results);
	}
	pthread_join(thread, NULL);
}
