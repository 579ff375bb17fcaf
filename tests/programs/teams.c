/* Five regions of three threads, with a nap after each. */
#include <unistd.h>

__attribute__((noipa)) void spin(void)
{
	for (volatile int turn = 0; turn < 2000000; turn++)
		;
}

int main(void)
{
	for (int region = 0; region < 5; region++) {
#pragma omp parallel num_threads(3)
		spin();
		usleep(5000);
	}
}
