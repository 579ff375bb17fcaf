/* A fixed amount of integer work, which no rule on the quality of code has anything to say about. */
#pragma once

/* Takes about a nanosecond a turn. */
static inline __attribute__((always_inline)) unsigned long stir(unsigned long value, long turns)
{
	for (long turn = 0; turn < turns; turn++)
		value = value * 6364136223846793005UL + (value >> 60) + 1;
	return value;
}
