/* Grows by argv[1] megabytes after argv[2] seconds, and ends argv[3] seconds later. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char *volatile kept;

static long status(const char *key)
{
	char line[256];
	FILE *file = fopen("/proc/self/status", "r");
	long value = 0;

	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, key, strlen(key)))
			value = atol(line + strlen(key));
	fclose(file);
	return value;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Prints its peak, and its mean over time, in resident KB, and then how long it ran. */
int main(int count, char **words)
{
	size_t size = (size_t)atoi(words[1]) << 20;
	double began = now(), grown, ended;
	long small = status("VmRSS:"), large;

	usleep(atof(words[2]) * 1e6);
	memset(kept = malloc(size), 1, size);
	grown = now();
	large = status("VmRSS:");
	usleep(atof(words[3]) * 1e6);
	free(kept);
	ended = now();
	printf("%ld %f %f\n", status("VmHWM:"),
	       (small * (grown - began) + large * (ended - grown)) / (ended - began), ended - began);
	return 0;
}
