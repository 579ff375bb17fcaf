/* SPDX-License-Identifier: BSD-3-Clause */
/* Which threads are read, and when: the reader's own thread, and its tables of processes and threads. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "internal.h"

/* A thread is read for this long after a sample of it was seen. The rings are emptied more often. */
#define ACTIVE_TIME (60 * MILLISECOND)
/* Or for this long, where samples are too rare to show that it runs. */
#define LONG_ACTIVE_TIME (1000 * MILLISECOND)
#define FORGOTTEN_AFTER (10000 * MILLISECOND)
#define SHORTEST_INTERVAL MILLISECOND
#define LONGEST_INTERVAL (10 * MILLISECOND) /* unless the cost forbids that */
#define MOST_NOTICES (1 << 16)

/*
 * The reader's share of one CPU. Where no CPU is free it displaces a thread, for which all others may
 * have to wait. It may run up some credit, for the many new functions of a program's start.
 */
#define SHARE_OF_A_BUSY_CPU 0.004
#define SHARE_OF_A_FREE_CPU 0.05
#define MOST_FREE_CPUS 4
#define MOST_CREDIT 500 /* the milliseconds that it takes to earn it */
#define LOAD_WINDOW (200 * MILLISECOND)
/* This much of one CPU must be unsampled for it to count as free. */
#define FREE_PART 0.7

struct pace {
	double share, credit; /* the credit is in nanoseconds of CPU time */
	double cost;	      /* of a round, of late */
	u64 paid_until, cpu_time;
	u64 window_start, sampled_before;
	u64 random;
};

static u64 own_cpu_time(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return (u64)used.tv_sec * 1000000000 + (u64)used.tv_nsec;
}

struct thread *thread_for(struct ts_python_reader *reader, u32 pid, u32 tid)
{
	struct process *process = ts_map_get(&reader->processes, pid);
	struct thread *thread = process ? ts_map_value(&reader->threads, tid, sizeof(*thread)) : NULL;

	if (thread && thread->process != process) { /* it is new, or has the id of one that has ended */
		drop_all_readings(thread);
		*thread = (struct thread){.process = process, .tid = tid, .active_until = monotonic_time()};
	}
	return thread;
}

static void free_thread(void *thread)
{
	drop_all_readings(thread);
	free(thread);
}

/* Drops the threads of a process, and those that have not been active since a time. */
static void drop_threads(struct ts_python_reader *reader, const struct process *process, u64 time)
{
	/* A removal moves later entries back, so the same place is looked at again. */
	for (u64 i = 0; i < reader->threads.capacity;) {
		const struct thread *thread = reader->threads.entries[i].value;

		if (thread && (thread->process == process || thread->active_until < time))
			free_thread(ts_map_remove(&reader->threads, thread->tid));
		else
			i++;
	}
}

static void free_process(void *value)
{
	struct process *process = value;

	ts_map_clear(&process->codes, release_code);
	if (process->memory_fd >= 0)
		close(process->memory_fd);
	free(process);
}

void ts_python_forget(struct ts_python_reader *reader, u32 pid)
{
	pthread_mutex_lock(&reader->lock);
	struct process *process = ts_map_remove(&reader->processes, pid);

	if (process) {
		drop_threads(reader, process, 0);
		free_process(process);
	}
	pthread_mutex_unlock(&reader->lock);
}

void ts_python_watch(struct ts_python_reader *reader, u32 pid, const struct ts_python_interpreter *interpreter,
		     int memory_fd, u32 is_nested)
{
	ts_python_forget(reader, pid);
	pthread_mutex_lock(&reader->lock);
	struct process *process = ts_map_value(&reader->processes, pid, sizeof(*process));

	if (process)
		*process = (struct process){.pid = pid, .serial = ++reader->serials, .memory_fd = memory_fd,
					    .is_nested = is_nested, .interpreter = *interpreter};
	else if (memory_fd >= 0)
		close(memory_fd);
	pthread_mutex_unlock(&reader->lock);
}

