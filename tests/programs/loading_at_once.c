/*
 * Threads open, call and close plug-ins at once, while another holds the loader's list and the first
 * forks. With PLUG_IN it is one of those, with a serial stand-in for MPI of its own.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 300

#ifdef PLUG_IN
int MPI_Init(void)
{
	return 0;
}

int MPI_Barrier(int comm)
{
	return PLUG_IN;
}

int enter(void)
{
	return MPI_Barrier(0);
}
#else
static sem_t is_held, has_forked;

static void *open_and_call(void *path)
{
	long sum = 0;

	for (int round = 0; round < ROUNDS; round++) {
		void *plug_in = dlopen(path, round % 2 ? RTLD_LAZY : RTLD_NOW);

		sum += ((int (*)(void))dlsym(plug_in, "enter"))();
		sum += ((int (*)(int))dlsym(plug_in, "MPI_Barrier"))(0);
		dlclose(plug_in);
	}
	return (void *)sum;
}

static int wait_for_fork(struct dl_phdr_info *file, size_t size, void *nothing)
{
	sem_post(&is_held);
	return !sem_wait(&has_forked);
}

static void *hold_list(void *nothing)
{
	dl_iterate_phdr(wait_for_fork, NULL);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[argc];
	int status;

	for (int index = 1; index < argc; index++)
		pthread_create(&threads[index], NULL, open_and_call, argv[index]);
	for (int index = 1; index < argc; index++) {
		void *sum;

		pthread_join(threads[index], &sum);
		printf("%ld ", (long)sum);
	}
	sem_init(&is_held, 0, 0), sem_init(&has_forked, 0, 0);
	pthread_create(threads, NULL, hold_list, NULL);
	sem_wait(&is_held);
	if (!fork())
		_exit(!dlsym(RTLD_DEFAULT, "puts"));
	sem_post(&has_forked);
	wait(&status);
	printf("%d\n", status);
}
#endif
