/* SPDX-License-Identifier: BSD-3-Clause */
/* What the threads of the two readers, of the rings and of Python frames, have in common. */
#pragma once

#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../../../../symbolize/unwind/rule.h"

static inline u64 monotonic_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;
}

/*
 * Asks for the shortest time slice, which since Linux 6.12 lets a thread that wakes take a busy CPU at
 * once. It needs no privilege, and changes no thread's share of the CPU.
 */
static inline void ask_for_low_latency(void)
{
	struct {
		u32 size, policy;
		u64 flags;
		s32 nice;
		u32 priority;
		u64 runtime, deadline, period;
	} attributes = {0};

	if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) || attributes.policy)
		return;
	attributes.runtime = 100000;
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/* Begins a reader's thread, which takes no signals. */
static inline void prepare_thread(void)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL); /* on Linux, of this thread alone */
	ask_for_low_latency();
}
