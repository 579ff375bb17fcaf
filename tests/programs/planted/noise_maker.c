/* Keeps a CPU busy until its standard input ends. */
#include <poll.h>
#include <stdio.h>

#include "work.h"

int main(void)
{
	struct pollfd input = {.fd = 0, .events = POLLIN};
	volatile unsigned long value = 0;

	puts("ready");
	fflush(stdout);
	while (!poll(&input, 1, 0))
		value = stir(value, 1000000);
}
