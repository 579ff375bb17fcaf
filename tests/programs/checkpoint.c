/*
 * A job that handles SIGTERM. It says "ready PID", works until the signal comes, and says "warned".
 * Then it waits for as many seconds as its argument says or, with none, for a file named "go".
 * At last it writes a checkpoint and exits with 5.
 */
#include "spin.h"
#include <signal.h>

static volatile sig_atomic_t is_warned;
static void *volatile kept;

static void on_sigterm(int number)
{
	is_warned = 1;
}

KEEP void allocate(void)
{
	kept = malloc(7654321);
	NO_TAIL_CALL;
}

KEEP void solve(void)
{
	BURN(0.1);
}

KEEP void tidy_up(void)
{
	BURN(0.1);
}

KEEP void write_checkpoint(void)
{
	BURN(0.1);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	signal(SIGTERM, on_sigterm);
	allocate();
	solve();
	printf("ready %d\n", getpid());
	while (!is_warned)
		usleep(10000);
	puts("warned");
	for (int left = argc > 1 ? atoi(argv[1]) : 0; left;)
		left = sleep(left);
	while (argc == 1 && access("go", F_OK)) {
		if (!unlink("tidy"))
			tidy_up();
		usleep(10000);
	}
	write_checkpoint();
	return 5;
}
