/* OpenMP constructs in known numbers. The first argument picks a case; each prints its result. */
#include "spin.h"

#include <omp.h>
#include <pthread.h>
#include <sys/wait.h>
#include <TAU.h>

#define TEAM 3
static long total;
static omp_lock_t lock;
static omp_nest_lock_t nest_lock;

static KEEP void add(long amount)
{
	__atomic_fetch_add(&total, amount, __ATOMIC_RELAXED);
}

static KEEP void constructs(void)
{
#pragma omp parallel num_threads(TEAM) /* the region of constructs */
	{
#pragma omp for schedule(dynamic) /* the loop */
		for (int index = 0; index < 10; index++)
			add(index);
		add(1);
#pragma omp barrier /* the barrier */
		add(1);
#pragma omp critical /* the critical section */
		add(1);
		omp_set_lock(&lock); /* the lock */
		add(!omp_test_lock(&lock));
		omp_unset_lock(&lock);
		omp_set_nest_lock(&nest_lock);
		omp_set_nest_lock(&nest_lock);
		omp_unset_nest_lock(&nest_lock);
		omp_unset_nest_lock(&nest_lock);
#pragma omp single nowait
		add(1);
		add(1);
	}
	NO_TAIL_CALL;
}

/* These burn the time of each caller, so that a sample tells whose it is. */
static KEEP void for_first(double seconds)
{
	BURN(seconds);
}

static KEEP void for_second(double seconds)
{
	BURN(seconds);
}

static KEEP void shared(void (*work)(double))
{
#pragma omp parallel num_threads(TEAM) /* the shared region */
	{
		work(0.01);
		NO_TAIL_CALL;
	}
	NO_TAIL_CALL;
}

static KEEP void first(void)
{
	shared(for_first);
	NO_TAIL_CALL;
}

static KEEP void second(void)
{
	shared(for_second);
	NO_TAIL_CALL;
}

static KEEP void solve(void)
{
#pragma omp parallel num_threads(TEAM)
	{
		spin(0.04);
		NO_TAIL_CALL;
	}
	NO_TAIL_CALL;
}

static KEEP void nested(void)
{
	omp_set_max_active_levels(2);
#pragma omp parallel num_threads(2)
	{
		solve();
		NO_TAIL_CALL;
	}
	NO_TAIL_CALL;
}

static KEEP long fibonacci(int n)
{
	long a, b;

	if (n < 2)
		return n;
#pragma omp task shared(a) /* the first task */
	a = fibonacci(n - 1);
#pragma omp task shared(b) /* the second task */
	b = fibonacci(n - 2);
#pragma omp taskwait
	return a + b;
}

static KEEP void tasks(void)
{
#pragma omp parallel num_threads(TEAM)
#pragma omp master
	{
		for (int index = 0; index < 12; index++) {
#pragma omp task /* the long task */
			{
				spin(0.01);
				NO_TAIL_CALL;
			}
		}
		add(fibonacci(15));
	}
	NO_TAIL_CALL;
}

/* Workers wait for the opener's first sleep inside the region, and for the second outside. */
static KEEP void uneven(void)
{
	int arrived = 0;

#pragma omp parallel num_threads(2)
	if (omp_get_thread_num()) {
		__atomic_store_n(&arrived, 1, __ATOMIC_RELEASE);
	} else {
		while (!__atomic_load_n(&arrived, __ATOMIC_ACQUIRE))
			usleep(100);
		usleep(200000);
	}
	spin(0.3);
	NO_TAIL_CALL;
}

/* What is easily broken by standing between a program and its runtime. */
static KEEP void rarities(void)
{
	long sum = 0, tasked = 0;
	long double wide = 0;

#pragma omp parallel for schedule(dynamic, 3) num_threads(TEAM)
	for (int index = 5; index < 100; index += 2)
		add(index);
#pragma omp parallel for ordered schedule(dynamic) reduction(+ : sum, wide) num_threads(TEAM)
	for (int index = 0; index < 10; index++) {
#pragma omp ordered
		total = total * 3 % 1000003 + index;
		sum += index, wide += index;
	}
#pragma omp parallel sections num_threads(TEAM)
	{
#pragma omp section
		add(1);
#pragma omp section
		add(2);
	}
#pragma omp parallel reduction(task, + : tasked) num_threads(TEAM)
	{
#pragma omp task in_reduction(+ : tasked)
		tasked += 7;
	}
#pragma omp parallel num_threads(TEAM)
#pragma omp single
	{
#pragma omp taskloop num_tasks(4)
		for (long index = 3; index < 50; index += 5)
			add(index);
#pragma omp task untied
		{
			add(1);
#pragma omp taskyield
#pragma omp task if (0)
			add(2);
#pragma omp taskwait
			add(3);
		}
	}
#pragma omp parallel num_threads(TEAM)
	{
#pragma omp for
		for (int index = 0; index < 30; index++) {
#pragma omp cancel for
		}
#ifndef __clang__ /* libomp 14 hangs in this */
#pragma omp cancel parallel
#endif
#pragma omp barrier
	}
#pragma omp parallel if (total < 0)
	add(1);
#pragma omp teams num_teams(1)
#pragma omp parallel num_threads(1)
	add(1);
	add(sum + tasked + (long)wide);
}

static void make_locks(void)
{
	omp_init_lock(&lock);
	omp_init_nest_lock(&nest_lock);
}

static void *opener(void *unused)
{
	for (int turn = 0; turn < 50; turn++)
		constructs();
	return unused;
}

static void run(const char *name)
{
	pthread_t thread;

	if (!strcmp(name, "constructs")) {
		TAU_START("outer");
		opener(NULL);
		TAU_STOP("outer");
	} else if (!strcmp(name, "callers")) {
		for (int turn = 0; turn < 3; turn++)
			first(), second();
		solve();
	} else if (!strcmp(name, "nested")) {
		nested();
	} else if (!strcmp(name, "tasks")) {
		tasks();
	} else if (!strcmp(name, "uneven")) {
		uneven();
	} else if (!strcmp(name, "rarities")) {
		rarities();
	} else if (!strcmp(name, "openers")) {
		pthread_create(&thread, NULL, opener, NULL);
		opener(NULL);
		pthread_join(thread, NULL);
	} else if (!strcmp(name, "fork")) {
		/* libomp cannot fork inside a region, nor libgomp once it has workers. */
#ifdef __clang__
#pragma omp parallel num_threads(TEAM)
		add(0);
#else
#pragma omp parallel num_threads(1)
#endif
		add(fork() ? wait(NULL) > 0 : 0);
		make_locks();
		constructs();
	} else if (!strcmp(name, "wait")) {
		puts("ready");
		fflush(stdout);
		getchar();
	}
	NO_TAIL_CALL;
}

int main(int count, char **arguments)
{
	make_locks();
	for (int index = 1; index < count; index++)
		run(arguments[index]);
	/* The perf backend reads a worker's CPU time every 50 ms, and warns if it missed the end. */
	usleep(150000);
	printf("%ld\n", total);
	return 0;
}
