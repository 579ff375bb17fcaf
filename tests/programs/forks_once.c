/* Calls tick() in a child, which lasts long enough to get its probes, and prints the child's pid. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) void tick(void)
{
	usleep(10000);
}

int main(void)
{
	pid_t child;

	tick();
	if (!(child = fork())) {
		for (int count = 0; count < 100; count++)
			tick();
		return 0;
	}
	printf("%d\n", child);
	return wait(NULL) != child;
}
