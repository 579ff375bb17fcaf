/* Built twice, with NAME and SIZE. Both have their code at the same offsets, in unlike frames. */
#include <stdlib.h>

static void *volatile sink;

__attribute__((noinline)) static void NAME(void)
{
	volatile char frame[SIZE];

	frame[0] = 0;
	sink = malloc(SIZE + frame[0]);
}

void allocate(void)
{
	NAME();
	sink = NULL;
}
