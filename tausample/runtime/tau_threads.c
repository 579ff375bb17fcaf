/* SPDX-License-Identifier: BSD-3-Clause */
/* TAU's own header renames these calls in the code that includes it. They have no empty default. */
#include "runtime.h"

#pragma GCC visibility push(default)
#include <pthread.h>
#include <unistd.h>
#pragma weak fork
#pragma weak pthread_barrier_wait
#pragma weak pthread_create
#pragma weak pthread_exit
#pragma weak pthread_join
#pragma GCC visibility pop

#define RENAMED EXPORT

RENAMED(pid_t, tau_fork, void)
{
	return fork();
}

RENAMED(int, tau_pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
	void *(*body)(void *), void *argument)
{
	return pthread_create(thread, attributes, body, argument);
}

RENAMED(int, tau_pthread_join, pthread_t thread, void **result)
{
	return pthread_join(thread, result);
}

RENAMED(void, tau_pthread_exit, void *result)
{
	pthread_exit(result);
}

RENAMED(int, tau_pthread_barrier_wait, pthread_barrier_t *barrier)
{
	return pthread_barrier_wait(barrier);
}
