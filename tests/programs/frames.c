/* Frames that are hard to walk through. The argument picks the case. */
#include "spin.h"
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

#define SECONDS 0.2
static volatile int sink;

KEEP void leaf(void)
{
	/* Saves and spoils every callee-saved register, so that a walk must restore them. */
	__asm__ volatile("xor %%ebx,%%ebx; xor %%ebp,%%ebp; xor %%r12d,%%r12d; xor %%r13d,%%r13d;"
			 "xor %%r14d,%%r14d; xor %%r15d,%%r15d"
			 ::: "rbx", "rbp", "r12", "r13", "r14", "r15");
	spin(SECONDS);
	NO_TAIL_CALL;
}

#define FUNCTION(name, body)                                                  \
	void name(void);                                                      \
	__asm__(".text\n.globl " #name "\n.type " #name ",@function\n" #name \
		":\n" body "\n.size " #name ", .-" #name "\n");
#define BASED_ON(reg, callee)                                                                 \
	FUNCTION(on_##reg, ".cfi_startproc\npush %" #reg "\n.cfi_def_cfa_offset 16\n"         \
		 ".cfi_offset %" #reg ", -16\nmov %rsp,%" #reg "\n.cfi_def_cfa_register %" #reg \
		 "\nsub $200,%rsp\nand $-64,%rsp\ncall " #callee "\nmov %" #reg ",%rsp\npop %" #reg \
		 "\n.cfi_def_cfa %rsp,8\nret\n.cfi_endproc")
BASED_ON(rbx, on_rbp) BASED_ON(rbp, on_r12) BASED_ON(r12, on_r13)
BASED_ON(r13, on_r14) BASED_ON(r14, on_r15) BASED_ON(r15, leaf)

/* No unwind data. The second has the shape of OpenBLAS's kernels. */
#define LOOP "mov $20000000,%ecx\n1: dec %rcx\njne 1b\n"
FUNCTION(bare_with_pointer, "push %rbp\nmov %rsp,%rbp\nsub $4096,%rsp\n" LOOP "leave\nret")
FUNCTION(bare_parked, "sub $96,%rsp\nmov %rbx,(%rsp)\nmov %rbp,8(%rsp)\nmov %rsp,%rbx\n"
	 "sub $20000,%rsp\nand $-4096,%rsp\nxor %ebp,%ebp\n" LOOP
	 "mov %rbx,%rsp\nmov (%rsp),%rbx\nmov 8(%rsp),%rbp\nadd $96,%rsp\nret")
FUNCTION(bare_plain, "sub $520,%rsp\n" LOOP "add $520,%rsp\nret")
/* Their way out cannot be followed, which leaves the frame pointer for one and a scan for the other. */
#define HIDDEN_JUMP "lea 2f(%rip),%rax\njmp *%rax\n2: "
FUNCTION(bare_only_pointer, "push %rbp\nmov %rsp,%rbp\nsub $4096,%rsp\n" LOOP HIDDEN_JUMP "leave\nret")
FUNCTION(bare_only_scan, "sub $520,%rsp\n" LOOP HIDDEN_JUMP "add $520,%rsp\nret")
/* Its unwind data is wrong, and the return address is nowhere on the stack. */
FUNCTION(liar, ".cfi_startproc\npop %r11\npush $4660\n" LOOP "mov %r11,(%rsp)\nret\n.cfi_endproc")

/* Leaves old return addresses below the stack pointer, to mislead a scan. */
KEEP void litter(int depth)
{
	if (depth)
		litter(depth - 1);
	NO_TAIL_CALL;
}

KEEP void call_bare(const char *name, int size)
{
	memset(alloca(size), 0, size); /* so that this frame needs its frame pointer */
	__asm__ volatile("" ::: "memory");
	*(volatile char *)alloca(size) = 0;
	REPEAT_FOR(2 * SECONDS) {
		litter(2000);
		if (!strcmp(name, "bare_with_pointer")) bare_with_pointer();
		else if (!strcmp(name, "bare_parked")) bare_parked();
		else if (!strcmp(name, "bare_only_pointer")) bare_only_pointer();
		else if (!strcmp(name, "bare_only_scan")) bare_only_scan();
		else bare_plain();
	}
}

KEEP void generated(void)
{
	/* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret */
	const char code[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(page, code, sizeof(code));
	mprotect(page, 4096, PROT_READ | PROT_EXEC);
	((void (*)(void (*)(void)))page)(leaf);
	NO_TAIL_CALL;
}

KEEP void touch(volatile char *place) { *place = 0; }

KEEP void realigned(int size, long b, long c, long d, long e, long f, long on_stack)
{
	_Alignas(64) char aligned[64];

	touch(aligned);
	touch(alloca(size + on_stack));
	leaf();
	touch(aligned);
}

KEEP void handler(int number) { leaf(); NO_TAIL_CALL; }

KEEP void signalled(int flags)
{
	stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};

	sigaltstack(&stack, NULL);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
	raise(SIGUSR1);
	NO_TAIL_CALL;
}

KEEP void huge(void)
{
	char frame[6 << 20];

	touch(frame);
	leaf();
	touch(frame);
}

KEEP void vforker(void)
{
	if (!vfork()) {
		leaf();
		_exit(0);
	}
	wait(NULL);
}

KEEP __attribute__((cold)) void complain(void) { sink = 2; }

KEEP void mostly_warm(int rare)
{
	if (rare) {
		complain();
		leaf();
	}
	sink = 1;
}

KEEP void on_coroutine(void)
{
#ifndef NO_UCONTEXT
	static ucontext_t coroutine, back;

	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){.ss_sp = calloc(1, 1 << 15), .ss_size = 1 << 15};
	coroutine.uc_link = &back;
	makecontext(&coroutine, leaf, 0);
	swapcontext(&back, &coroutine);
#endif
}

