/* Threads that sleep or spin, some beneath a large frame. It ends when its input does, and fails if
 * anything has interrupted it: epoll_wait returns EINTR even after a mere stop. */
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

static pthread_barrier_t started;

static __attribute__((noipa)) void spin(void)
{
	pthread_barrier_wait(&started);
	for (volatile int turn = 0;; turn++) {} /* spins */
}

static __attribute__((noipa)) void doze(void)
{
	pthread_barrier_wait(&started);
	for (;;)
		pause(); /* dozes */
}

static __attribute__((noipa)) void *large_frame(void *function)
{
	volatile char large[1 << 20];

	large[0] = 0;
	prctl(PR_SET_NAME, "big\x1b[2J");
	((void (*)(void))function)();
	return (void *)(long)large[0];
}

int main(void)
{
	struct epoll_event event = {EPOLLIN, {0}};
	int poller = epoll_create1(0);
	pthread_t thread;

	pthread_barrier_init(&started, NULL, 3);
	pthread_create(&thread, NULL, large_frame, spin);
	pthread_create(&thread, NULL, large_frame, doze);
	pthread_barrier_wait(&started);
	epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
	puts("ready");
	fflush(stdout);
	return epoll_wait(poller, &event, 1, -1) != 1; /* waits */
}
