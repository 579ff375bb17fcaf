/* Work for the planted problems of threads: integer steps, of which each needs the one before. */
#pragma once

/* About a nanosecond or two for each step. */
static __attribute__((noinline)) unsigned long scramble(unsigned long state, long steps)
{
	for (long step = 0; step < steps; step++)
		state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9UL + 1;
	return state;
}
