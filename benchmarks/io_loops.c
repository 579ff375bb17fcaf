/* Prints the nanoseconds of one small write to a file, or of one handled signal. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BATCHES 50
#define STEPS 1000

static void ignore(int number)
{
}

int main(int argc, char **argv)
{
	int is_writing = !strcmp(argv[1], "write"), fd = open("written", O_WRONLY | O_CREAT, 0600);
	double least = 1e18;

	signal(SIGUSR1, ignore);
	for (int batch = 0; batch < BATCHES; batch++) {
		struct timespec start, end;

		clock_gettime(CLOCK_MONOTONIC, &start);
		for (int step = 0; step < STEPS; step++)
			if (is_writing ? pwrite(fd, "12345678", 8, 0) != 8 : raise(SIGUSR1))
				return 1;
		clock_gettime(CLOCK_MONOTONIC, &end);
		double time = (end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec;

		least = time < least ? time : least;
	}
	printf("%f\n", least / STEPS);
	return 0;
}
