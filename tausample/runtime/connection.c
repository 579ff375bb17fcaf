/* SPDX-License-Identifier: BSD-3-Clause */
/* Talks to the collector. Its sockets are abstract, because mpirun closes inherited descriptors. */
#include "runtime.h"
#include "remote.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

/* The number changes with arena.h, so that another release's runtime finds no collector. */
#define ARENA_SOCKET "-timers-2"
#define WAIT_SECONDS 10

#pragma GCC visibility push(default)
extern char **environ __attribute__((weak));
/* glibc has the first, musl the second. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *)
	__attribute__((weak));
extern int pthread_atfork(void (*)(void), void (*)(void), void (*)(void)) __attribute__((weak));
#pragma GCC visibility pop

struct process process;
static char collector[64];
static bool has_looked;
static u32 last_generation;
/* A forked child finds its parent's here. */
static struct mapping {
	void *start;
	size_t size;
} mappings[2];

void *map_memory(size_t size, int flags, long fd)
{
	long start = system_call(SYS_mmap, 0, (long)size, PROT_READ | PROT_WRITE, flags, fd);

	if (start < 0)
		return NULL;
	system_call(SYS_madvise, start, (long)size, MADV_DONTDUMP, 0, 0);
	return (void *)start;
}

void map_once(char **place, size_t size)
{
	char *fresh = LOAD(*place) ? NULL : map_memory(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);

	if (fresh && !CLAIM(*place, NULL, fresh))
		system_call(SYS_munmap, (long)fresh, (long)size, 0, 0, 0);
}

const char *after_prefix(const char *text, const char *prefix)
{
	while (*prefix)
		if (*text++ != *prefix++)
			return NULL;
	return text;
}

static void find_collector(char **variables)
{
	const char *name = NULL;

	if (!variables || LOAD(has_looked))
		return;
	while (*variables && !name)
		name = after_prefix(*variables++, COLLECTOR_VARIABLE);
	if (name && *name == NO_COLLECTOR)
		name = NULL;
	for (size_t at = 0; name && name[at] && name[at] != ',' && at + 1 < sizeof(collector); at++)
		collector[at] = name[at];
	STORE(has_looked, true);
}

bool has_collector(void)
{
	if (UNLIKELY(!LOAD(has_looked)) && &environ)
		find_collector(environ);
	return collector[0];
}

/* Anyone can take an abstract name once the collector is gone. */
static bool is_trusted(long fd)
{
	struct ucred peer = {0, (uid_t)-1, 0};
	socklen_t size = sizeof(peer);

	system_call(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, (long)&peer, (long)&size);
	return !peer.uid || peer.uid == system_call(SYS_geteuid, 0, 0, 0, 0, 0);
}

/* Returns a socket on which the collector has answered or hung up, which it also does by dying. */
static long call_collector(const char *suffix)
{
	long fd = system_call(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, 0, 0), result;
	struct timeval connect_limit = {WAIT_SECONDS, 0};
	struct timespec time_left = {WAIT_SECONDS, 0};
	struct pollfd answer = {(int)fd, POLLIN, 0};
	struct sockaddr_un address;
	char *end = address.sun_path;

	if (fd < 0)
		return fd;
	address.sun_family = AF_UNIX;
	*end++ = 0;
	for (const char *next = collector; *next;)
		*end++ = *next++;
	while (*suffix)
		*end++ = *suffix++;
	system_call(SYS_setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, (long)&connect_limit,
		    sizeof(connect_limit));
	do
		result = system_call(SYS_connect, fd, (long)&address, end - (char *)&address, 0, 0);
	while (result == -EINTR);
	if (!result) {
		do /* the kernel counts time_left down */
			result = system_call(SYS_ppoll, (long)&answer, 1, (long)&time_left, 0, 0);
		while (result == -EINTR);
	}
	return fd;
}

/* Uprobes are per process and do not follow fork, so a new process waits until it has its own. */
static void report_in(void)
{
	long fd = call_collector("");

	if (fd >= 0)
		system_call(SYS_close, fd, 0, 0, 0, 0);
}

