/* A job that hangs: rank 2 never comes to the reduction. It sleeps on a lock ("lock"), waits for a
 * message ("receive") or spins ("spin"). Each rank says when it is about to get stuck. */
#include <mpi.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_released;

static void say_ready(void)
{
	if (write(1, "ready\n", 6) < 0)
		_exit(1);
}

static inline __attribute__((always_inline)) void take_lock(void)
{
	pthread_mutex_lock(&lock); /* stuck: lock */
}

static __attribute__((noipa)) int exchange(const char *how)
{
	int value = 0;

	say_ready();
	if (!strcmp(how, "lock"))
		take_lock(); /* calls take_lock */
	else if (!strcmp(how, "receive"))
		MPI_Recv(&value, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* stuck: receive */
	else
		while (!is_released) {} /* stuck: spin */
	return value + 1;
}

static __attribute__((noipa)) int reduce(int value)
{
	say_ready();
	MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* the others */
	return value + 1;
}

int main(int argc, char **argv)
{
	int rank, value = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	pthread_mutex_lock(&lock);
	if (rank == 2)
		value = exchange(argv[1]);
	value = reduce(value);
	MPI_Finalize();
	return !value;
}
