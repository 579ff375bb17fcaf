/* The opener waits 0.1 s for its worker at a barrier, and as long again at the region's end. */
#include <omp.h>
#include <unistd.h>

static volatile int stage;

static void arrive(int next)
{
	if (omp_get_thread_num() == 0) {
		stage = next;
		return;
	}
	while (stage != next)
		usleep(1000);
	usleep(100000);
}

int main(void)
{
#pragma omp parallel num_threads(2)
	{
		arrive(1);
#pragma omp barrier
		arrive(2);
	}
	return 0;
}
