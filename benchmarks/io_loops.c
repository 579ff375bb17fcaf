/* Prints the nanoseconds of one step: a small write, fwrite, an open with a write, or a handled signal. */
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

static int fd;
static FILE *stream;

/* Each step returns 0 unless it fails. */

static int write_once(void)
{
	return pwrite(fd, "12345678", 8, 0) != 8;
}

static int fwrite_once(void)
{
	return fwrite("12345678", 8, 1, stream) != 1;
}

static int open_once(void)
{
	return close(fd) || (fd = open("written", O_WRONLY)) < 0 || write_once();
}

static int signal_once(void)
{
	return raise(SIGUSR1);
}

int main(int argc, char **argv)
{
	int (*take_step)(void) = signal_once;
	double least = 1e18;

	if (!strcmp(argv[1], "write"))
		take_step = write_once;
	else if (!strcmp(argv[1], "fwrite"))
		take_step = fwrite_once;
	else if (!strcmp(argv[1], "open"))
		take_step = open_once;
	fd = open("written", O_WRONLY | O_CREAT, 0600);
	stream = fopen("streamed", "w");
	signal(SIGUSR1, ignore);
	for (int batch = 0; batch < BATCHES; batch++) {
		struct timespec start, end;

		clock_gettime(CLOCK_MONOTONIC, &start);
		for (int step = 0; step < STEPS; step++)
			if (take_step())
				return 1;
		clock_gettime(CLOCK_MONOTONIC, &end);
		double time = (end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec;

		least = time < least ? time : least;
	}
	printf("%f\n", least / STEPS);
	return 0;
}
