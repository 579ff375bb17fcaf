/* SPDX-License-Identifier: BSD-3-Clause */
/* Talks to the collector. Its sockets are abstract, because mpirun closes inherited descriptors. */
#include "features.h"

#include "../guest/guest.h"
#include "loaded.h"
#include "remote.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>

/* The number changes with arena.h, so that another release's runtime finds no collector. */
#define ARENA_SOCKET "-timers-4"
/* How long a process waits for a collector that does not run, and for one that is only behind. */
#define WAIT_SECONDS 10
#define LONGEST_WAIT_SECONDS 120 /* session/arena_requests.py has it too */

#pragma GCC visibility push(default)
/* glibc has the first, musl the second. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *)
	__attribute__((weak));
extern int pthread_atfork(void (*)(void), void (*)(void), void (*)(void)) __attribute__((weak));
extern void *current_pthread(void) __asm__("pthread_self") __attribute__((weak));
extern int clock_of_thread(void *thread, clockid_t *clock) __asm__("pthread_getcpuclockid") __attribute__((weak));
#pragma GCC visibility pop

struct process process;
struct requests asked;
static char collector[64];
static bool has_looked;
static u32 last_arena_epoch;
/* The arena and BPF's slots. A forked child finds its parent's here, and unmaps them when it gets its own. */
static struct mapping {
	void *start;
	size_t size;
} mappings[2];

/* The last field of the variable has a letter for each request, and then the number of filters. */
static void read_requests(const char *address)
{
	u32 filters = 0;

	for (const char *next = start_of_field(address, REQUESTS); *next; next++) {
		if (*next >= 'a' && *next <= 'z')
			asked.letters |= 1u << (*next - 'a');
		if (*next >= '0' && *next <= '9')
			filters = 10 * filters + (u32)(*next - '0');
	}
	asked.filters = filters;
}

static void find_collector(char **variables)
{
	const char *name = NULL;

	if (!variables || LOAD(has_looked))
		return;
	while (*variables && !name)
		name = after_prefix(*variables++, COLLECTOR_VARIABLE);
	if (name && *name != NO_COLLECTOR && !is_later_copy()) {
		read_requests(name);
		for (size_t at = 0; name[at] && name[at] != ',' && at + 1 < sizeof(collector); at++)
			collector[at] = name[at];
	}
	STORE(has_looked, true);
}

bool has_collector(void)
{
	if (UNLIKELY(!LOAD(has_looked)) && &environ)
		find_collector(environ);
	return collector[0];
}

static struct ucred peer_of(long fd)
{
	struct ucred peer = {0, (uid_t)-1, 0};
	socklen_t size = sizeof(peer);

	system_call(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, (long)&peer, (long)&size);
	return peer;
}

/*
 * Returns whether the peer is root or this user. Anyone can take an abstract name once the
 * collector is gone.
 */
static bool is_trusted(long fd)
{
	uid_t peer = peer_of(fd).uid;

	return !peer || peer == system_call(SYS_geteuid, 0, 0, 0, 0, 0);
}

/* Returns the collector's CPU time in nanoseconds, or 0 if it is out of this process's view. */
static __attribute__((noinline)) u64 cpu_time_of_collector(long fd)
{
	struct timespec used = {0, 0};
	u32 pid = (u32)peer_of(fd).pid;

	if (pid && is_trusted(fd)) /* the clock that clock_getcpuclockid(3) gives */
		system_call(SYS_clock_gettime, (clockid_t)(~pid << 3 | 2), (long)&used, 0, 0, 0);
	return (u64)used.tv_sec * 1000000000 + (u64)used.tv_nsec;
}

/*
 * Returns whether the collector has answered or hung up in time. If `is_patient`, that time starts
 * anew whenever the collector is seen to have run.
 */
static bool await_answer(long fd, bool is_patient)
{
	struct pollfd answer = {(int)fd, POLLIN, 0};
	u64 used = is_patient ? cpu_time_of_collector(fd) : 0;
	long result = 0;

	for (int waited = 0, idle = 0; !result && idle < WAIT_SECONDS && waited < LONGEST_WAIT_SECONDS; waited++) {
		struct timespec time_left = {1, 0};
		u64 used_before = used;

		do /* the kernel counts time_left down */
			result = system_call(SYS_ppoll, (long)&answer, 1, (long)&time_left, 0, 0);
		while (result == -EINTR);
		if (is_patient && !result)
			used = cpu_time_of_collector(fd);
		idle = used > used_before ? 0 : idle + 1;
	}
	return result;
}

/* Never waits, and raises no SIGPIPE. Returns whether all was sent. */
static bool send_at_once(long fd, const void *data, size_t size)
{
	struct iovec part = {(void *)data, size};
	static struct msghdr message; /* one thread calls at a time, and this spares its stack */

	message.msg_iov = &part;
	message.msg_iovlen = 1;
	return system_call(SYS_sendmsg, fd, (long)&message, MSG_DONTWAIT | MSG_NOSIGNAL, 0, 0) == (long)size;
}

/* Says which thread waits, and since when. session/arena_requests.py reads this. */
static __attribute__((noinline)) void send_request(long fd)
{
	struct {
		struct timespec began;
		u32 pid, tid;
	} request = {.pid = (u32)system_call(SYS_getpid, 0, 0, 0, 0, 0), .tid = current_tid()};

	system_call(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&request.began, 0, 0, 0);
	send_at_once(fd, &request, sizeof(request));
}

