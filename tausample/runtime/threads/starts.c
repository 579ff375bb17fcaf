/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Logs each new thread's start routine, for the perf backend, which takes no sample of a thread that
 * is shorter than a period. The log is in the process's own memory, where the collector reads it. So
 * this needs no arena, never waits, and makes no system call.
 */
#include "starts.h"

#define LOG_LENGTH 4096
#define NOT_STARTED 0xffffffffu /* in place of a thread's id */
#define THRD_SUCCESS 0

typedef void *(*start_routine)(void *argument);

/* An entry also takes the routine and its argument to the new thread, and is kept until that has started. */
struct start {
	u64 identity; /* the entry's serial number, from 1, above the thread's id */
	struct thread_body body;
	start_routine routine;
	void *argument;
} __attribute__((aligned(64)));

static struct start entries[LOG_LENGTH];

/* The collector finds this by its section. */
static struct {
	u64 count;
	u32 pid; /* in the process's own namespace, as are the ids of its threads */
	u32 length;
	struct start *entries;
} start_log __attribute__((section("tausample_starts"), used)) = {.length = LOG_LENGTH, .entries = entries};

/* Returns a filled entry, or null if the next one's thread has still not started. */
static FORWARDS struct start *begin_entry(start_routine routine, void *argument, const void *caller)
{
	u64 index = ADD(start_log.count, 1);
	struct start *entry = &entries[index % LOG_LENGTH];
	u64 old = LOAD(entry->identity);

	if ((u32)old == NOT_STARTED || !CLAIM(entry->identity, old, (index + 1) << 32 | NOT_STARTED))
		return NULL;
	STORE(start_log.pid, LOAD(process.pid));
	entry->routine = routine;
	entry->argument = argument;
	entry->body = (struct thread_body){.function = (u64)routine};
	describe_cpp_thread(caller, argument, &entry->body);
	return entry;
}

static void finish_entry(struct start *entry, u32 tid)
{
	STORE(entry->identity, LOAD(entry->identity) >> 32 << 32 | tid);
}

/* This ends in a tail call, so the thread's stack is as it would have been. */
static FORWARDS void *start_thread(void *data)
{
	struct start *entry = data;
	start_routine routine = entry->routine;
	void *argument = entry->argument;

	finish_entry(entry, tid_in_c_library());
	return routine(argument);
}

static FORWARDS int create_posix_thread(void *thread, const void *attributes, start_routine routine, void *argument)
{
	int (*real)(void *, const void *, start_routine, void *) = take_target();
	struct start *entry = begin_entry(routine, argument, __builtin_return_address(0));

	if (!entry)
		return real(thread, attributes, routine, argument);
	int error = real(thread, attributes, start_thread, entry);

	if (error)
		finish_entry(entry, 0);
	return error;
}

/* A C11 routine returns an int, in the register in which the other kind returns its pointer. */
static FORWARDS int create_c11_thread(void *thread, start_routine routine, void *argument)
{
	int (*real)(void *, start_routine, void *) = take_target();
	struct start *entry = begin_entry(routine, argument, NULL);

	if (!entry)
		return real(thread, routine, argument);
	int result = real(thread, start_thread, entry);

	if (result != THRD_SUCCESS)
		finish_entry(entry, 0);
	return result;
}

static const void *wrapper_for(const char *name)
{
	static const struct named_wrapper wrappers[] = {
		{"pthread_create", create_posix_thread},
		{"thrd_create", create_c11_thread},
	};

	return wrapper_among(wrappers, COUNT_OF(wrappers), name);
}

const struct family *thread_family_for(const struct link_map *object)
{
	static const struct family family = {.wrapper_for = wrapper_for};

	return is_requested(LOG_THREAD_STARTS) && !is_unused_cpp_library(object) ? &family : NULL;
}
