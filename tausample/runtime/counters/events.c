/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Opens and reads a thread's counters. A mapping keeps a perf event alive, so wherever its page
 * gives the count the descriptor is closed at once, and the program cannot meet it.
 */
#include "events.h"

#include "../core/features.h"
#include "x86_64.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>

/* Counters take at most one part in so many of the limits on locked memory and on descriptors. */
#define SHARE_OF_LIMITS 8
/* A higher descriptor would make the kernel's table large, which each fork copies. */
#define HIGHEST_FLOOR 16384
#define GROUP_FORMAT (PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

struct wanted_counters wanted_counters;
static u64 locked_bytes;

static u64 soft_limit(int resource)
{
	struct rlimit limit = {0, 0};

	system_call(SYS_prlimit64, 0, resource, 0, (long)&limit, 0);
	return limit.rlim_cur;
}

static bool is_perf_event(const struct ts_counter *counter)
{
	return counter->kind == TS_COUNTER_HARDWARE || counter->kind == TS_COUNTER_SOFTWARE;
}

/* Opens a counter for the calling thread's user mode. `attributes` has what depends on how it is read. */
static long open_event(const struct ts_counter *counter, struct perf_event_attr *attributes, int leader)
{
	attributes->size = sizeof(*attributes);
	attributes->type = counter->type;
	attributes->config = counter->config;
	attributes->config1 = counter->config1;
	attributes->config2 = counter->config2;
	attributes->exclude_kernel = attributes->exclude_hv = 1;
	return system_call(SYS_perf_event_open, (long)attributes, 0, -1, leader, PERF_FLAG_FD_CLOEXEC);
}

/* Mapped events. */

/*
 * A software counter's page has no present count. So the event writes an empty sample each time,
 * into a ring that is never read, and the ring's head gives the count.
 */
static u64 mapped_size(const struct ts_counter *counter)
{
	return counter->kind == TS_COUNTER_SOFTWARE ? 2 * PAGE_BYTES : PAGE_BYTES;
}

static void unmap_event(const struct ts_counter *counter, const struct perf_event_mmap_page *page)
{
	if (page)
		system_call(SYS_munmap, (long)page, (long)mapped_size(counter), 0, 0, 0);
	ADD(locked_bytes, -mapped_size(counter));
}

static const struct perf_event_mmap_page *map_new_event(const struct ts_counter *counter)
{
	struct perf_event_attr attributes = {.sample_period = counter->kind == TS_COUNTER_SOFTWARE};
	long fd = open_event(counter, &attributes, -1);

	if (fd < 0)
		return NULL;
	/* The kernel overwrites a ring that is mapped read-only, so this one is never full. */
	long start = system_call(SYS_mmap, 0, (long)mapped_size(counter), PROT_READ, MAP_SHARED, fd);

	system_call(SYS_close, fd, 0, 0, 0, 0);
	return start < 0 ? NULL : (const struct perf_event_mmap_page *)start;
}

/* Returns the page of a new event, or null if the count cannot be read from one. */
static const struct perf_event_mmap_page *map_event(const struct ts_counter *counter)
{
	/* The pages count against the same limit as the memory that MPI registers with the network. */
	u64 locked = ADD(locked_bytes, mapped_size(counter)) + mapped_size(counter);
	bool has_room = locked <= soft_limit(RLIMIT_MEMLOCK) / SHARE_OF_LIMITS;
	const struct perf_event_mmap_page *page = has_room ? map_new_event(counter) : NULL;

	if (page && (counter->kind == TS_COUNTER_SOFTWARE || page->cap_user_rdpmc))
		return page;
	unmap_event(counter, page);
	return NULL;
}

static struct reading read_page(const struct ts_counter *counter, const struct perf_event_mmap_page *page)
{
	if (counter->kind == TS_COUNTER_HARDWARE)
		return read_mapped_counter(page, read_counter_register);
	return (struct reading){LOAD(page->data_head) / sizeof(struct perf_event_header), 0, 0};
}

/* The group, for the events that cannot be mapped. */

/* Moves a descriptor far above the program's, so that those keep their usual numbers. */
static long move_out_of_the_way(long fd)
{
	u64 limit = soft_limit(RLIMIT_NOFILE), floor = limit - limit / SHARE_OF_LIMITS;
	long moved = system_call(SYS_fcntl, fd, F_DUPFD_CLOEXEC, floor < HIGHEST_FLOOR ? (long)floor : HIGHEST_FLOOR, 0, 0);

	system_call(SYS_close, fd, 0, 0, 0, 0);
	return moved;
}

