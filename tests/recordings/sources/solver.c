/* The main thread works, sleeps and waits for a worker. With an argument it is slower, and crashes. */
#include "burn.h"
#include <TAU.h>
#include <pthread.h>
#include <unistd.h>

static int *volatile nowhere = (int *)0x1230;

KEEP void factor(double seconds)
{
	BURN(seconds);
}

KEEP void *substitute(void *unused)
{
	BURN(0.2);
	return NULL;
}

KEEP void store(int *place)
{
	*place = 1;
}

int main(int argc, char **argv)
{
	pthread_t worker;

	for (int step = 0; step < 5; step++) {
		TAU_START("solve");
		factor(argc > 1 ? 0.1 : 0.06);
		TAU_STOP("solve");
		usleep(20000);
	}
	pthread_create(&worker, NULL, substitute, NULL);
	pthread_join(worker, NULL);
	TAU_START("finish");
	if (argc > 1)
		store(nowhere);
	TAU_STOP("finish");
}
