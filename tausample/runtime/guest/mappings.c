/* SPDX-License-Identifier: BSD-3-Clause */
/* The runtime's own memory. It stays out of core dumps, and of what mlockall pins. */
#include "guest.h"

#include <sys/mman.h>

#define LARGE_BYTES (1 << 20)

struct range large_mappings[MOST_LARGE_MAPPINGS];

static long map(size_t size, int flags, long fd)
{
	return system_call(SYS_mmap, 0, (long)size, PROT_READ | PROT_WRITE, flags, fd);
}

/* After mlockall(MCL_FUTURE) a new mapping is filled and counted whole, but an unlocked one may grow. */
static long map_unlocked(size_t size, int flags, long fd)
{
	long page = map(PAGE_BYTES, flags, fd);

	if (page < 0)
		return page;
	system_call(SYS_munlock, page, PAGE_BYTES, 0, 0, 0);
	long start = system_call(SYS_mremap, page, PAGE_BYTES, (long)size, MREMAP_MAYMOVE, 0);

	if (start >= 0)
		return start;
	/* A BPF map's cannot grow, but is never pinned either. */
	system_call(SYS_munmap, page, PAGE_BYTES, 0, 0, 0);
	return map(size, flags, fd);
}

void *map_memory(size_t size, int flags, long fd)
{
	long start = size < LARGE_BYTES ? map(size, flags, fd) : map_unlocked(size, flags, fd);

	if (start < 0)
		return NULL;
	system_call(SYS_madvise, start, (long)size, MADV_DONTDUMP, 0, 0);
	for (struct range *each = large_mappings; size >= LARGE_BYTES && each < large_mappings + MOST_LARGE_MAPPINGS; each++) {
		if (CLAIM(each->start, 0, (u64)start)) {
			STORE(each->end, (u64)start + size);
			break;
		}
	}
	return (void *)start;
}

void unmap_memory(void *start, size_t size)
{
	for (struct range *each = large_mappings; each < large_mappings + MOST_LARGE_MAPPINGS; each++) {
		if (LOAD(each->start) == (u64)start) {
			STORE(each->end, 0);
			STORE(each->start, 0);
		}
	}
	system_call(SYS_munmap, (long)start, (long)size, 0, 0, 0);
}

void map_once(char **place, size_t size)
{
	char *fresh = LOAD(*place) ? NULL : map_memory(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);

	if (fresh && !CLAIM(*place, NULL, fresh))
		unmap_memory(fresh, size);
}
