/* Page faults and context switches in known numbers, under timers. The first argument chooses. */
#define _GNU_SOURCE
#include <TAU.h>
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, noclone))
#define PAGE 4096
#define CHUNK 1000

/* Makes one page fault for each page, in the function that it is written in. */
#define TOUCH(pages)                                                                                  \
	for (long left = (pages); left > 0; left -= CHUNK) {                                          \
		long size = (left < CHUNK ? left : CHUNK) * PAGE;                                     \
		char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); \
                                                                                                      \
		madvise(memory, size, MADV_NOHUGEPAGE);                                               \
		for (long at = 0; at < size; at += PAGE)                                              \
			((volatile char *)memory)[at] = 1;                                            \
		munmap(memory, size);                                                                 \
	}

#define TIMED(name, statement) \
	do {                   \
		TAU_START(name); \
		statement;     \
		TAU_STOP(name); \
	} while (0)

static long count;
static pthread_barrier_t barrier;

NAMED void assemble(long pages) { TOUCH(pages) }
NAMED void solve(long pages) { TOUCH(pages) }
NAMED void refine(long pages) { TOUCH(pages) }

/* Each argument is the pages of one function. They take turns, as in a solver. */
static void functions(char **pages)
{
	for (int step = 0; step < 4; step++) {
		TIMED("assemble", assemble(atol(pages[0]) / 4));
		TIMED("solve", solve(atol(pages[1]) / 4));
		TIMED("refine", refine(atol(pages[2]) / 4));
	}
}

static void nested(void)
{
	TAU_START("outer");
	assemble(count);
	TIMED("inner", solve(2 * count));
	TAU_STOP("outer");
	refine(3 * count);
}

static void *untimed_thread(void *unused)
{
	pthread_setname_np(pthread_self(), "untimed");
	refine(count);
	return NULL;
}

/* Faults before the first timer, in a thread that has none, and in a timer that never ends. */
static void unread(void)
{
	pthread_t thread;

	assemble(count);
	pthread_create(&thread, NULL, untimed_thread, NULL);
	pthread_join(thread, NULL);
	TAU_START("open");
	solve(count);
	raise(SIGKILL);
}

static int lines_with(const char *path, const char *text)
{
	FILE *file = fopen(path, "r");
	char line[1024];
	int found = 0;

	while (fgets(line, sizeof(line), file))
		found += strstr(line, text) != NULL;
	fclose(file);
	return found;
}

static void *short_thread(void *pages)
{
	TIMED("work", solve((long)pages));
	pthread_barrier_wait(&barrier);
	return NULL;
}

/* Teams of 20 threads, whose members touch 10, 20 and so on pages. Prints the events left mapped. */
static void threads(void)
{
	pthread_t team[20];

	pthread_barrier_init(&barrier, NULL, 20);
	for (long started = 0; started < count; started += 20) {
		for (long index = 0; index < 20; index++)
			pthread_create(&team[index], NULL, short_thread, (void *)(10 * (index + 1)));
		for (long index = 0; index < 20; index++)
			pthread_join(team[index], NULL);
	}
	printf("%d\n", lines_with("/proc/self/maps", "perf_event"));
}

static void *brief_thread(void *unused)
{
	refine(200);
	return NULL;
}

/* Threads and processes with too few faults for a sample, between the main thread's timers. */
static void brief(void)
{
	pthread_t thread;

	for (long index = 0; index < count; index++) {
		pthread_create(&thread, NULL, brief_thread, NULL);
		pthread_join(thread, NULL);
		TIMED("between", solve(100));
		if (index % 10)
			continue;
		if (!fork()) {
			refine(150);
			_exit(0);
		}
		wait(NULL);
	}
}

static int list_descriptors(int *numbers)
{
	DIR *folder = opendir("/proc/self/fd");
	int found = 0;

	for (struct dirent *entry; (entry = readdir(folder));)
		if (atoi(entry->d_name) > 2 && atoi(entry->d_name) != dirfd(folder))
			numbers[found++] = atoi(entry->d_name);
	closedir(folder);
	return found;
}

/*
 * Puts a pipe of its own in place of every descriptor that it finds. Prints how many those were, its
 * next descriptor, the bytes left in the pipe, and how many of its copies are still open.
 */