KEEP void *thread_body(void *unused) { leaf(); return NULL; }
KEEP void *short_body(void *unused) { BURN(0.0002); return NULL; }

KEEP void *survivor(void *main_thread)
{
	pthread_join((pthread_t)main_thread, NULL);
	puts("ready");
	fflush(stdout);
	getchar();
	leaf();
	return NULL;
}

KEEP void *exec_body(void *program)
{
	execl(program, program, "registers", NULL);
	return NULL;
}

KEEP void recurse(int depth)
{
	if (depth > 1) recurse(depth - 1); else leaf();
	NO_TAIL_CALL;
}

KEEP void clock_reader(void)
{
	struct timespec now;

	REPEAT_FOR(SECONDS)
		for (int i = 0; i < 10000; i++)
			clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP void library_caller(int calls)
{
	REPEAT_FOR(2 * SECONDS)
		for (int i = 0; i < calls; i++)
			sink = abs(i);
}

#define CASE(text) else if (!strcmp(argv[1], text))
int main(int argc, char **argv)
{
	pthread_t thread;

	if (!strncmp(argv[1], "bare", 4)) call_bare(argv[1], argc * 16);
	CASE("registers") on_rbx();
	CASE("realigned") realigned(argc, 0, 0, 0, 0, 0, 16);
	CASE("signal") signalled(0);
	CASE("alternate_stack") signalled(SA_ONSTACK);
	CASE("huge") huge();
	CASE("vfork") vforker();
	CASE("coroutine") on_coroutine();
	CASE("cold") mostly_warm(argc);
	CASE("generated") generated();
	CASE("recurse") recurse(atoi(argv[2]));
	CASE("vdso") clock_reader();
	CASE("library") library_caller(10000);
	CASE("liar") REPEAT_FOR(SECONDS) liar();
	CASE("thread") pthread_create(&thread, NULL, thread_body, NULL), pthread_join(thread, NULL);
	CASE("main_exits") pthread_create(&thread, NULL, survivor, (void *)pthread_self()), pthread_exit(NULL);
	CASE("thread_execs") pthread_create(&thread, NULL, exec_body, argv[0]), pthread_join(thread, NULL);
	CASE("short_threads")
		for (int i = 0; i < 3000; i++)
			pthread_create(&thread, NULL, short_body, NULL), pthread_join(thread, NULL);
	NO_TAIL_CALL;
	return 0;
}
