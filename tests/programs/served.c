/* Takes commands on standard input, and after each says who it is. */
#define _GNU_SOURCE
#define _SDT_HAS_SEMAPHORES 1
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <time.h>
#include <unistd.h>

#define TICKS 100

unsigned short served_tick_semaphore __attribute__((section(".probes")));
volatile long total = 1;
static char buffer[1 << 20];

__attribute__((noipa)) void tick(long number)
{
	total += 0x1122334455667788 ^ number;
	if (served_tick_semaphore)
		STAP_PROBE1(served, tick, number);
}

/* For a tenth of a CPU second. */
__attribute__((noipa)) void in_kernel(void)
{
	int zero = open("/dev/zero", O_RDONLY);

	for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;)
		total += read(zero, buffer, sizeof(buffer));
	close(zero);
}

int main(void)
{
	char line[4096];

	setvbuf(stdin, NULL, _IONBF, 0);
	for (;;) {
		printf("ready %d %d %d\n", geteuid(), getegid(), prctl(PR_GET_DUMPABLE));
		fflush(stdout);
		if (scanf("%4095s", line) != 1)
			return 0;
		if (!strcmp(line, "work")) {
			for (long number = 1; number <= TICKS; number++)
				tick(number);
			in_kernel();
		} else if (!strcmp(line, "hide")) {
			prctl(PR_SET_DUMPABLE, 0);
		} else if (execl(line, line, NULL)) {
			return 1;
		}
	}
}
