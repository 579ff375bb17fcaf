/* Two callers take quick turns at a function whose frame is larger than a stack copy. */
#include "spin.h"

static volatile double sum;

static KEEP void leaf_a(void)
{
	for (int i = 0; i < 20000; i++)
		sum = sum * 0.5 + 1;
}

static KEEP void leaf_b(void)
{
	for (int i = 0; i < 20000; i++)
		sum = sum * 0.5 + 2;
}

static KEEP void solver(void (*leaf)(void))
{
	volatile char frame[200000];

	for (unsigned i = 0; i < sizeof frame; i += 4096)
		frame[i] = 1;
	leaf();
	frame[1] = frame[0];
}

static KEEP void top_a(void)
{
	solver(leaf_a);
	sum = 1;
}

static KEEP void top_b(void)
{
	solver(leaf_b);
	sum = 2;
}

int main(void)
{
	while (clock() < CLOCKS_PER_SEC) {
		top_a();
		top_b();
	}
	return 0;
}
