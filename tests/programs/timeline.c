/*
 * Prints its own clock readings on both sides of each edge of its timers: `name thread before
 * inside_first inside_last after`. With an argument it only makes that many calls, after a line of input.
 */
#include <TAU.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define ROUNDS 20
#define BLOCK_BYTES (8 << 20)

static long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static __thread long first, last;

KEEP void spin(void)
{
	for (long end = now(CLOCK_THREAD_CPUTIME_ID) + 2000000; now(CLOCK_THREAD_CPUTIME_ID) < end;)
		for (volatile int turn = 0; turn < 20000; turn++)
			;
}

KEEP void probed(void)
{
	first = now(CLOCK_MONOTONIC);
	spin();
	last = now(CLOCK_MONOTONIC);
}

KEEP void napping(void)
{
	TAU_START("nap");
	first = now(CLOCK_MONOTONIC);
	usleep(2000);
	last = now(CLOCK_MONOTONIC);
	TAU_STOP("nap");
}

static void note(const char *name, long thread, void (*function)(void))
{
	long before = now(CLOCK_MONOTONIC);

	function();
	printf("%s %ld %ld %ld %ld %ld\n", name, thread, before, first, last, now(CLOCK_MONOTONIC));
}

static void *work(void *thread)
{
	TAU_START("work");
	for (int round = 0; round < ROUNDS; round++) {
		note("probed", (long)thread, probed);
		note("nap", (long)thread, napping);
	}
	TAU_STOP("work");
	return NULL;
}

KEEP void resuming(void)
{
	TAU_ENABLE_INSTRUMENTATION();
	spin();
}

static void make_calls(long calls)
{
	TAU_START("outer");
	TAU_START("warm");
	TAU_STOP("warm");
	resuming();
	puts("ready"), fflush(stdout), getchar();
	for (long call = 0; call < calls; call++) {
		TAU_START("hot");
		if (call % 2)
			getppid();
		TAU_STOP("hot");
	}
	TAU_STOP("outer");
	puts("done"), fflush(stdout), getchar();
	TAU_START("afterwards");
	TAU_STOP("afterwards");
}

int main(int argc, char **argv)
{
	pthread_t other;

	if (argc > 1)
		return make_calls(atol(argv[1])), 0;
	TAU_REGISTER_EVENT(residual, "residual");
	TAU_START("never stopped");
	pthread_create(&other, NULL, work, (void *)1);
	work(0);
	pthread_join(other, NULL);
	for (int step = 1; step <= 3; step++) {
		void *volatile block = malloc(BLOCK_BYTES);

		(void)block;
		Tau_track_class_allocation("Mesh", 100 * step);
		TAU_EVENT(residual, 1.0 / step);
	}
	Tau_track_class_deallocation("Mesh", 200);
}
