/* Built twice with another NAME and FRAME: the same size, but other names and unwind rules. */
#include "spin.h"

KEEP void NAME(void)
{
	volatile char frame[FRAME];

	frame[0] = 0;
	BURN(0.03);
}

void plugin_run(void)
{
	NAME();
	NO_TAIL_CALL;
}
