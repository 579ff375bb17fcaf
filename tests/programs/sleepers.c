/*
 * Waits of different causes and lengths. It prints "NAME SECONDS" for each function that waited.
 *
 *   causes    threads that each wait in another way, until a line arrives
 *   turns     one thread that takes turns at two places: 60 ms in one, and 30 ms in the other
 *   crowd N   N threads that sleep until a line arrives
 *   closed    as "causes", after making itself not dumpable
 */
#include "spin.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static int gate[2];
static sem_t released;

static double wall_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

#define WAITER(name, call)                                       \
	static KEEP void *name(void *unused)                     \
	{                                                        \
		double start = wall_seconds();                   \
                                                                 \
		call;                                            \
		printf(#name " %f\n", wall_seconds() - start);   \
		return unused;                                   \
	}

static KEEP void read_gate(void)
{
	char byte;

	if (read(gate[0], &byte, 1))
		abort();
}

/* Its callers lie beyond the first pieces of the stack that are read. */
static KEEP void large_frame(void)
{
	volatile char room[400000];

	room[0] = 0;
	read_gate();
	room[1] = room[0];
}

static sigset_t user_signal;
static pid_t child;

WAITER(in_read, read_gate())
WAITER(in_poll, poll(&(struct pollfd){gate[0], POLLIN, 0}, 1, -1))
WAITER(in_futex, sem_wait(&released))
WAITER(in_sleep, sigwaitinfo(&user_signal, NULL))
WAITER(in_child, waitpid(child, NULL, 0))
WAITER(in_deep_read, large_frame())
WAITER(longer_turn, usleep(60000))
WAITER(shorter_turn, poll(NULL, 0, 30))

static void wait_for_line(void)
{
	printf("ready %d\n", getpid());
	fflush(stdout);
	getchar();
}

static void wait_in_all_ways(void)
{
	void *(*waiters[])(void *) = {in_sleep, in_read, in_poll, in_futex, in_child, in_deep_read};
	pthread_t threads[6];

	if (!(child = fork())) {
		close(gate[1]);
		read_gate();
		_exit(0);
	}
	sigaddset(&user_signal, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &user_signal, NULL);
	for (int i = 0; i < 6; i++)
		pthread_create(&threads[i], NULL, waiters[i], NULL);
	wait_for_line();
	close(gate[1]);
	sem_post(&released);
	pthread_kill(threads[0], SIGUSR1);
	for (int i = 0; i < 6; i++)
		pthread_join(threads[i], NULL);
}

static void wait_in_crowd(int count)
{
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_attr_t small;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 64 << 10);
	for (int i = 0; i < count; i++)
		if (pthread_create(&threads[i], &small, in_futex, NULL))
			abort();
	wait_for_line();
	for (int i = 0; i < count; i++)
		sem_post(&released);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
	if (argc < 2 || pipe(gate) || sem_init(&released, 0, 0))
		return 2;
	if (!strcmp(argv[1], "closed"))
		prctl(PR_SET_DUMPABLE, 0);
	if (!strcmp(argv[1], "turns")) {
		for (int turn = 0; turn < 15; turn++) {
			longer_turn(NULL);
			shorter_turn(NULL);
		}
	} else if (!strcmp(argv[1], "crowd")) {
		wait_in_crowd(atoi(argv[2]));
	} else {
		wait_in_all_ways();
	}
	return 0;
}
