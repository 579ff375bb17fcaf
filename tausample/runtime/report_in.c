/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Uprobes are per process and do not follow fork. So after each exec and fork the process tells
 * the collector that it exists, and waits until its probes do.
 *
 * This runs before the C library is initialised, and in glibc and musl programs alike, so it makes
 * its own system calls. That also leaves errno alone.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>

#include "x86_64.h"

#define VARIABLE "TAUSAMPLE_COLLECTOR="
#define WAIT_SECONDS 10

extern char **environ __attribute__((weak));
/* glibc has the first, musl the second. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *)
	__attribute__((weak));
extern int pthread_atfork(void (*)(void), void (*)(void), void (*)(void)) __attribute__((weak));

static struct sockaddr_un collector = {.sun_family = AF_UNIX};
static long collector_size;

static void report_in(void)
{
	long fd = system_call(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, 0, 0);
	struct timeval connect_limit = {WAIT_SECONDS, 0};
	struct timespec time_left = {WAIT_SECONDS, 0};
	struct pollfd answer = {(int)fd, POLLIN, 0};
	long result;

	if (fd < 0)
		return;
	system_call(SYS_setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, (long)&connect_limit,
		    sizeof(connect_limit));
	result = system_call(SYS_connect, fd, (long)&collector, collector_size, 0, 0);
	/* The answer is that the collector hangs up, which it also does by dying. */
	if (!result) {
		do /* the kernel counts time_left down */
			result = system_call(SYS_ppoll, (long)&answer, 1, (long)&time_left, 0, 0);
		while (result == -EINTR);
	}
	system_call(SYS_close, fd, 0, 0, 0, 0);
}

static const char *after_prefix(const char *text, const char *prefix)
{
	while (*prefix)
		if (*text++ != *prefix++)
			return NULL;
	return text;
}

/* glibc passes the environment and has not set `environ` yet; musl does the reverse. */
__attribute__((constructor)) static void start(int argc, char **argv, char **variables)
{
	const char *name = NULL;
	size_t length = 0;

	(void)argc, (void)argv;
	if (&environ && environ)
		variables = environ;
	else if (!__register_atfork)
		return;
	while (variables && *variables && !name)
		name = after_prefix(*variables++, VARIABLE);
	if (!name)
		return;
	/* sun_path[0] stays zero: an abstract name, with no file to clean up. */
	for (; name[length] && length + 1 < sizeof(collector.sun_path); length++)
		collector.sun_path[length + 1] = name[length];
	collector_size = (long)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
	if (__register_atfork)
		__register_atfork(NULL, NULL, report_in, NULL);
	else if (pthread_atfork)
		pthread_atfork(NULL, NULL, report_in);
	report_in();
}
