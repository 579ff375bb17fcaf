/* SPDX-License-Identifier: BSD-3-Clause */
/* TAU's own header renames these calls in the code that includes it. They have no empty default. */
#include <pthread.h>
#include <unistd.h>

/* Before glibc 2.34 they are in libpthread, which a program that calls them has. */
#pragma weak pthread_barrier_wait
#pragma weak pthread_create
#pragma weak pthread_exit
#pragma weak pthread_join

pid_t tau_fork(void)
{
	return fork();
}

int tau_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *argument)
{
	return pthread_create(thread, attributes, body, argument);
}

int tau_pthread_join(pthread_t thread, void **result)
{
	return pthread_join(thread, result);
}

void tau_pthread_exit(void *result)
{
	pthread_exit(result);
}

int tau_pthread_barrier_wait(pthread_barrier_t *barrier)
{
	return pthread_barrier_wait(barrier);
}