void ts_python_end_batch(struct ts_python_reader *reader, u64 time)
{
	pthread_mutex_lock(&reader->lock);
	drop_old_loops(reader, time);
	drop_threads(reader, NULL, time > FORGOTTEN_AFTER ? time - FORGOTTEN_AFTER : 0);
	for (u64 i = 0; i < reader->threads.capacity; i++)
		if (reader->threads.entries[i].key)
			drop_old_readings(reader->threads.entries[i].value, time);
	pthread_mutex_unlock(&reader->lock);
}

void ts_python_note_running(struct ts_python_reader *reader, u32 pid, u32 tid)
{
	pthread_mutex_lock(&reader->notice_lock);
	bool wakes = reader->is_idle;

	if (reader->notices.size < MOST_NOTICES * sizeof(struct notice))
		ts_append(&reader->notices, &(struct notice){pid, tid}, sizeof(struct notice));
	reader->is_idle = false;
	pthread_mutex_unlock(&reader->notice_lock);
	if (wakes)
		eventfd_write(reader->wake_fd, 1);
}

void keep_reading_after(struct ts_python_reader *reader, struct thread *thread, u64 time)
{
	if (thread->active_until >= time + LONG_ACTIVE_TIME)
		return;
	thread->active_until = time + LONG_ACTIVE_TIME;
	ts_python_note_running(reader, thread->process->pid, thread->tid); /* the reader may be idle */
}

void ts_python_note_sample(struct ts_python_reader *reader)
{
	__atomic_add_fetch(&reader->sampled_time, reader->period, __ATOMIC_RELAXED);
}

static void take_notices(struct ts_python_reader *reader, struct ts_buffer *notices, u64 now)
{
	struct ts_buffer emptied = {notices->data, 0, notices->capacity};

	pthread_mutex_lock(&reader->notice_lock);
	*notices = reader->notices;
	reader->notices = emptied;
	pthread_mutex_unlock(&reader->notice_lock);
	for (u64 offset = 0; offset < notices->size; offset += sizeof(struct notice)) {
		const struct notice *notice = (struct notice *)(notices->data + offset);
		struct thread *thread = thread_for(reader, notice->pid, notice->tid);

		if (thread && thread->active_until < now + ACTIVE_TIME + 2 * reader->period)
			thread->active_until = now + ACTIVE_TIME + 2 * reader->period;
	}
}

/* Reads the threads that are active, and returns how many those are. */
static u32 read_round(struct ts_python_reader *reader, u64 now)
{
	u32 count = 0;

	for (u64 i = 0; i < reader->threads.capacity; i++) {
		struct thread *thread = reader->threads.entries[i].value;

		if (thread && thread->active_until > now) {
			read_thread(reader, thread);
			count++;
		}
	}
	return count;
}

static void choose_share(const struct ts_python_reader *reader, struct pace *pace, u64 now)
{
	u64 sampled = __atomic_load_n(&reader->sampled_time, __ATOMIC_RELAXED);

	if (now < pace->window_start + LOAD_WINDOW)
		return;
	double load = (double)(sampled - pace->sampled_before) / (double)(now - pace->window_start);
	double spare = reader->cpu_count - load;

	spare = spare < MOST_FREE_CPUS ? spare : MOST_FREE_CPUS;
	pace->share = spare > FREE_PART ? spare * SHARE_OF_A_FREE_CPU : SHARE_OF_A_BUSY_CPU;
	pace->window_start = now;
	pace->sampled_before = sampled;
}

/* Pays for a round, and returns the mean time until the next. */
static u64 next_interval(struct ts_python_reader *reader, struct pace *pace, u32 threads, u64 now)
{
	u64 cpu_time = own_cpu_time(), wanted = reader->period;
	double cost = (double)(cpu_time - pace->cpu_time), most = MOST_CREDIT * MILLISECOND * pace->share;

	wanted = wanted < SHORTEST_INTERVAL ? SHORTEST_INTERVAL : wanted > LONGEST_INTERVAL ? LONGEST_INTERVAL : wanted;
	choose_share(reader, pace, now);
	pace->credit += (double)(now - pace->paid_until) * pace->share - cost;
	pace->credit = pace->credit < most ? pace->credit : most;
	pace->cost += (cost - pace->cost) / 8;
	pace->paid_until = now;
	pace->cpu_time = reader->news.counts.cpu_time = cpu_time;

	/* A debt is paid off over some rounds, so that a costly reading does not hide what follows it. */
	u64 affordable = pace->credit < 0 ? (u64)((pace->cost - pace->credit / 16) / pace->share) : 0;
	u64 interval = affordable > wanted ? affordable : wanted;

	reader->skipped_time += threads * (interval - wanted);
	reader->news.counts.skipped = reader->skipped_time / wanted;
	return interval;
}

