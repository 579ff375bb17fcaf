/* Two functions that each take a known CPU time. With SLOWER, one takes twice as long and moves. */
#include "spin.h"

KEEP void steady(void)
{
	BURN(0.15);
}

#ifdef SLOWER
KEEP void changing(void) __asm__("changing.constprop.0");

void changing(void)
{
	BURN(0.3);
}
#else
KEEP void changing(void)
{
	BURN(0.15);
}
#endif

int main(void)
{
	steady();
	changing();
	return 0;
}
