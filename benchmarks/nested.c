/* Spins 20 frames deep for so many seconds, and prints the CPU time that its process has had. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double cpu_seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

static __attribute__((noipa)) void descend(int depth, double until)
{
	if (depth)
		descend(depth - 1, until);
	while (!depth && cpu_seconds() < until)
		for (long turn = 0; turn < 10000000; turn++)
			__asm__ volatile("" : "+r"(turn));
	__asm__ volatile("");
}

int main(int argc, char **argv)
{
	/* 16 frames of that function, main, and three of start-up. */
	descend(15, cpu_seconds() + atof(argv[1]));
	printf("%f\n", cpu_seconds());
}
