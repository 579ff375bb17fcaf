/* Starts its first timer once it has read a line, prints how long that took, and then sleeps. */
#include <TAU.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void)
{
	puts("ready");
	fflush(stdout);
	getchar();
	double began = now();

	TAU_START("nap");
	printf("%f waited\n", now() - began);
	usleep(500000);
	TAU_STOP("nap");
	return 0;
}
