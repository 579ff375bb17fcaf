/* The least that can time a call: the compiler's two hooks, each with one reading of the clock. */
#include <x86intrin.h>

static volatile unsigned long long ticks;

void __cyg_profile_func_enter(void *function, void *return_address)
{
	ticks = __rdtsc();
}

void __cyg_profile_func_exit(void *function, void *return_address)
{
	ticks = __rdtsc();
}
