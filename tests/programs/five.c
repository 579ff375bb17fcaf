/* Four busy threads; a fifth when a line comes; the end at the next line. */
#include "spin.h"
#include <pthread.h>

#define WORKER(name)                  \
	KEEP void *name(void *unused) \
	{                             \
		for (;;)              \
			spin(0.01);   \
	}
WORKER(first) WORKER(second) WORKER(third) WORKER(fourth)

KEEP void *fifth(void *unused)
{
	spin(0.2);
	return NULL;
}

int main(void)
{
	void *(*workers[])(void *) = {first, second, third, fourth};
	pthread_t thread;

	for (int i = 0; i < 4; i++)
		pthread_create(&thread, NULL, workers[i], NULL);
	puts("ready");
	fflush(stdout);
	getchar();
	pthread_create(&thread, NULL, fifth, NULL);
	pthread_join(thread, NULL);
	puts("done");
	fflush(stdout);
	getchar();
}
