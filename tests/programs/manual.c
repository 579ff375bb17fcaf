/* TAU's API by hand, with known counts. The argument picks the case. */
#include "spin.h"
#include <TAU.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#define IS(text) !strcmp(argv[1], text)
#define TIMED(name, statement) do { TAU_START(name); statement; TAU_STOP(name); } while (0)

KEEP void burn_inside(void) { BURN(0.02); }
KEEP void burn_outside(void) { BURN(0.02); }
KEEP void set_up(void) { BURN(0.3); }
KEEP void probed(void) { burn_inside(); NO_TAIL_CALL; }
KEEP void begin_phase(void) { TAU_START("phase"); NO_TAIL_CALL; }
KEEP void end_phase(void) { TAU_STOP("phase"); NO_TAIL_CALL; }
KEEP void recurse(int depth) { TIMED("recurse", if (depth > 1) recurse(depth - 1)); }

static double wall_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

static void hot(long calls)
{
	TAU_PROFILE_TIMER(timer, "hot", "", TAU_USER);
	while (calls--) {
		TAU_PROFILE_START(timer);
		TAU_PROFILE_STOP(timer);
	}
}

static void *short_thread(void *unused)
{
	TIMED("worker", hot(10));
	return NULL;
}

/* Every thread makes the same new names at once, and keeps leaving and joining. */
static void *stress(void *unused)
{
	char name[32];

	for (int turn = 0; turn < 50000; turn++) {
		snprintf(name, sizeof(name), "task %d", turn % 500);
		TIMED(name, hot(2); TAU_TRIGGER_EVENT("turn", turn));
	}
	return NULL;
}

static void in_threads(int rounds, int count, void *(*body)(void *))
{
	pthread_t threads[64];

	while (rounds--) {
		for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, body, NULL);
		for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
	}
}

static volatile long signals;
static void on_alarm(int number) { TIMED("handler", signals++); }

static void everything(void)
{
	TAU_PROFILE_TIMER(solve, "solve", "(int, double)", TAU_USER1);
	TAU_PHASE_CREATE_STATIC(phase, "static phase", "", TAU_DEFAULT);
	TAU_REGISTER_EVENT(size, "size");
	TAU_REGISTER_CONTEXT_EVENT(residual, "residual");

	TAU_METADATA("grid", "old");
	TAU_METADATA("grid", "64 <by> 64 & \"more\"");
	TAU_PHASE_START(phase);
	for (int step = 0; step < 3; step++) {
		TAU_DYNAMIC_PHASE_START("step");
		TAU_PROFILE_START(solve);
		TAU_EVENT(size, 1e9 + step);
		TAU_CONTEXT_EVENT(residual, 2 * step);
		TAU_PROFILE_STOP(solve);
		TAU_DYNAMIC_PHASE_STOP("step");
	}
	TAU_PHASE_STOP(phase);
	TAU_CONTEXT_EVENT(residual, -6);
	TIMED("void f(int) C [{src/f.c} {12,1}-{20,1}]", );
}

