/* Allocates in known ways. The first argument picks one. Build it with -fno-builtin. */
#define _GNU_SOURCE
#include <TAU.h>
#include <dlfcn.h>
#include <errno.h>
#include <locale.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : abort())
#define STEP static __attribute__((noinline))
#define MANY 200000

static void *volatile sink;
static volatile size_t too_much = SIZE_MAX / 2;
static void *blocks[MANY];

STEP void lose(size_t size)
{
	sink = malloc(size); /* lose */
}

STEP void family(void)
{
	void *block;

	for (int size = 10; size <= 30; size += 10) {
		block = malloc(size); /* by malloc */
		free(block);	      /* by free */
	}
	sink = calloc(7, 11);			  /* by calloc */
	sink = aligned_alloc(64, 128);		  /* by aligned_alloc */
	sink = memalign(32, 33);		  /* by memalign */
	sink = valloc(44);			  /* by valloc */
	sink = malloc(0);			  /* of nothing */
	CHECK(!posix_memalign(&block, 64, 55));	  /* by posix_memalign */
	CHECK(posix_memalign(&block, 3, 55) == EINVAL);
	sink = strdup("eight..");		  /* by strdup */
	sink = reallocarray(NULL, 6, 11);	  /* by reallocarray */
	errno = 0;
	CHECK(!reallocarray(sink, too_much, 4) && !realloc(sink, too_much) && errno == ENOMEM);
	CHECK(!malloc(too_much) && !calloc(too_much, 4));
	errno = EDOM;
	block = malloc(100);		   /* to be moved */
	block = realloc(block, 1 << 20);   /* moves */
	block = realloc(block, 0);	   /* empties */
	CHECK(errno == EDOM);
	lose(1000); /* first loss */
	lose(2000); /* second loss */
	puts("done");
}

STEP void peak(void)
{
	void *base = malloc(1024); /* base */

	for (int round = 1; round <= 2; round++) {
		TAU_START("grow");
		blocks[round] = malloc(round * 4096); /* grows */
		TAU_START("spike");
		free(malloc(round * 102400)); /* spikes */
		TAU_STOP("spike");
		TAU_STOP("grow");
	}
	TAU_START("shrink");
	free(blocks[1]), free(blocks[2]), free(base);
	TAU_TRACK_MEMORY_FOOTPRINT_HERE();
	lose(512);
	TAU_STOP("shrink");
	TAU_TRACK_MEMORY_HERE();
}

static void *produce(void *first)
{
	for (long index = (long)first; index < MANY; index += 4)
		blocks[index] = malloc(1 + index % 64); /* produced */
	return NULL;
}

static void *consume(void *first)
{
	for (long index = (long)first * MANY / 4; index < ((long)first + 1) * MANY / 4; index++)
		if (index % 1000)
			free(blocks[index]); /* consumed */
	return NULL;
}

static void on_four_threads(void *(*work)(void *))
{
	pthread_t threads[4];

	for (long index = 0; index < 4; index++)
		CHECK(!pthread_create(&threads[index], NULL, work, (void *)index));
	for (int index = 0; index < 4; index++)
		pthread_join(threads[index], NULL);
}

STEP void family_tree(char *program)
{
	void *shared = malloc(111);

	lose(1);
	for (int child = 0; child < 3; child++) {
		if (fork())
			continue;
		lose(20 + child);
		free(shared);
		if (child == 0)
			exit(0);
		if (child == 1)
			raise(SIGKILL);
		execl(program, program, "lose", NULL);
	}
	while (wait(NULL) > 0)
		;
	free(shared);
}

STEP void branch(int depth)
{
	if (depth) {
		branch(depth - 1);
		branch(depth - 1);
	} else {
		lose(8);
	}
	sink = NULL;
}

static void on_signal(int number)
{
	lose(1);
	sink = NULL;
}

/* gcc finds this frame through a pointer that it saves there. */
STEP void realigned(int size)
{
	volatile char aligned[64] __attribute__((aligned(64))), varying[size];

	aligned[0] = varying[0] = 0;
	raise(SIGUSR1);
	aligned[0] = varying[0];
}

