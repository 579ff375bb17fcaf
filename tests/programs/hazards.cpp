/* Control flow that upsets timers. It is timed by uprobes, by the compiler, or by both. */
#include "spin.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/wait.h>
#include <ucontext.h>

#define IS(text) !strcmp(argv[1], text)

static volatile int sink;
static jmp_buf landing;
static ucontext_t scheduler, coroutine;

extern "C" {
void Tau_start(const char *) __attribute__((weak));
void Tau_stop(const char *) __attribute__((weak));

KEEP void t_leaf() { sink = sink + 1; }
KEEP void t_thrower(int turn) { if (turn % 2) throw turn; }
KEEP void t_passed(int turn) { t_thrower(turn); NO_TAIL_CALL; }
KEEP void t_jumper() { longjmp(landing, 1); }
KEEP void t_jumped_over() { t_jumper(); NO_TAIL_CALL; }
KEEP void t_large() { volatile char room[3000]; room[sink & 1] = 1; t_leaf(); sink = room[0]; }
INLINE void after_array(volatile char *room) { room[0] = 1; }
KEEP void t_array(int size) { volatile char room[size]; after_array(room); }
static void (*choose())() { return t_leaf; }
#ifdef __SANITIZE_ADDRESS__ /* a resolver runs before the sanitizer has started */
#define chosen_at_load t_leaf
#else
void chosen_at_load() __attribute__((ifunc("choose_by_name")));
#endif
void *choose_by_name() { return (void *)choose(); }
KEEP void t_tail() { t_leaf(); }
KEEP void t_recurse(int depth) { if (depth > 1) t_recurse(depth - 1); NO_TAIL_CALL; }
KEEP void t_deep_jump(int depth) { depth > 1 ? t_deep_jump(depth - 1) : t_jumper(); NO_TAIL_CALL; }
KEEP void t_yield() { swapcontext(&coroutine, &scheduler); NO_TAIL_CALL; }
KEEP void t_coroutine() { for (int i = 0; i < 5; i++) { t_leaf(); t_yield(); } }
KEEP void t_resume() { swapcontext(&scheduler, &coroutine); NO_TAIL_CALL; }
KEEP void t_quit() { fflush(stdout); exit(3); }
KEEP int t_fork() { int child = fork(); t_leaf(); NO_TAIL_CALL; return child; }
KEEP void t_handler(int) { t_leaf(); NO_TAIL_CALL; }
KEEP void t_interrupted() { raise(SIGUSR1); t_leaf(); NO_TAIL_CALL; }
KEEP void t_waiting() { puts("ready"); fflush(stdout); getchar(); t_leaf(); NO_TAIL_CALL; }
}

static __attribute__((no_instrument_function)) void switch_stacks(char *stack, size_t size)
{
	getcontext(&coroutine);
	coroutine.uc_stack = {stack, 0, size};
	coroutine.uc_link = &scheduler;
	makecontext(&coroutine, t_coroutine, 0);
	for (int i = 0; i < 6; i++) t_resume();
}

__attribute__((no_instrument_function)) int main(int argc, char **argv)
{
	static char below[1 << 16];
	char above[1 << 16];
	static volatile int turn;

	if (IS("exception")) {
		for (turn = 0; turn < 10; turn = turn + 1) {
			try { t_passed(turn); } catch (int) { printf("caught %d\n", turn); }
			if (Tau_start) Tau_start("t_by_hand"), Tau_stop("t_by_hand");
		}
	} else if (IS("longjmp")) {
		for (turn = 0; turn < 3000; turn = turn + 1)
			if (!setjmp(landing)) t_jumped_over();
		t_large();
	} else if (IS("deep_jump")) {
		if (!setjmp(landing)) t_deep_jump(2100);
		t_recurse(2);
	} else if (IS("arrays")) {
		for (int size = 900000; size > 500; size /= 4) t_array(size);
		chosen_at_load();
	} else if (IS("tail")) {
		for (int i = 0; i < 10; i++) t_tail();
	} else if (IS("recursion")) {
		t_recurse(1000);
	} else if (IS("lower_stack")) {
		switch_stacks(below, sizeof(below));
	} else if (IS("higher_stack")) {
		switch_stacks(above, sizeof(above));
	} else if (IS("fork")) {
		if (t_fork()) wait(nullptr);
	} else if (IS("exit")) {
		puts("leaving");
		t_quit();
	} else if (IS("signal_stack")) {
		stack_t stack = {above, 0, sizeof(above)};
		struct sigaction action = {};

		action.sa_handler = t_handler, action.sa_flags = SA_ONSTACK;
		sigaltstack(&stack, nullptr);
		sigaction(SIGUSR1, &action, nullptr);
		t_interrupted();
	} else if (IS("attach")) {
		t_waiting();
	}
	t_leaf();
	printf("%d\n", sink);
}
