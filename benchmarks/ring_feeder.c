/*
 * Stands in for the kernel on a large node: writes real perf records into the rings of many CPUs, at
 * their own pace, and drops what does not fit. As a preloaded library, it also lets the collector wait
 * on such rings, which are plain shared memory.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>

enum { HEAD = 1024 / 8, TAIL = 1032 / 8, PAGE = 4096, SAMPLE = 9 };

static int wake_fd = -1;

int feeder_wake_fd(void)
{
	return wake_fd >= 0 ? wake_fd : (wake_fd = eventfd(0, EFD_CLOEXEC));
}

/* epoll refuses a file. One event stands for the wake-ups of all such rings. */
int epoll_ctl(int poller, int operation, int fd, struct epoll_event *event)
{
	typeof(epoll_ctl) *real = dlsym(RTLD_NEXT, "epoll_ctl");
	int result = real(poller, operation, fd, event);

	if (!result || errno != EPERM || wake_fd < 0)
		return result;
	if (operation == EPOLL_CTL_ADD)
		real(poller, operation, wake_fd, event);
	return 0;
}

struct ring {
	uint64_t *pages, size, woken_at;
};

struct cpu {
	struct ring samples, switches;
	uint64_t pid, next, start; /* the next record's index, and when the records began for this CPU */
};

struct record {
	uint64_t time; /* from the first one */
	uint64_t *words;
};

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static void put(struct ring *ring, uint64_t position, const void *bytes, uint64_t size)
{
	char *data = (char *)ring->pages + PAGE;
	uint64_t start = position % ring->size, first = size < ring->size - start ? size : ring->size - start;

	memcpy(data + start, bytes, first);
	memcpy(data, (const char *)bytes + first, size - first);
}

/* Returns whether there was room. */
static int write_record(struct cpu *cpu, uint64_t index, const uint64_t *words, uint64_t time)
{
	int is_sample = (uint32_t)words[0] == SAMPLE;
	struct ring *ring = is_sample ? &cpu->samples : &cpu->switches;
	uint64_t size = words[0] >> 48, head = ring->pages[HEAD];
	uint64_t identity[] = {cpu->pid << 32 | cpu->pid, time, index};

	if (head + size - __atomic_load_n(&ring->pages[TAIL], __ATOMIC_ACQUIRE) > ring->size)
		return 0;
	put(ring, head, words, size);
	put(ring, head + (is_sample ? 16 : 8), identity, sizeof(identity));
	__atomic_store_n(&ring->pages[HEAD], head + size, __ATOMIC_RELEASE);
	if (head + size - ring->woken_at > ring->size / 4) {
		ring->woken_at = head + size;
		eventfd_write(wake_fd, 1);
	}
	return 1;
}

/* Repeats the records, which last `span`, until `end`. `counts` gets samples and switches, written and lost. */
void feed(struct cpu *cpus, uint64_t cpu_count, const struct record *records, uint64_t record_count,
	  uint64_t span, uint64_t end, uint64_t counts[2][2])
{
	for (uint64_t time; (time = now()) < end;) {
		for (uint64_t index = 0; index < cpu_count; index++) {
			struct cpu *cpu = &cpus[index];

			for (time = now(); cpu->start + records[cpu->next].time <= time;) {
				const uint64_t *words = records[cpu->next].words;

				counts[(uint32_t)words[0] != SAMPLE][!write_record(cpu, index, words, now())]++;
				if (++cpu->next == record_count) {
					cpu->next = 0;
					cpu->start += span;
				}
			}
		}
	}
}
