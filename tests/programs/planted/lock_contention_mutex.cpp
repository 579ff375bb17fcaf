// Two threads do their work while they hold a std::mutex, which only has to guard the sum.
// The argument is the number of steps for each item, and so the length of the waits.
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "scramble.h"

static std::mutex guard;
static unsigned long total;

static __attribute__((noinline)) void deposit(long item, long steps)
{
	unsigned long value = scramble(item, steps / 15);

#ifdef CURED
	value = scramble(value, steps);
#endif
	std::lock_guard<std::mutex> held(guard); // the cause
#ifndef CURED
	value = scramble(value, steps);
#endif
	total += value;
}

static void work(long steps)
{
	for (long item = 0; item < 300000000 / steps; item++)
		deposit(item, steps);
}

int main(int, char **arguments)
{
	std::thread first(work, std::atol(arguments[1])), second(work, std::atol(arguments[1]));

	first.join();
	second.join();
	std::printf("%lu\n", total);
}
