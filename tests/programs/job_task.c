/* Says its pid, waits for the file that is its first argument, if any, and computes for 0.2 CPU s.
 * With a second argument it is closed to its own user, as a privileged program is. */
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static __attribute__((noipa)) void compute(void)
{
	for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
		for (volatile int turn = 0; turn < 200000; turn++) {}
}

int main(int argc, char **argv)
{
	if (argc > 2)
		prctl(PR_SET_DUMPABLE, 0);
	printf("ready %d\n", getpid());
	fflush(stdout);
	while (argc > 1 && access(argv[1], F_OK))
		usleep(10000);
	compute();
	return 0;
}