/*
 * Tells a late collector that the process goes on without it: the time, and then the environment.
 * That has its rank, and the process may be gone before the collector can look in /proc.
 */
static __attribute__((noinline)) void send_giving_up(long fd)
{
	char **variables = &environ ? environ : NULL;
	struct timespec now = {0, 0};
	bool has_room;

	system_call(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&now, 0, 0, 0);
	has_room = send_at_once(fd, &now, sizeof(now)) && is_trusted(fd);
	while (has_room && variables && *variables) {
		const char *start = *variables, *end = start;

		/* Most lie side by side, and a socket holds only a few hundred separate messages. */
		for (; *variables == end; variables++)
			while (*end++)
				;
		has_room = send_at_once(fd, start, (size_t)(end - start));
	}
}

/*
 * Returns a socket on which the collector has answered or hung up, which it also does by dying, or
 * has done neither in time.
 */
static long call_collector(const char *suffix)
{
	bool is_for_arena = *suffix;
	long fd = system_call(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, 0, 0), result;
	struct timeval connect_limit = {WAIT_SECONDS, 0};
	static struct sockaddr_un address; /* one thread calls at a time, and this spares its stack */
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
	if (result)
		return fd;
	if (is_for_arena)
		send_request(fd);
	if (!await_answer(fd, is_for_arena) && is_for_arena)
		send_giving_up(fd);
	return fd;
}

/*
 * The start-up handshake. Uprobes are attached to one process and do not follow fork, so a new
 * process connects to the collector, and waits until its own are attached.
 */
static void do_handshake(void)
{
	long fd = is_requested(WAIT_FOR_PROBES) && may_make_system_calls() ? call_collector("") : -1;

	if (fd >= 0)
		system_call(SYS_close, fd, 0, 0, 0, 0);
}

/* The collector sends the sizes of the arena and of BPF's slots, and their descriptors. */
static __attribute__((noinline)) bool receive_memory(long fd)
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
			unmap_memory(mapping->start, mapping->size);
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
	attach_sections();
	process.pid = (u32)system_call(SYS_getpid, 0, 0, 0, 0, 0);
	STORE(process.arena->counts.pid, process.pid);
	STORE(process.arena_epoch, ++last_arena_epoch);
	return true;
}

u32 tid_in_c_library(void)
{
	static typeof(&clock_of_thread) get_clock;
	clockid_t clock;

	if (!LOAD(get_clock))
		STORE(get_clock, in_glibc("pthread_getcpuclockid") ?: clock_of_thread);
	/* The kernel's CPU clocks are named by the complement of the id, above three bits. */
	return current_pthread && get_clock && !get_clock(current_pthread(), &clock) ? (u32)~(clock >> 3) : 0;
}

u32 current_tid(void)
{
	return LOAD(is_sandboxed) ? tid_in_c_library() : (u32)system_call(SYS_gettid, 0, 0, 0, 0, 0);
}

bool is_child_of_vfork(void)
{
	/* Until the process has connected, a child of _Fork has its parent's pid here too, but its own id. */
	if (!process.pid || tid_in_c_library() == current_tid())
		return false;
	return process.pid != system_call(SYS_getpid, 0, 0, 0, 0, 0);
}

/* This runs at the first measured call, so other processes pay nothing. Other threads wait for the first. */
bool connect_process(void)
{
	if (LOAD(process.state) == UNCONNECTED) {
		/* This covers a child that no fork handler runs in. */
		system_call(SYS_madvise, (long)&process, sizeof(process), MADV_WIPEONFORK, 0, 0);
		if (CLAIM(process.state, UNCONNECTED, CONNECTING)) {
			STORE(process.state, fetch_arena() ? CONNECTED : FAILED);
			system_call(SYS_futex, (long)&process.state, FUTEX_WAKE_PRIVATE, 1 << 30, 0, 0);
		}
	}
	while (LOAD(process.state) == CONNECTING) {
		struct timespec limit = {LONGEST_WAIT_SECONDS + 2 * WAIT_SECONDS, 0};

		/* A signal handler may have jumped out of the attempt. */
		if (system_call(SYS_futex, (long)&process.state, FUTEX_WAIT_PRIVATE, CONNECTING,
				(long)&limit, 0) == -ETIMEDOUT)
			CLAIM(process.state, CONNECTING, FAILED);
	}
	return LOAD(process.state) == CONNECTED;
}

static void after_fork(void)
{
	process.arena_epoch = process.is_toggling = 0;
	process.state = UNCONNECTED;
	process.pid = tid_in_c_library();
	check_object_lock();
	do_handshake();
}

bool start_connection(char **variables)
{
	find_collector(variables);
	if (!collector[0])
		return false;
	process.pid = tid_in_c_library();
	if (__register_atfork)
		__register_atfork(NULL, NULL, after_fork, NULL);
	else if (pthread_atfork)
		pthread_atfork(NULL, NULL, after_fork);
	do_handshake();
	return true;
}

#ifdef LINKED_IN
/* Linked into the program, the runtime starts after the C library. */
__attribute__((constructor)) static void start(void)
{
	if (&environ)
		start_connection(environ);
}
#endif
