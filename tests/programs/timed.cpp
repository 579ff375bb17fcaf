/* Functions to probe, with known numbers of calls. The argument picks the case. */
#include "spin.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string>
#include <sys/wait.h>

static volatile int sink;
static jmp_buf landing;

extern "C" {
KEEP void tick() { sink = sink + 1; }
KEEP void ticks(int count) { while (count--) tick(); NO_TAIL_CALL; }
KEEP void recurse(int depth) { if (depth > 1) recurse(depth - 1); NO_TAIL_CALL; }
KEEP void burn_inside() { BURN(0.02); }
KEEP void burn_outside() { BURN(0.02); }
KEEP void timed() { burn_inside(); NO_TAIL_CALL; }
KEEP void nap() { usleep(100000); NO_TAIL_CALL; }
KEEP void thrower(int count) { if (count % 2) throw count; }
KEEP void jumper() { longjmp(landing, 1); }
KEEP void quitter() { exit(0); }
KEEP void handler(int) { tick(); burn_inside(); NO_TAIL_CALL; }
KEEP void interrupted() { raise(SIGUSR1); burn_inside(); NO_TAIL_CALL; }
KEEP void with_signal_stack()
{
	char above_the_timer[1 << 15];
	stack_t stack = {above_the_timer, 0, sizeof(above_the_timer)};
	struct sigaction action = {};

	action.sa_handler = handler, action.sa_flags = SA_ONSTACK;
	sigaltstack(&stack, nullptr);
	sigaction(SIGUSR1, &action, nullptr);
	interrupted();
}
KEEP void *survivor(void *main_thread)
{
	pthread_join((pthread_t)main_thread, nullptr);
	puts("ready");
	fflush(stdout);
	getchar();
	ticks(7);
	return nullptr;
}
KEEP void *worker(void *) { ticks(10); return nullptr; }

/* Shapes that compilers make but cannot be told to. Each burns inside only if it is open. */
void tail_jump(), tail_branch(long taken), tail_register(), jump_within(), loop_at_entry(long turns);
}
#define FUNCTION(name, body) \
	".globl " #name "\n.type " #name ",@function\n" #name ":\n.cfi_startproc\n" body \
	"\n.cfi_endproc\n.size " #name ", .-" #name "\n"
#define CALL_INSIDE "push %rax\n.cfi_def_cfa_offset 16\ncall burn_inside\npop %rax\n.cfi_def_cfa_offset 8\nret"
asm(".text\n"
    FUNCTION(tail_jump, "jmp burn_outside")
    FUNCTION(tail_branch, "test %rdi,%rdi\njne burn_outside\n" CALL_INSIDE)
    FUNCTION(tail_register, "lea burn_outside(%rip),%r11\njmp *%r11")
    FUNCTION(jump_within, "lea 1f(%rip),%rax\njmp *%rax\n1:\n" CALL_INSIDE)
    FUNCTION(loop_at_entry, "dec %rdi\njne loop_at_entry\nret"));

namespace physics {
struct Grid { KEEP int advance(int steps); KEEP int advance(double time); };
template <class T> KEEP std::string label() { return "x"; }
int Grid::advance(int steps) { return sink = steps; }
int Grid::advance(double time) { return sink = int(time) + 1; }
}

__attribute__((constructor)) static void before_main() { tick(); }

int main(int argc, char **argv)
{
	std::string name = argv[1];

	if (name == "first") {
		ticks(99);
	} else if (name == "fork") {
		for (int child = 1; child <= 3; child++)
			if (!fork()) {
				ticks(10 * child);
				if (child == 3 && !fork())
					ticks(5);
				wait(nullptr);
				_exit(0);
			}
		while (wait(nullptr) > 0) {}
	} else if (name == "threads") {
		for (int round = 0; round < 100; round++) {
			pthread_t threads[4];
			for (auto &thread : threads) pthread_create(&thread, nullptr, worker, nullptr);
			for (auto &thread : threads) pthread_join(thread, nullptr);
		}
	} else if (name == "recurse") {
		recurse(atoi(argv[2]));
		recurse(2);
	} else if (name == "context") {
		for (int i = 0; i < 15; i++) { timed(); burn_outside(); }
	} else if (name == "nap") {
		timespec before, after;
		clock_gettime(CLOCK_MONOTONIC, &before);
		for (int i = 0; i < 3; i++) nap();
		clock_gettime(CLOCK_MONOTONIC, &after);
		printf("%.9f\n", after.tv_sec - before.tv_sec + (after.tv_nsec - before.tv_nsec) * 1e-9);
	} else if (name == "shapes") {
		for (int i = 0; i < 3; i++) {
			tail_jump(); tail_branch(0); tail_branch(1); tail_register(); jump_within();
			loop_at_entry(10);
		}
	} else if (name == "escapes") {
		int caught = 0;
		for (int i = 0; i < 10; i++)
			try { thrower(i); } catch (int) { caught++; }
		if (!setjmp(landing)) jumper();
		printf("caught %d\n", caught);
		quitter();
	} else if (name == "after_throw") {
		try { thrower(1); } catch (int) {}
		for (int i = 0; i < 10; i++) burn_outside();
	} else if (name == "signal_stack") {
		with_signal_stack();
	} else if (name == "main_exits") {
		pthread_t thread;
		pthread_create(&thread, nullptr, survivor, (void *)pthread_self());
		pthread_exit(nullptr);
	} else if (name == "overloads") {
		physics::label<int>(), physics::label<char>();
		physics::Grid grid;
		grid.advance(1), grid.advance(2), grid.advance(0.5);
	} else if (name == "hot") {
		REPEAT_FOR(0.5) ticks(1);
	} else if (name == "wait") {
		puts("ready");
		fflush(stdout);
		getchar();
		ticks(7);
	}
}
