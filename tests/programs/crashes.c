/* Dies in many ways, or only seems about to. The first argument chooses; the rest add a handler. */
#define _GNU_SOURCE
#include <TAU.h>
#include <assert.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#define NAMED __attribute__((noinline, noclone))
#define IS(word) !strcmp(way, word)

static int *volatile target = (int *)0x1230;
static void (*volatile nothing)(void);
static volatile int zero, sink;
static const char *way, *handling = "";
static sigjmp_buf recovery;
static int *page;

NAMED void store(int *place)
{
	*place = 1; /* stores */
}

NAMED int recurse(int depth)
{
	volatile char room[64] = {depth};

	return depth < 0 ? 0 : recurse(depth + 1) + room[0];
}

/* It runs for a while before it fails, as a real program does. */
NAMED void with_array(long bytes)
{
	volatile char array[bytes];

	array[0] = 1; /* overflows */
	for (int step = 0; step < 100000; step++)
		sink += array[0];
}

static void handle(int number)
{
	if (!strcmp(handling, "repair") && !mprotect(page, 1, PROT_READ | PROT_WRITE) && page)
		return;
	if (!strcmp(handling, "jump"))
		siglongjmp(recovery, 1);
	if (!strcmp(handling, "exit"))
		_exit(3);
	if (!strcmp(handling, "abort"))
		abort();
	signal(number, SIG_DFL);
	raise(number);
}

NAMED void *fail(void *unused)
{
	int ends[2];

	TAU_START("failing");
	if (IS("store") || IS("thread"))
		store(target); /* calls store */
	else if (IS("divide"))
		sink = sink / zero; /* divides */
	else if (IS("assert"))
		assert(zero); /* asserts */
	else if (IS("call"))
		nothing(); /* calls nothing */
	else if (IS("recurse"))
		sink = recurse(0);
	else if (IS("pipe") && !pipe(ends) && !close(ends[0]))
		sink = write(ends[1], "", 1); /* writes */
	else if (IS("array"))
		for (long bytes = 64;; bytes = clock() < CLOCKS_PER_SEC / 2 ? 64 : 1 << 30)
			with_array(bytes);
	TAU_STOP("failing");
	return NULL;
}

NAMED void *idle(void *unused)
{
	for (;;)
		pause(); /* pauses */
}

NAMED void survive(void)
{
	page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (volatile int round = 0; round < 2000; round++)
		if (!mprotect(page, 1, PROT_NONE) && !sigsetjmp(recovery, 1))
			store(page);
	page = NULL;
}

int main(int argc, char **argv)
{
	static char signal_stack[1 << 16];
	struct sigaction action = {.sa_handler = handle};
	pthread_t other;

	way = argv[1];
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	setrlimit(RLIMIT_STACK, &(struct rlimit){8 << 20, 8 << 20});
	if (argc > 3 && !sigaltstack(&(stack_t){signal_stack, 0, sizeof(signal_stack)}, NULL))
		action.sa_flags = SA_NODEFER | (strcmp(argv[3], "on-signal-stack") ? 0 : SA_ONSTACK);
	if (argc > 2) {
		handling = argv[2];
		sigaction(SIGSEGV, &action, NULL);
	}
	TAU_START("outer");
#ifdef WITH_MPI
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank != 1)
		idle(NULL);
#endif
	if (!strcmp(handling, "repair") || !strcmp(handling, "jump"))
		survive();
	pthread_create(&other, NULL, IS("thread") || IS("pipe") ? fail : idle, NULL);
	if (IS("wait")) {
		puts("ready");
		fflush(stdout);
		sink = getchar(); /* waits */
		way = "store";
	}
	if (IS("thread") || IS("pipe"))
		pthread_join(other, NULL);
	fail(NULL);
	return 5;
}