/* The collector sends the sizes of the arena and of BPF's slots, and their descriptors. */
static bool receive_memory(long fd)
{
	u64 sizes[2] = {0, 0};
	struct iovec data = {sizes, sizeof(sizes)};
	struct {
		size_t length;
		int level, type, fds[2];
	} control = {0, 0, 0, {-1, -1}};
	struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control,
				 .msg_controllen = sizeof(control)};

	if (!is_trusted(fd) || system_call(SYS_recvmsg, fd, (long)&message,
					   MSG_DONTWAIT | MSG_CMSG_CLOEXEC, 0, 0) != sizeof(sizes))
		return false;
	for (int index = 0; index < 2; index++) {
		struct mapping *mapping = &mappings[index];

		if (mapping->start)
			system_call(SYS_munmap, (long)mapping->start, (long)mapping->size, 0, 0, 0);
		*mapping = (struct mapping){NULL, sizes[index]};
		if (control.fds[index] < 0)
			continue;
		mapping->start = map_memory(sizes[index], MAP_SHARED, control.fds[index]);
		system_call(SYS_close, control.fds[index], 0, 0, 0, 0);
	}
	return mappings[0].start && (mappings[1].start || !sizes[1]);
}

static bool fetch_arena(void)
{
	long fd = call_collector(ARENA_SOCKET);
	bool has_arena = fd >= 0 && receive_memory(fd);

	if (fd >= 0)
		system_call(SYS_close, fd, 0, 0, 0, 0);
	if (!has_arena)
		return false;
	process.arena = mappings[0].start;
	process.slots = mappings[1].start;
	process.settings = process.arena->settings;
	close_table_room();
	STORE(process.arena->counts.pid, (u32)system_call(SYS_getpid, 0, 0, 0, 0, 0));
	STORE(process.generation, ++last_generation);
	return true;
}

/* This also covers a child that no fork handler runs in. */
static void wipe_at_fork(void)
{
	system_call(SYS_madvise, (long)&process, sizeof(process), MADV_WIPEONFORK, 0, 0);
}

/* Only a process that uses the runtime pays for this. Its other threads wait for the first. */
bool connect_process(void)
{
	if (LOAD(process.state) == UNCONNECTED) {
		wipe_at_fork();
		if (CLAIM(process.state, UNCONNECTED, CONNECTING)) {
			STORE(process.state, fetch_arena() ? CONNECTED : FAILED);
			system_call(SYS_futex, (long)&process.state, FUTEX_WAKE_PRIVATE, 1 << 30, 0, 0);
		}
	}
	while (LOAD(process.state) == CONNECTING) {
		struct timespec limit = {3 * WAIT_SECONDS, 0};

		/* A signal handler may have jumped out of the attempt. */
		if (system_call(SYS_futex, (long)&process.state, FUTEX_WAIT_PRIVATE, CONNECTING,
				(long)&limit, 0) == -ETIMEDOUT)
			CLAIM(process.state, CONNECTING, FAILED);
	}
	return LOAD(process.state) == CONNECTED;
}

static void after_fork(void)
{
	process.generation = process.is_toggling = 0;
	process.state = UNCONNECTED;
	process.pid = (u32)system_call(SYS_getpid, 0, 0, 0, 0, 0);
	report_in();
}

/* glibc passes the environment and has not set `environ` yet; musl does the reverse. */
__attribute__((constructor)) static void start(int argc, char **argv, char **variables)
{
	if (&environ && environ)
		variables = environ;
	else if (!__register_atfork)
		return;
#ifndef LINKED_IN
	else /* so this is no dlopen, and none of the program has run */
		follow_launcher(argc, argv, variables);
#endif
	find_collector(variables);
	count_start_up_objects();
#ifndef LINKED_IN
	hide_unbacked_wrappers();
#endif
	if (!collector[0])
		return;
	wipe_at_fork();
	process.pid = (u32)system_call(SYS_getpid, 0, 0, 0, 0, 0);
	if (__register_atfork)
		__register_atfork(NULL, NULL, after_fork, NULL);
	else if (pthread_atfork)
		pthread_atfork(NULL, NULL, after_fork);
	serve_old_kokkos(variables);
	report_in();
}
