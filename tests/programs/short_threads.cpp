// Threads of about a millisecond. It prints "NAME SECONDS": the CPU time of each kind, by their own clocks.
// Usage: short_threads posix|cpp ROUNDS [wait]. With `wait`, it prints "ready" and starts once a line arrives.
#include "spin.h"

#include <atomic>
#include <pthread.h>
#include <string>
#include <thread>
#include <threads.h>

enum Kind { LIGHT, HEAVY, C11, FUNCTION, MEMBER, LAMBDA, KINDS };
static const char *const names[KINDS] = {"light", "heavy", "in_c11", "by_pointer", "sweep", "lambda"};
static std::atomic<long> nanoseconds[KINDS];

extern "C" KEEP void work(Kind kind, double seconds)
{
	while (cpu_seconds() < seconds)
		for (long turn = 0; turn < 50000; turn++)
			__asm__ volatile("" : "+r"(turn));
	nanoseconds[kind] += cpu_seconds() * 1e9;
}

extern "C" KEEP void *light(void *argument)
{
	work(LIGHT, 0.0005);
	return argument;
}

extern "C" KEEP void *heavy(void *argument)
{
	work(HEAVY, 0.0015);
	return argument;
}

extern "C" KEEP int in_c11(void *argument)
{
	work(C11, 0.0007);
	return -7;
}

KEEP void by_pointer(int round, const std::string &label)
{
	work(FUNCTION, label == "label" ? 0.001 : 0);
}

struct Mesh {
	KEEP void sweep(double seconds) { work(MEMBER, seconds); }
};

static bool run_posix_threads(void)
{
	pthread_t first, second;
	thrd_t third;
	void *results[2];
	int status;

	pthread_create(&first, nullptr, light, &first);
	pthread_create(&second, nullptr, heavy, &second);
	thrd_create(&third, in_c11, nullptr);
	pthread_join(first, &results[0]);
	pthread_join(second, &results[1]);
	thrd_join(third, &status);
	return results[0] == &first && results[1] == &second && status == -7;
}

int main(int argc, char **argv)
{
	Mesh mesh;

	if (argc > 3) {
		puts("ready");
		fflush(stdout);
		getchar();
	}
	for (int round = 0; round < atoi(argv[2]); round++) {
		if (!strcmp(argv[1], "cpp")) {
			std::thread(by_pointer, round, std::string("label")).join();
			std::thread(&Mesh::sweep, &mesh, 0.001).join();
			std::thread([] { work(LAMBDA, 0.001); }).join();
		} else if (!run_posix_threads()) {
			return 1;
		}
	}
	for (int kind = 0; kind < KINDS; kind++)
		if (nanoseconds[kind])
			printf("%s %f\n", names[kind], nanoseconds[kind] * 1e-9);
}