int main(int argc, char **argv)
{
	TAU_PROFILE_INIT(argc, argv);
	TAU_PROFILE_SET_NODE(0);
	if (IS("everything")) {
		everything();
	} else if (IS("context")) {
		for (int i = 0; i < 10; i++) {
			TIMED("outer", TIMED("inner", burn_inside()));
			burn_outside();
		}
	} else if (IS("fine")) { /* changes of context far more often than samples */
		REPEAT_FOR(0.6) for (int i = 0; i < 1000; i++) {
			TAU_START("inner");
			for (long turn = 0; turn < 20000; turn++) __asm__ volatile("" : "+r"(turn)); /* fine inside */
			TAU_STOP("inner");
			for (long turn = 0; turn < 20001; turn++) __asm__ volatile("" : "+r"(turn)); /* fine outside */
		}
	} else if (IS("nap")) {
		TIMED("first", );
		double start = wall_seconds();
		TIMED("nap", usleep(300000));
		printf("%.9f\n", wall_seconds() - start);
	} else if (IS("hot")) {
		TIMED("outer", hot(atol(argv[2])));
	} else if (IS("recurse")) {
		recurse(atoi(argv[2]));
		recurse(2);
	} else if (IS("overlap")) {
		TAU_START("first");
		TAU_START("second");
		usleep(50000);
		TAU_STOP("first");
		usleep(100000);
		TAU_STOP("second");
		TAU_STOP("third");
		TIMED("after", );
	} else if (IS("wrapped")) {
		for (int i = 0; i < 3; i++) { begin_phase(); burn_inside(); end_phase(); burn_outside(); }
	} else if (IS("fork")) {
		TAU_START("parent");
		for (int child = 1; child <= 3; child++)
			if (!fork()) {
				hot(10 * child);
				TAU_STOP("parent");
				_exit(0);
			}
		while (wait(NULL) > 0) {}
		hot(1);
		TAU_STOP("parent");
	} else if (IS("exec")) {
		TIMED("before", hot(3));
		TAU_START("replaced");
		execl(argv[0], argv[0], "hot", "5", NULL);
	} else if (IS("threads")) {
		in_threads(atoi(argv[2]), 4, short_thread);
	} else if (IS("stress")) {
		in_threads(2, 16, stress);
	} else if (IS("killed")) {
		TAU_START("open");
		hot(1234);
		TAU_TRIGGER_EVENT("value", 7);
		usleep(200000);
		raise(SIGKILL);
	} else if (IS("waits")) {
		hot(5);
		puts("ready");
		fflush(stdout);
		getchar();
		if (!fork()) { hot(5); _exit(0); }
		wait(NULL);
		in_threads(1, 2, short_thread);
		puts("done");
	} else if (IS("pause")) {
		TAU_START("whole");
		probed();
		TAU_DISABLE_INSTRUMENTATION();
		TIMED("paused", set_up(); probed(); TAU_TRIGGER_EVENT("value", 1));
		if (!fork()) { set_up(); _exit(0); }
		wait(NULL);
		TAU_ENABLE_INSTRUMENTATION();
		TIMED("resumed", probed(); TAU_TRIGGER_EVENT("value", 2));
		TAU_STOP("whole");
	} else if (IS("late")) {
		TAU_START("whole");
		TIMED("early", set_up(); probed());
		usleep(atoi(argv[2]));
		TAU_ENABLE_INSTRUMENTATION();
		TIMED("late", probed());
		TAU_STOP("whole");
	} else if (IS("groups")) {
		TAU_PROFILE_TIMER(io, "io", "", TAU_IO);
		for (int turn = 0; turn < 4; turn++) {
			if (turn == 1) TAU_DISABLE_GROUP(TAU_IO);
			if (turn == 2) { TAU_ENABLE_GROUP(TAU_IO); TAU_DISABLE_GROUP_NAME("TAU_USER"); }
			TAU_PROFILE_START(io);
			hot(1);
			TAU_PROFILE_STOP(io);
		}
	} else if (IS("sites")) {
		for (int i = 0; i < 2; i++) TIMED("sent", probed()); /* first site */
		TIMED("sent", probed()); /* second site */
	} else if (IS("signals")) {
		signal(SIGALRM, on_alarm);
		ualarm(100, 100);
		hot(3000000);
		ualarm(0, 0);
		printf("%ld\n", signals);
	} else if (IS("nameless")) {
		TAU_START("outer");
		for (int i = 0; i < 100010; i++) { TAU_START("inner"); Tau_stop_current_timer(); }
		for (int i = 0; i < 2; i++) TAU_DYNAMIC_TIMER_START("level");
		for (int i = 0; i < 2; i++) TAU_DYNAMIC_TIMER_STOP("level");
		TIMED("last", );
		TAU_STOP("outer");
	} else if (IS("vfork")) {
		if (!vfork()) { hot(1); _exit(0); }
		usleep(200000);
		hot(500);
	} else if (IS("tiny")) {
		unsigned before = __builtin_ia32_stmxcsr();
		TAU_TRIGGER_EVENT("tiny", 1e-160);
		TAU_TRIGGER_EVENT("tiny", 3e-161);
		return __builtin_ia32_stmxcsr() != before;
	} else if (IS("odd")) {
		static char longest[10000];
		TIMED(NULL, );
		TIMED(memset(longest, 'x', sizeof(longest) - 1), );
		TIMED("\033[2J\"quoted\"\n => \xff", TAU_TRIGGER_CONTEXT_EVENT("a => \"b\"\n", 1));
		Tau_lite_start_timer(argv, 0);
		Tau_lite_stop_timer(argv);
		TAU_TRIGGER_EVENT("value", NAN);
		TAU_TRACK_MEMORY();
	}
	return 0;
}
