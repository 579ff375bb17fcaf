/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads another process's memory. A walk like the last takes one system call, however deep it is. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/uio.h>

#include "internal.h"

#define CACHE_LINE_BYTES 64
/* A span goes this far beyond what was asked for. The frames of callees will lie there. */
#define READ_AHEAD_BYTES 256
#define MOST_IDLE_WALKS 6

/* Returns how many bytes it has read. It stops at the first piece that cannot be. */
static u64 read_pieces(struct memory *memory, const struct iovec *ours, const struct iovec *theirs, u32 count)
{
	ssize_t done = 0;
	u64 total = 0;

	if (memory->fd < 0) {
		done = process_vm_readv(memory->tid, ours, count, theirs, count, 0);
		total = done < 0 ? 0 : (u64)done;
	}
	for (u32 i = 0; memory->fd >= 0 && i < count; total += ours[i++].iov_len) {
		done = pread(memory->fd, ours[i].iov_base, ours[i].iov_len, (off_t)theirs[i].iov_base);
		if (done != (ssize_t)ours[i].iov_len)
			break;
	}
	/* The file of a process that has ended is empty. */
	memory->error = done < 0 ? errno : !done && count ? ESRCH : 0;
	return total;
}

static void describe_span(const struct memory *memory, u32 index, struct iovec *ours, struct iovec *theirs)
{
	const struct span *span = &memory->plan->spans[index];

	*ours = (struct iovec){memory->pages[index] + span->start, span->end - span->start};
	*theirs = (struct iovec){(void *)(span->page + span->start), ours->iov_len};
}

void copy_spans(struct memory *memory)
{
	struct plan *plan = memory->plan;
	struct iovec ours[MOST_SPANS], theirs[MOST_SPANS];
	u32 count = 0;

	for (u32 i = 0; i < plan->count; i++) {
		if (plan->spans[i].idle_walks++ >= MOST_IDLE_WALKS)
			continue;
		plan->spans[count] = plan->spans[i];
		describe_span(memory, count, &ours[count], &theirs[count]);
		count++;
	}
	plan->count = count;
	u64 left = count ? read_pieces(memory, ours, theirs, count) : 0;

	for (u32 i = 0; i < count; i++) {
		plan->spans[i].is_copied = left >= ours[i].iov_len;
		left = plan->spans[i].is_copied ? left - ours[i].iov_len : 0;
		if (!plan->spans[i].is_copied) /* it goes, unless the walk can read it after all */
			plan->spans[i].idle_walks = MOST_IDLE_WALKS;
	}
}

static int read_directly(struct memory *memory, void *into, u64 address, u64 size)
{
	return read_pieces(memory, &(struct iovec){into, size}, &(struct iovec){(void *)address, size}, 1) != size;
}

static int read_in_page(struct memory *memory, void *into, u64 page, u32 start, u32 end)
{
	struct plan *plan = memory->plan;
	u32 index = 0;

	while (index < plan->count && plan->spans[index].page != page)
		index++;
	if (index == MOST_SPANS)
		return read_directly(memory, into, page + start, end - start);
	struct span *span = &plan->spans[index];

	if (index == plan->count)
		plan->spans[plan->count++] = (struct span){.page = page, .start = PAGE_BYTES};
	if (!span->is_copied || start < span->start || end > span->end) {
		u32 ahead = end + READ_AHEAD_BYTES < PAGE_BYTES ? end + READ_AHEAD_BYTES : PAGE_BYTES;
		struct iovec ours, theirs;

		span->start = (u16)(start < span->start ? start - start % CACHE_LINE_BYTES : span->start);
		span->end = (u16)(end > span->end ? ahead : span->end);
		describe_span(memory, index, &ours, &theirs);
		span->is_copied = read_pieces(memory, &ours, &theirs, 1) == ours.iov_len;
	}
	span->idle_walks = span->is_copied ? 0 : MOST_IDLE_WALKS;
	if (span->is_copied)
		memcpy(into, memory->pages[index] + start, end - start);
	return !span->is_copied;
}

int read_memory(struct memory *memory, void *into, u64 address, u64 size)
{
	if (!memory->plan)
		return read_directly(memory, into, address, size);
	for (u64 done = 0, part; done < size; done += part) {
		u32 start = (address + done) % PAGE_BYTES;

		part = size - done < PAGE_BYTES - start ? size - done : PAGE_BYTES - start;
		if (read_in_page(memory, (u8 *)into + done, address + done - start, start, start + (u32)part))
			return -1;
	}
	return 0;
}
