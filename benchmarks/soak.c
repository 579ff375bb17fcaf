/* For argv[1] seconds each rank starts threads and processes, loads libraries, and calls timers and MPI. */
#include <TAU.h>
#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 4
#define LIBRARIES 8

extern char **environ;

__attribute__((noipa)) void probed(long turns)
{
	for (long turn = 0; turn < turns; turn++)
		__asm__ volatile("" : "+r"(turn));
}

static void *work(void *unused)
{
	TAU_START("work");
	probed(200000);
	usleep(100);
	TAU_STOP("work");
	return NULL;
}

#ifdef CHILD
int main(void)
{
	return work(NULL) != NULL;
}
#else
#include <mpi.h>

static void use_library(long number)
{
	char path[32];

	sprintf(path, "./lib%ld.so", number % LIBRARIES);
	void *library = dlopen(path, RTLD_NOW);

	((void (*)(long))dlsym(library, "probed"))(1000000);
	dlclose(library);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	double end = MPI_Wtime() + atof(argv[1]);
	long round = 0;

	for (int is_over = 0, status; !is_over; round++) {
		pthread_t threads[THREADS];
		pid_t child;

		TAU_START("round");
		for (int index = 0; index < THREADS; index++)
			pthread_create(&threads[index], NULL, work, NULL);
		for (int index = 0; index < THREADS; index++)
			pthread_join(threads[index], NULL);
		if (posix_spawn(&child, "./child", NULL, NULL, (char *[]){"child", NULL}, environ) ||
		    waitpid(child, &status, 0) != child || status)
			MPI_Abort(MPI_COMM_WORLD, 1);
		use_library(round);
		usleep(30000);
		is_over = MPI_Wtime() > end;
		MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
		TAU_STOP("round");
	}
	printf("%ld\n", round);
	return MPI_Finalize();
}
#endif
