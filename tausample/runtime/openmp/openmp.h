/* SPDX-License-Identifier: BSD-3-Clause */
/* OpenMP's timers, which ompt.c and gomp.c drive. A `site` is a return address, or 0. */
#pragma once

#include "../core/runtime.h"

/* openmp.c */

/* The order matters: a task that begins suspends those from TASK to the last barrier. */
enum construct {
	NO_CONSTRUCT,
	REGION, IMPLICIT_TASK, WORKERS_TASK,
	LOOP, SECTIONS, SINGLE_EXECUTOR, SINGLE_OTHER, WORKSHARE, DISTRIBUTE, WORKDISTRIBUTE, SCOPE,
	TASK, TASKLOOP, TASKWAIT, TASKGROUP,
	BARRIER, BARRIER_IMPLICIT, BARRIER_EXPLICIT, BARRIER_IMPLEMENTATION, BARRIER_WORKSHARE,
	BARRIER_PARALLEL, BARRIER_TEAMS,
	LOCK, NEST_LOCK, CRITICAL, ATOMIC, ORDERED,
	CONSTRUCT_COUNT
};

void begin_construct(enum construct construct, u64 site);
void end_construct(enum construct construct);

/* A team: the parallel regions that one thread (the opener) begins on one call path. */
typedef const struct ts_total *team_t;

/* Opens a parallel region. The opener's call path ends at the function whose return address lies at `sp`. */
team_t begin_region(u64 site, u64 sp);
void begin_implicit_task(team_t team);
void begin_last_barrier(enum construct barrier, u64 site);
void end_implicit_task(void);
void end_region(void);
bool is_in_region(void);

/* A task's state is its site with these bits, or else what switch_task() gave when it was left. */
#define AT_SITE (1ULL << 63)
#define HAS_RUN (1ULL << 62)
#define SITE_BITS ((1ULL << 56) - 1)

/* Suspends the thread's task or wait, and goes on with the task `next`. Returns the suspended one's state. */
u64 switch_task(u64 next);

/*
 * Times the wait for a lock, which is any number that stands for it. begin_lock_wait() returns the
 * site at which it was last taken, for end_lock_wait(). The caller of that holds the lock.
 */
u64 begin_lock_wait(enum construct construct, u64 lock, u64 site);
void end_lock_wait(enum construct construct, u64 lock, u64 site, u64 holder);

/* ompt.c */

/* Warns if the executable has an OMPT tool of its own. */
void look_for_executables_tool(void);
