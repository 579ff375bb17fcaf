/* SPDX-License-Identifier: BSD-3-Clause */
/* The records of code objects in the arena, and the walk that finds them. */
#pragma once

#include "python.h"

#define TS_PYTHON_FUNCTION static inline
#include "../../symbolize/python/step.h"

#include "../unwind/local_walk.h"

#define KNOWN_PYTHON_PAGES 2048

/* For can_read_word(). All threads share it, as they share the code objects. */
extern u64 readable_python_pages[KNOWN_PYTHON_PAGES];

/* A wrong pointer, as in a frame that is being torn down, must end the walk and not the program. */
INLINE bool can_read_bytes(u64 address, u64 size)
{
	for (u64 page = address / PAGE_BYTES; size && page <= (address + size - 1) / PAGE_BYTES; page++)
		if (!can_read_word(page * PAGE_BYTES, &readable_python_pages[page % KNOWN_PYTHON_PAGES]))
			return false;
	return address + size >= address;
}

TS_PYTHON_INLINE int ts_python_read(struct ts_python_walk *walk, void *into, u64 address, u32 size)
{
	u32 done = 0;

	if (UNLIKELY(!can_read_bytes(address, size)))
		return -1;
	for (; done + 16 <= size; done += 16)
		__builtin_memcpy((char *)into + done, (const char *)address + done, 16);
	if (done < size && size >= 16)
		return __builtin_memcpy((char *)into + size - 16, (const char *)address + size - 16, 16), 0;
	if (size == 8)
		return __builtin_memcpy(into, (const char *)address, 8), 0;
	for (; done < size; done++)
		((char *)into)[done] = ((const volatile char *)address)[done];
	return 0;
}

INLINE struct ts_code_record *record_at(u32 index)
{
	return (struct ts_code_record *)&python_lines->records[index];
}

/* Finds or makes the record for `walk->code`, and returns its index; 0 if it is unreadable or has no room. */
u32 record_of_code(struct ts_python_walk *walk);
