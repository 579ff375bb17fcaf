/*
 * Cases for the perf backend. Each word of the command line is a phase.
 *
 *     shallow SECONDS, deep SECONDS   spins on a small stack, or on one of 40 KB
 *     callers SECONDS                 takes turns between two callers of a frame that no copy holds
 *     faults SECONDS, reads SECONDS   faults or reads, and prints the CPU time that the kernel had
 *     threads SECONDS                 spins in three threads at once
 *     pool COUNT, wake                starts threads that sleep; has the first spin for 1 s, and ends all
 *     child                           forks, and goes on in the child
 *     wait                            prints "ready", and waits for a line
 */
#include "spin.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static KEEP void shallow(double seconds)
{
	spin(seconds);
	NO_TAIL_CALL;
}

static KEEP void deep(double seconds)
{
	char frame[40 << 10];

	memset(frame, 1, sizeof(frame));
	__asm__ volatile("" : : "r"(frame) : "memory");
	spin(seconds);
	NO_TAIL_CALL;
}

#define HUGE_FRAME(name)                                        \
	static KEEP void name(void)                             \
	{                                                       \
		char frame[256 << 10];                          \
		__asm__ volatile("" : : "r"(frame) : "memory"); \
		spin(0.004);                                    \
		NO_TAIL_CALL;                                   \
	}
HUGE_FRAME(under_first)
HUGE_FRAME(under_second)

/* The frames of these two are alike, so their callees' return addresses lie at the same place. */
static KEEP void first(void)
{
	under_first();
	NO_TAIL_CALL;
}

static KEEP void second(void)
{
	under_second();
	NO_TAIL_CALL;
}

static double kernel_seconds(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_stime.tv_sec + usage.ru_stime.tv_usec * 1e-6;
}

static KEEP void first_touch(double seconds)
{
	enum { BYTES = 16 << 20 };

	REPEAT_FOR(seconds) {
		volatile char *pages = mmap(NULL, BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		madvise((void *)pages, BYTES, MADV_NOHUGEPAGE);
		for (long at = 0; at < BYTES; at += 4096)
			pages[at] = 1; /* the line that faults */
		munmap((void *)pages, BYTES);
	}
}

static KEEP void reads(double seconds)
{
	static char buffer[1 << 20];
	int fd = open("/dev/zero", O_RDONLY);

	REPEAT_FOR(seconds)
		if (read(fd, buffer, sizeof(buffer)) < 0)
			exit(1);
}

static KEEP void *worker(void *seconds)
{
	spin(*(double *)seconds);
	NO_TAIL_CALL;
	return NULL;
}

static pthread_barrier_t woken;
static pthread_t pool[256];
static int pool_size;

static KEEP void *sleeper(void *is_first)
{
	pthread_barrier_wait(&woken);
	if (is_first)
		shallow(1);
	NO_TAIL_CALL;
	return NULL;
}

int main(int argc, char **argv)
{
	for (char **word = argv + 1; *word; word++) {
		double seconds = word[1] ? atof(word[1]) : 0, before = kernel_seconds();
		pthread_t threads[3];

		if (!strcmp(*word, "shallow")) {
			shallow(seconds);
		} else if (!strcmp(*word, "deep")) {
			deep(seconds);
		} else if (!strcmp(*word, "callers")) {
			REPEAT_FOR(seconds) {
				first();
				second();
			}
		} else if (!strcmp(*word, "faults") || !strcmp(*word, "reads")) {
			(**word == 'f' ? first_touch : reads)(seconds);
			printf("%s %f\n", *word, kernel_seconds() - before);
		} else if (!strcmp(*word, "threads")) {
			for (int i = 0; i < 3; i++)
				pthread_create(&threads[i], NULL, worker, &seconds);
			for (int i = 0; i < 3; i++)
				pthread_join(threads[i], NULL);
		} else if (!strcmp(*word, "pool")) {
			pool_size = (int)seconds;
			pthread_barrier_init(&woken, NULL, pool_size + 1);
			for (long i = 0; i < pool_size; i++)
				pthread_create(&pool[i], NULL, sleeper, (void *)(long)!i);
		} else if (!strcmp(*word, "wake")) {
			pthread_barrier_wait(&woken);
			for (int i = 0; i < pool_size; i++)
				pthread_join(pool[i], NULL);
		} else if (!strcmp(*word, "child") && fork()) {
			wait(NULL);
			return 0;
		} else if (!strcmp(*word, "wait")) {
			puts("ready");
			fflush(stdout);
			getchar();
		}
	}
}