/* Returns a time from half the interval to one and a half, so that readings fall in step with no loop. */
static struct timespec jittered(struct pace *pace, u64 interval)
{
	pace->random = ts_mix(pace->random + 1, interval);
	u64 time = interval / 2 + pace->random % interval;

	return (struct timespec){(time_t)(time / 1000000000), (long)(time % 1000000000)};
}

/* Returns whether the thread may sleep until a notice wakes it. */
static bool becomes_idle(struct ts_python_reader *reader)
{
	pthread_mutex_lock(&reader->notice_lock);
	bool is_idle = reader->is_idle = !reader->notices.size;

	pthread_mutex_unlock(&reader->notice_lock);
	return is_idle;
}

void ts_python_reader_run(struct ts_python_reader *reader)
{
	struct pace pace = {.share = SHARE_OF_A_FREE_CPU, .credit = MOST_CREDIT * MILLISECOND * SHARE_OF_A_FREE_CPU};
	struct pollfd wake = {.fd = reader->wake_fd, .events = POLLIN};
	struct ts_buffer notices = {0};
	eventfd_t wakes;

	prepare_thread();
	pace.paid_until = pace.window_start = pace.random = monotonic_time();
	pace.cpu_time = own_cpu_time();
	while (!__atomic_load_n(&reader->is_stopping, __ATOMIC_ACQUIRE)) {
		pthread_mutex_lock(&reader->lock);
		u64 now = monotonic_time();

		take_notices(reader, &notices, now);
		u32 threads = read_round(reader, now);
		struct timespec pause = jittered(&pace, reader->interval = next_interval(reader, &pace, threads, now));

		pthread_mutex_unlock(&reader->lock);
		if (ppoll(&wake, 1, !threads && becomes_idle(reader) ? NULL : &pause, NULL) > 0)
			eventfd_read(reader->wake_fd, &wakes);
	}
	free(notices.data);
}

void ts_python_reader_stop(struct ts_python_reader *reader)
{
	__atomic_store_n(&reader->is_stopping, true, __ATOMIC_RELEASE);
	eventfd_write(reader->wake_fd, 1);
}

struct ts_python_reader *ts_python_reader_new(struct ts_loop_log *log, u64 period, u32 cpu_count)
{
	struct ts_python_reader *reader = calloc(1, sizeof(*reader));

	if (!reader)
		return NULL;
	reader->log = log;
	reader->period = reader->interval = period;
	reader->cpu_count = cpu_count;
	pthread_mutex_init(&reader->lock, NULL);
	pthread_mutex_init(&reader->notice_lock, NULL);
	if ((reader->wake_fd = eventfd(0, EFD_CLOEXEC)) >= 0)
		return reader;
	int error = errno;

	free(reader);
	errno = error;
	return NULL;
}

void ts_python_reader_free(struct ts_python_reader *reader)
{
	struct ts_python_news *news = &reader->news;
	const struct ts_buffer *buffers[] = {&news->descriptions, &news->chains, &news->pairs, &news->refusals,
					     &reader->loops, &reader->description, &reader->notices};

	ts_map_clear(&reader->threads, free_thread);
	ts_map_clear(&reader->processes, free_process);
	ts_map_clear(&reader->calls, NULL);
	ts_map_clear(&reader->loop_index, NULL);
	ts_map_clear(&reader->sent, NULL);
	for (u32 i = 0; i < sizeof(buffers) / sizeof(*buffers); i++)
		free(buffers[i]->data);
	close(reader->wake_fd);
	free(reader);
}
