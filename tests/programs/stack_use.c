/* Prints how many bytes of its stack a thread has touched, its thread-local storage included. */
#include <TAU.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PAINT 0xa5

static unsigned char stack[1 << 18] __attribute__((aligned(4096)));

static void *timers(void *nothing)
{
	TAU_DYNAMIC_PHASE_START("step");
	TAU_START("inner");
	TAU_TRIGGER_CONTEXT_EVENT("residual", 1);
	TAU_METADATA("solver", "cg");
	TAU_TRACK_MEMORY_FOOTPRINT_HERE();
	Tau_start_class_allocation("mesh", 8, 0);
	Tau_stop_class_allocation("mesh", 1);
	TAU_DYNAMIC_PHASE_STOP("step"); /* out of order, which is the most work */
	TAU_STOP("inner");
	return NULL;
}

static void *heap(void *nothing)
{
	free(realloc(malloc(10), 20));
	return NULL;
}

static void *io(void *nothing)
{
	int fd = open("/dev/null", O_WRONLY);
	long written = write(fd, "first", 5);

	TAU_START("saving");
	written += write(dup(fd), "second", 6);
	TAU_STOP("saving");
	return (void *)written;
}

static void *openmp(void *nothing)
{
#pragma omp parallel num_threads(1)
	{
#pragma omp task
		heap(NULL);
#pragma omp barrier
	}
	return NULL;
}

static void *mpi(void *nothing)
{
	MPI_Request requests[4] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
	int rank;

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Send(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
	MPI_Bcast(&rank, 1, MPI_INT, 0, MPI_COMM_WORLD);
	MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
	return NULL;
}

int main(int argc, char **argv)
{
	void *(*body)(void *) = !strcmp(argv[1], "timers") ? timers :
				!strcmp(argv[1], "heap")   ? heap :
				!strcmp(argv[1], "io")     ? io :
				!strcmp(argv[1], "openmp") ? openmp : mpi;
	pthread_attr_t attributes;
	pthread_t thread;
	size_t untouched = 0;
	int provided;

	if (body == mpi)
		MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
	memset(stack, PAINT, sizeof(stack));
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, stack, sizeof(stack));
	pthread_create(&thread, &attributes, body, NULL);
	pthread_join(thread, NULL);
	while (stack[untouched] == PAINT)
		untouched++;
	printf("%zu\n", sizeof(stack) - untouched);
	return body == mpi ? MPI_Finalize() : 0;
}
