/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Gives a thread events and rings of its own, which go with it from CPU to CPU. No new thread inherits
 * those, so the reader opens them as soon as it sees the fork, however busy the collector is.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"

#define IOCTL_SET_OUTPUT 0x2405
#define CLOSE_ON_EXEC 8
#define ANY_CPU (-1)

void ts_set_following(struct ts_reader *reader, const struct ts_following *following)
{
	pthread_mutex_lock(&reader->ring_lock);
	reader->following = *following;
	pthread_mutex_unlock(&reader->ring_lock);
}

/* Opens one role's event, and returns an errno. The first event of each kind of ring owns that ring. */
static int open_role(struct ts_reader *reader, u32 role, struct ts_followed *result, int *owners)
{
	u32 kind = reader->roles[role].ring_kind;
	int fd = (int)syscall(SYS_perf_event_open, reader->roles[role].attributes, result->tid, ANY_CPU, -1,
			      CLOSE_ON_EXEC);

	if (fd < 0)
		return errno;
	result->fds[role] = fd;
	if (fd > reader->following.highest_fd)
		return EMFILE;
	int error = kind == TS_SAMPLE_RING ? ts_name_event(reader, fd, role) : 0;

	if (error)
		return error;
	if (owners[kind] >= 0)
		return ioctl(fd, IOCTL_SET_OUTPUT, owners[kind]) ? errno : 0;
	error = add_ring(reader, fd, kind, reader->following.ring_sizes[kind], true);
	if (!error)
		owners[kind] = fd;
	result->lacks_memory = error == EPERM || error == ENOMEM;
	return error;
}

static void undo(struct ts_reader *reader, struct ts_followed *result, const int *owners)
{
	for (u32 kind = 0; kind < TS_RING_KINDS; kind++)
		remove_newest_rings(reader, owners[kind] >= 0);
	for (u32 role = 0; role < TS_MOST_ROLES; role++) {
		if (result->fds[role] < 0)
			continue;
		forget_role(reader, result->fds[role]);
		close(result->fds[role]);
		result->fds[role] = -1;
	}
}

void follow_new_thread(struct ts_reader *reader, u32 pid, u32 tid, u64 born)
{
	/* An entry from before the thread's birth is that of an earlier thread with its id. */
	if ((u64)ts_map_get(&reader->followed_at, tid) > born)
		return;
	struct ts_followed result = {.time = monotonic_time(), .pid = pid, .tid = tid};
	int owners[TS_RING_KINDS] = {-1, -1, -1};

	memset(result.fds, -1, sizeof(result.fds));
	for (u32 role = 0; role < TS_MOST_ROLES && !result.error; role++)
		if (reader->following.roles >> role & 1)
			result.error = open_role(reader, role, &result, owners);
	if (result.error)
		undo(reader, &result, owners);
	else
		ts_map_put(&reader->followed_at, tid, (void *)result.time);

	pthread_mutex_lock(&reader->output_lock);
	ts_append(&reader->output.followed, &result, sizeof(result));
	pthread_mutex_unlock(&reader->output_lock);
}

void ts_follow(struct ts_reader *reader, u32 pid, u32 tid)
{
	pthread_mutex_lock(&reader->ring_lock);
	follow_new_thread(reader, pid, tid, 0);
	pthread_mutex_unlock(&reader->ring_lock);
}

void ts_unfollow(struct ts_reader *reader, u32 tid)
{
	pthread_mutex_lock(&reader->ring_lock);
	ts_map_remove(&reader->followed_at, tid);
	pthread_mutex_unlock(&reader->ring_lock);
}
