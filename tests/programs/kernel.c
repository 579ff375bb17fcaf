/* Waits, system calls and page faults in known amounts, under timers. The first argument chooses. */
#define _GNU_SOURCE
#include <TAU.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, noclone))
#define PART 0.5

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_over;
static volatile double sink;
static int there[2], back[2];
static long count;

static double seconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static double run_delay(void)
{
	FILE *file = fopen("/proc/thread-self/schedstat", "r");
	double ran, delay;

	if (!file || fscanf(file, "%lf %lf", &ran, &delay) != 2)
		exit(3);
	fclose(file);
	return delay / 1e9;
}

static void pin(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
	printf("cpu %d\n", sched_getcpu());
}

NAMED void compute(void)
{
	for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + PART; seconds(CLOCK_THREAD_CPUTIME_ID) < end;)
		for (int step = 0; step < 200000; step++)
			sink += step;
}

NAMED void nap(void)
{
	usleep(PART * 1e6);
	sink++;
}

static void *hold(void *unused)
{
	pthread_mutex_lock(&lock);
	is_over = 1;
	nap();
	pthread_mutex_unlock(&lock);
	return NULL;
}

NAMED void wait_for_lock(void)
{
	pthread_mutex_lock(&lock);
	pthread_mutex_unlock(&lock);
	sink++;
}

static void *rival(void *unused)
{
	while (!is_over)
		sink++;
	return NULL;
}

/* Prints the wall, CPU and preempted seconds of one part. */
static void part(const char *name, void (*work)(void))
{
	double delay = run_delay(), wall = seconds(CLOCK_MONOTONIC), cpu = seconds(CLOCK_THREAD_CPUTIME_ID);

	TAU_START(name);
	work();
	TAU_STOP(name);
	cpu = seconds(CLOCK_THREAD_CPUTIME_ID) - cpu, wall = seconds(CLOCK_MONOTONIC) - wall;
	printf("%s %f %f %f\n", name, wall, cpu, run_delay() - delay);
}

static void split(void)
{
	pthread_t other;

	pin();
	part("computing", compute);
	part("sleeping", nap);
	pthread_create(&other, NULL, hold, NULL);
	while (!is_over)
		sched_yield();
	part("locking", wait_for_lock);
	pthread_join(other, NULL);
	is_over = 0;
	pthread_create(&other, NULL, rival, NULL);
	part("competing", compute);
	is_over = 1;
	pthread_join(other, NULL);
}

static void crowd(void)
{
	pthread_t other;

	pin();
	pthread_create(&other, NULL, rival, NULL);
	compute();
	is_over = 1;
	pthread_join(other, NULL);
}

NAMED void write_all(int fd)
{
	for (long each = 0; each < count; each++)
		if (write(fd, "12345678", 1 + each % 8) < 0)
			exit(3);
}

static void writes(void)
{
	int fd = open("/dev/null", O_WRONLY);

	TAU_START("writing");
	write_all(fd);
	TAU_STOP("writing");
}

NAMED void touch(volatile char *pages)
{
	for (long page = 0; page < count; page++)
		pages[page * 4096] = 1;
}

/* Prints its peak of resident memory, in KB. */
static void pages(void)
{
	char *fresh = mmap(NULL, count * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct rusage usage;

	madvise(fresh, count * 4096, MADV_NOHUGEPAGE);
	TAU_START("outer");
	TAU_START("touching");
	touch(fresh);
	TAU_STOP("touching");
	TAU_STOP("outer");
	usleep(300000); /* so that a gauge sees them */
	getrusage(RUSAGE_SELF, &usage);
	printf("%ld\n", usage.ru_maxrss);
}

static void *echo(void *unused)
{
	for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
		;
	return NULL;
}

/* Prints the switches that the kernel counted, and the seconds that the thread ran. */
static void storm(void)
{
	struct rusage before, after;
	pthread_t other;
	char byte = 0;

	pin();
	if (pipe(there) || pipe(back))
		exit(3);
	pthread_create(&other, NULL, echo, NULL);
	TAU_START("storm");
	double began = seconds(CLOCK_THREAD_CPUTIME_ID);

	getrusage(RUSAGE_THREAD, &before);
	for (long each = 0; each < count; each++)
		if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
			exit(3);
	getrusage(RUSAGE_THREAD, &after);
	TAU_STOP("storm");
	printf("%ld\n", after.ru_nvcsw + after.ru_nivcsw - before.ru_nvcsw - before.ru_nivcsw);
	printf("%f\n", seconds(CLOCK_THREAD_CPUTIME_ID) - began);
	part("sleeping", nap);
}

NAMED void wait_for_input(void)
{
	puts("ready");
	fflush(stdout);
	sink += poll(&(struct pollfd){0, POLLIN}, 1, -1);
}

static void *idler(void *unused)
{
	pause();
	return NULL;
}

static void idlers(void)
{
	pthread_t other;

	for (int each = 0; each < 4; each++)
		pthread_create(&other, NULL, idler, NULL);
	compute();
}

static void phases(void)
{
	compute();
	nap();
}

/* To itself, on the loopback device. */
static void tcp(void)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);

	if (bind(server, (void *)&address, size) || listen(server, 1) ||
	    getsockname(server, (void *)&address, &size) || connect(client, (void *)&address, size))
		exit(3);
	TAU_START("sending");
	write_all(client);
	TAU_STOP("sending");
}

int main(int argc, char **argv)
{
#define MODE(name) {#name, name}
	const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {MODE(split), MODE(crowd), MODE(writes), MODE(pages), MODE(storm),
		     MODE(wait_for_input), MODE(idlers), MODE(phases), MODE(tcp)};

	count = argc > 2 ? atol(argv[2]) : 0;
	for (unsigned index = 0; index < sizeof(modes) / sizeof(*modes); index++)
		if (!strcmp(argv[1], modes[index].name))
			return modes[index].run(), 0;
	return 2;
}
