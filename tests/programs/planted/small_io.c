/* Saves each step's result with a system call of its own. Cured, it gathers them in a buffer. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "work.h"

enum { RECORDS = 1000000, WORK = 100 };
#ifdef CURED
enum { BATCH = 8192 };
#else
enum { BATCH = 1 };
#endif

static long calls;

static __attribute__((noipa)) void save(int file, unsigned long value)
{
	static unsigned long batch[BATCH];
	static int filled;

	batch[filled++] = value;
	if (filled < BATCH)
		return;
	if (write(file, batch, sizeof(batch)) < 0) /* the cause */
		exit(1);
	filled = 0;
	calls++;
}

int main(void)
{
	int file = open("results", O_WRONLY | O_CREAT | O_TRUNC, 0644);
	unsigned long value = 0;

	unlink("results");
	for (long record = 0; record < RECORDS; record++) {
		value = stir(value, WORK);
		save(file, value);
	}
	printf("%ld calls\n", calls);
}
