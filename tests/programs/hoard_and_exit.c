/*
 * Says that it is ready and waits for a line. Then it allocates argv[1] blocks, computes, and exits
 * without freeing them. It prints the monotonic clock at both ends.
 */
#include "spin.h"

static void *volatile last_block;

static double wall_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	long count = argc > 1 ? atol(argv[1]) : 0;

	printf("%f ready %d\n", wall_seconds(), getpid());
	fflush(stdout);
	getchar();
	for (long block = 0; block < count; block++)
		last_block = malloc(24); /* hoarded */
	spin(0.2);
	printf("%f done\n", wall_seconds());
	return 0;
}