static void descriptors(void)
{
	int numbers[64], ends[2], still_open = 0;
	char bytes[1000] = {0};

	TIMED("before", assemble(count));
	int found = list_descriptors(numbers);

	if (pipe2(ends, O_NONBLOCK) || write(ends[1], bytes, sizeof(bytes)) < 0)
		exit(3);
	for (int index = 0; index < found; index++)
		dup2(ends[0], numbers[index]);
	TIMED("after", solve(2 * count));
	for (int index = 0; index < found; index++)
		still_open += fcntl(numbers[index], F_GETPIPE_SZ) > 0;
	printf("%d %d %zd %d\n", found, ends[0], read(ends[0], bytes, sizeof(bytes)), still_open);
}

static void *bystander(void *unused)
{
	TAU_START("bystander");
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	assemble(2 * count); /* in the pause */
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	refine(count);
	TIMED("later", solve(count));
	TAU_STOP("bystander");
	return NULL;
}

/* One thread pauses and resumes, while another stays inside its timer. */
static void pauses(void)
{
	pthread_t thread;

	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&thread, NULL, bystander, NULL);
	TAU_START("pauser");
	solve(count);
	pthread_barrier_wait(&barrier);
	TAU_DISABLE_INSTRUMENTATION();
	pthread_barrier_wait(&barrier);
	assemble(2 * count);
	pthread_barrier_wait(&barrier);
	TAU_ENABLE_INSTRUMENTATION();
	pthread_barrier_wait(&barrier);
	solve(count);
	TAU_STOP("pauser");
	pthread_join(thread, NULL);
}

/* The child prints how many descriptors it has beyond the standard three, and then runs `nested`. */
static void children(char **arguments)
{
	int numbers[64];

	TAU_START("parent");
	assemble(count);
	if (!fork()) {
		TIMED("child", solve(2 * count));
		dprintf(1, "%d\n", list_descriptors(numbers));
		execl(arguments[0], arguments[0], "nested", arguments[2], NULL);
	}
	wait(NULL);
	assemble(count);
	TAU_STOP("parent");
}

static long own_switches(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

static void *nap(void *switches)
{
	long before = own_switches();

	for (long index = 0; index < count; index++)
		usleep(100);
	solve(20 * count);
	*(long *)switches = own_switches() - before;
	return NULL;
}

/* Prints the context switches of a timer, and of a thread that has none; then the timer's CPU time. */
static void switches(void)
{
	long timed, untimed;
	struct timespec start, end;
	pthread_t thread;

	TAU_START("naps");
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	nap(&timed);
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
	TAU_STOP("naps");
	pthread_create(&thread, NULL, nap, &untimed);
	pthread_join(thread, NULL);
	printf("%ld %ld %ld\n", timed, untimed, (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec);
}

/* Faults before and after it has read a line. */
static void prompted(void)
{
	TAU_START("prompted");
	assemble(2 * count);
	dprintf(1, "ready\n");
	getchar();
	solve(count);
	TAU_STOP("prompted");
}

static void region(void)
{
	for (int step = 0; step < 4; step++) {
#pragma omp parallel num_threads(3)
		solve(count / 4);
	}
}

int main(int argc, char **argv)
{
	count = atol(argv[2]);
	if (!strcmp(argv[1], "functions"))
		functions(argv + 2);
	else if (!strcmp(argv[1], "nested"))
		nested();
	else if (!strcmp(argv[1], "unread"))
		unread();
	else if (!strcmp(argv[1], "threads"))
		threads();
	else if (!strcmp(argv[1], "brief"))
		brief();
	else if (!strcmp(argv[1], "prompted-brief"))
		dprintf(1, "ready\n"), getchar(), brief();
	else if (!strcmp(argv[1], "descriptors"))
		descriptors();
	else if (!strcmp(argv[1], "pauses"))
		pauses();
	else if (!strcmp(argv[1], "children"))
		children(argv);
	else if (!strcmp(argv[1], "switches"))
		switches();
	else if (!strcmp(argv[1], "prompted"))
		prompted();
	else if (!strcmp(argv[1], "region"))
		region();
	else
		return 2;
}