static u64 id_of(int fd)
{
	u64 id = 0;

	return system_call(SYS_ioctl, fd, (long)PERF_EVENT_IOC_ID, (long)&id, 0, 0) ? 0 : id;
}

/* The program may have closed the descriptor, and have a file of its own under that number. */
static bool is_still_ours(const struct member *member)
{
	return member->id && id_of(member->fd) == member->id;
}

static bool add_to_group(struct thread_events *events, const struct ts_counter *counter)
{
	bool is_leader = !events->group_size;
	struct perf_event_attr attributes = {.read_format = GROUP_FORMAT, .disabled = is_leader};
	long fd = open_event(counter, &attributes, is_leader ? -1 : events->group[0].fd);

	if (fd < 0 || (fd = move_out_of_the_way(fd)) < 0)
		return false;
	events->group[events->group_size++] = (struct member){id_of((int)fd), (int)fd};
	return true;
}

static void close_group(struct thread_events *events)
{
	while (events->group_size) {
		const struct member *member = &events->group[--events->group_size];

		if (is_still_ours(member))
			system_call(SYS_close, member->fd, 0, 0, 0, 0);
	}
}

/* Reads the whole group in one call, into the readings of the events that have no page. */
static bool read_group(struct thread_events *events, struct reading *readings)
{
	struct group_values *values = &events->values;
	const u64 *count = values->counts;

	if (!is_still_ours(&events->group[0]))
		return false;
	long length = system_call(SYS_read, events->group[0].fd, (long)values, sizeof(*values), 0, 0);

	if (length <= 0)
		return false;
	NOTIFY_FEATURES(on_own_read, (u64)length);
	if (values->size != events->group_size)
		return false;
	for (u32 index = 0; index < wanted_counters.count; index++)
		if (is_perf_event(&wanted_counters.each[index]) && !events->pages[index])
			readings[index] = (struct reading){*count++, values->enabled, values->running};
	return true;
}

/* The counters that the kernel keeps for every thread. */

static bool read_cpu_time(struct reading *reading)
{
	struct timespec time;

	if (system_call(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, (long)&time, 0, 0, 0))
		return false;
	*reading = (struct reading){(u64)time.tv_sec * 1000000000 + (u64)time.tv_nsec, 0, 0};
	return true;
}

static bool read_switches(struct rusage *usage, struct reading *reading)
{
	if (system_call(SYS_getrusage, RUSAGE_THREAD, (long)usage, 0, 0, 0))
		return false;
	*reading = (struct reading){(u64)(usage->ru_nvcsw + usage->ru_nivcsw), 0, 0};
	return true;
}

/* All of a thread's counters. */

bool open_events(struct thread_events *events)
{
	bool is_open = true;

	for (u32 index = 0; is_open && index < wanted_counters.count; index++) {
		const struct ts_counter *counter = &wanted_counters.each[index];

		if (is_perf_event(counter) && !(events->pages[index] = map_event(counter)))
			is_open = add_to_group(events, counter);
	}
	if (is_open && events->group_size)
		is_open = !system_call(SYS_ioctl, events->group[0].fd, PERF_EVENT_IOC_ENABLE, 0, 0, 0);
	if (!is_open)
		close_events(events);
	return is_open;
}

bool read_events(struct thread_events *events, struct reading *readings)
{
	bool is_read = !events->group_size || read_group(events, readings);

	for (u32 index = 0; is_read && index < wanted_counters.count; index++) {
		const struct ts_counter *counter = &wanted_counters.each[index];

		if (events->pages[index])
			readings[index] = read_page(counter, events->pages[index]);
		else if (counter->kind == TS_COUNTER_CPU_TIME)
			is_read = read_cpu_time(&readings[index]);
		else if (counter->kind == TS_COUNTER_SWITCHES)
			is_read = read_switches(&events->usage, &readings[index]);
	}
	return is_read;
}

void close_events(struct thread_events *events)
{
	for (u32 index = 0; index < wanted_counters.count; index++) {
		if (events->pages[index])
			unmap_event(&wanted_counters.each[index], events->pages[index]);
		events->pages[index] = NULL;
	}
	close_group(events);
}

void close_inherited_events(struct thread_events *events)
{
	close_group(events);
	locked_bytes = 0;
}
