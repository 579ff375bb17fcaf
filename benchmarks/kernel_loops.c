/* Prints the nanoseconds of one system call, or of one switch between two threads on one CPU. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BATCHES 100
#define STEPS 1000

static int there[2], back[2];

static void *echo(void *unused)
{
	for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
		;
	return NULL;
}

static int ascending(const void *first, const void *second)
{
	return (*(double *)first > *(double *)second) - (*(double *)first < *(double *)second);
}

int main(int argc, char **argv)
{
	int is_switching = !strcmp(argv[1], "switch");
	double times[BATCHES];
	pthread_t other;
	cpu_set_t cpus;
	char byte = 0;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus) || pipe(there) || pipe(back))
		return 1;
	pthread_create(&other, NULL, echo, NULL);
	for (int batch = 0; batch < BATCHES; batch++) {
		struct timespec start, end;

		clock_gettime(CLOCK_MONOTONIC, &start);
		for (int step = 0; step < STEPS; step++)
			if (!is_switching)
				syscall(SYS_getppid);
			else if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
				return 1;
		clock_gettime(CLOCK_MONOTONIC, &end);
		times[batch] = (end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec;
	}
	qsort(times, BATCHES, sizeof(*times), ascending);
	printf("%f\n", times[BATCHES / 2] / STEPS / (1 + is_switching));
	return 0;
}
