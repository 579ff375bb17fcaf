/* Locks its memory before or after its first region. Prints the result, and its resident kilobytes. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static char own[1 << 20];

static long status_field(const char *format)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	long value = -1;

	while (fgets(line, sizeof(line), status))
		sscanf(line, format, &value);
	fclose(status);
	return value;
}

int main(int argc, char **argv)
{
	int is_early = !strcmp(argv[1], "early"), result = 0, threads = 0;
	unsigned char is_resident = 0;

	if (is_early)
		result = mlockall(MCL_CURRENT | MCL_FUTURE);
#pragma omp parallel num_threads(1) reduction(+ : threads)
	threads++;
	if (!is_early)
		result = mlockall(MCL_CURRENT | MCL_FUTURE);
	char *later = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	printf("%d", result);
	mincore((void *)((long)(own + sizeof(own) / 2) & -4096), 4096, &is_resident);
	printf(" %d", is_resident & 1);
	mincore(later, 4096, &is_resident);
	printf(" %d %ld\n", is_resident & 1, status_field("VmRSS: %ld"));
}
