/*
 * Threads and ranks that wait in different ways. It prints the seconds that its threads waited.
 *
 *   timers    three threads wait in a timer while the main thread computes
 *   team      the same, in the barrier of an OpenMP region; build with -fopenmp
 *   join      the main thread computes, and then joins a worker that sleeps; a helper only waits
 *   beside    the main thread sleeps, while a thread computes briefly and ends
 *   pooled    the same, but that thread then waits for more work
 *   forked    the same, with a child process
 *   ranks     each rank computes, and then sleeps; build with -DWITH_MPI
 *   rank-join as "join", but in a rank, and the worker sleeps for 4 ms at a time
 *   on-cue    prints "ready PID", and acts like "timers" once a line arrives
 *   names     starts and stops 100,000 timers, each with a name of its own
 */
#include "spin.h"

#include <TAU.h>
#include <pthread.h>
#include <sys/wait.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { WAITERS = 3, NAMES = 100000 };

static pthread_barrier_t barrier;

static double wall_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

static KEEP void compute(double seconds)
{
	BURN(seconds);
}

static void print_wait_since(double start)
{
	printf("%f\n", wall_seconds() - start);
}

static KEEP void *wait_in_timer(void *unused)
{
	double start = wall_seconds();

	TAU_START("wait");
	pthread_barrier_wait(&barrier);
	TAU_STOP("wait");
	print_wait_since(start);
	return unused;
}

static KEEP void *doze(void *unused)
{
	double start = wall_seconds();

	usleep(1500000);
	print_wait_since(start);
	return unused;
}

static KEEP void *doze_in_bits(void *unused)
{
	double start = wall_seconds();

	while (wall_seconds() < start + 1.5)
		usleep(4000);
	print_wait_since(start);
	return unused;
}

static KEEP void *help(void *unused)
{
	pthread_barrier_wait(&barrier);
	return unused;
}

static void wait_in_timers(void)
{
	pthread_t threads[WAITERS];

	pthread_barrier_init(&barrier, NULL, WAITERS + 1);
	for (int i = 0; i < WAITERS; i++)
		pthread_create(&threads[i], NULL, wait_in_timer, NULL);
	compute(0.4);
	pthread_barrier_wait(&barrier);
	for (int i = 0; i < WAITERS; i++)
		pthread_join(threads[i], NULL);
}

#ifdef _OPENMP
static void wait_in_team(void)
{
#pragma omp parallel num_threads(WAITERS + 1)
	{
#pragma omp master
		compute(0.3);
#pragma omp barrier
	}
	compute(0.1); /* while the workers are between regions */
}
#endif

static void join_a_sleeper(void *(*sleeper)(void *))
{
	pthread_t helper, worker;
	double start;

	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&helper, NULL, help, NULL);
	compute(0.4);
	pthread_create(&worker, NULL, sleeper, NULL);
	start = wall_seconds();
	pthread_join(worker, NULL);
	print_wait_since(start);
	pthread_barrier_wait(&barrier);
	pthread_join(helper, NULL);
}

static KEEP void *work(void *stays)
{
	compute(0.1);
	return stays ? help(NULL) : NULL;
}

static void sleep_beside_a_worker(void *stays)
{
	pthread_t worker;

	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&worker, NULL, work, stays);
	doze(NULL);
	if (stays)
		pthread_barrier_wait(&barrier);
	pthread_join(worker, NULL);
}

static void sleep_beside_a_child(void)
{
	if (!fork()) {
		work(NULL);
		_exit(0);
	}
	doze(NULL);
	wait(NULL);
}

static void name_many_timers(void)
{
	char name[32];

	for (int i = 0; i < NAMES; i++) {
		snprintf(name, sizeof name, "timer %d", i);
		TAU_START(name);
		TAU_STOP(name);
	}
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "timers")) {
		wait_in_timers();
#ifdef _OPENMP
	} else if (!strcmp(mode, "team")) {
		wait_in_team();
#endif
#ifdef WITH_MPI
	} else if (!strcmp(mode, "ranks")) {
		MPI_Init(&argc, &argv);
		compute(0.2);
		doze(NULL);
		MPI_Finalize();
	} else if (!strcmp(mode, "rank-join")) {
		MPI_Init(&argc, &argv);
		join_a_sleeper(doze_in_bits);
		MPI_Finalize();
#endif
	} else if (!strcmp(mode, "join")) {
		join_a_sleeper(doze);
	} else if (!strcmp(mode, "beside")) {
		sleep_beside_a_worker(NULL);
	} else if (!strcmp(mode, "pooled")) {
		sleep_beside_a_worker(&barrier);
	} else if (!strcmp(mode, "forked")) {
		sleep_beside_a_child();
	} else if (!strcmp(mode, "on-cue")) {
		printf("ready %d\n", getpid());
		fflush(stdout);
		getchar();
		wait_in_timers();
	} else if (!strcmp(mode, "names")) {
		name_many_timers();
	} else {
		return 2;
	}
	return 0;
}