/* Each calls the function that it is given. */
void through_rbx(void (*)(int)), without_rules(void (*)(int)), with_wrong_rules(void (*)(int));
__asm__(".text\n.type through_rbx,@function\nthrough_rbx: .cfi_startproc\npush %rbx\n.cfi_def_cfa_offset 16\n"
	".cfi_offset %rbx,-16\nmov %rsp,%rbx\n.cfi_def_cfa_register %rbx\nsub $32,%rsp\nmov %rdi,%rax\nmov $9,%edi\n"
	"call *%rax\nmov %rbx,%rsp\npop %rbx\nret\n.cfi_endproc\n.size through_rbx,.-through_rbx\n"
	".type without_rules,@function\nwithout_rules: push %rbx\ncall *%rdi\npop %rbx\nret\n"
	".size without_rules,.-without_rules\n"
	".type with_wrong_rules,@function\nwith_wrong_rules: .cfi_startproc\npush %rbx\n"
	".cfi_def_cfa_offset 0x7ffffff0\ncall *%rdi\npop %rbx\nret\n.cfi_endproc\n"
	".size with_wrong_rules,.-with_wrong_rules");

static void plugins(char **paths)
{
	for (int turn = 0; turn < 6; turn++) {
		void *library = dlopen(paths[turn % 2], RTLD_NOW);

		CHECK(library);
		((void (*)(void))dlsym(library, "allocate"))();
		dlclose(library);
	}
}

static void library(void)
{
	char *line = NULL;
	size_t size = 0;
	time_t now = time(NULL);

	CHECK(getline(&line, &size, stdin) > 0); /* reads */
	free(line);
	CHECK(setlocale(LC_ALL, "C.UTF-8"));	 /* locale */
	CHECK(localtime(&now));			 /* time zone */
	CHECK(!setenv("NAME", "value", 1));	 /* environment */
	CHECK(asprintf(&line, "%d", 123) == 3);	 /* hands over */
}

static void pauses(void)
{
	void *before = malloc(10);

	Tau_disable_instrumentation();
	free(before);
	lose(200);
	void *during = malloc(3000);

	Tau_enable_instrumentation();
	lose(40000);
	free(during);
}

static void classes(void)
{
	TAU_START("build");
	Tau_start_class_allocation("a", 10, 0);
	Tau_start_class_allocation("b", 25, 1);
	Tau_start_class_allocation("c", 100, 0);
	Tau_stop_class_allocation("c", 1);
	Tau_stop_class_allocation("b", 1);
	Tau_start_class_allocation("unrecorded", 5, 0);
	Tau_stop_class_allocation("unrecorded", 0);
	Tau_stop_class_allocation("a", 1);
	TAU_STOP("build");
	Tau_start_class_deallocation("a", 10, 0);
	Tau_start_class_deallocation("b", 20, 1);
	Tau_stop_class_deallocation("b", 1);
	Tau_stop_class_deallocation("a", 1);
	for (int count = 0; count < 3; count++)
		Tau_track_class_allocation("mesh::Cell", 48);
	Tau_track_class_deallocation("mesh::Cell", 48);
	Tau_track_class_allocation("odd\033[2J", 1);
	Tau_stop_class_allocation("never begun", 1);
}

int main(int argc, char **argv)
{
	const char *mode = argv[1];

	if (!strcmp(mode, "family")) {
		family(); /* calls family */
	} else if (!strcmp(mode, "peak")) {
		peak();
	} else if (!strcmp(mode, "threads")) {
		on_four_threads(produce);
		on_four_threads(consume);
	} else if (!strcmp(mode, "fork")) {
		family_tree(argv[0]);
	} else if (!strcmp(mode, "lose")) {
		lose(300);
	} else if (!strcmp(mode, "frames")) {
		signal(SIGUSR1, on_signal);
		branch(14);
		through_rbx(realigned);
		without_rules(on_signal);
		with_wrong_rules(on_signal);
	} else if (!strcmp(mode, "plugins")) {
		plugins(argv + 2);
	} else if (!strcmp(mode, "library")) {
		library();
	} else if (!strcmp(mode, "pauses")) {
		pauses();
	} else if (!strcmp(mode, "classes")) {
		classes();
	} else if (!strcmp(mode, "hoard")) {
		for (long count = atol(argv[2]); count; count--)
			lose(1);
	} else if (!strcmp(mode, "churn")) {
		for (int count = 0; count < 300000; count++)
			free(calloc(1, 10000));
	}
	return 0;
}
