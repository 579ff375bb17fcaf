/* SPDX-License-Identifier: BSD-3-Clause */
/* What keeps the runtime out of the way of sandboxes, sanitizers and locked memory. */
#pragma once

#include "../core/runtime.h"

/* proc_files.c */

/* A file of /proc, read through a buffer that is small enough for the program's stack. */
struct proc_file {
	int fd;
	u8 at, length;
	char bytes[122];
};

bool open_proc_file(struct proc_file *file, const char *path);
/* Returns the file's next byte, or 0 at its end. */
char next_byte(struct proc_file *file);
void close_proc_file(struct proc_file *file);
/* The number after `field` in this thread's status, as in "\nVmRSS:"; -1 if there is none, or -errno. */
s64 status_field(const char *field);

/* mappings.c */

#define MOST_LARGE_MAPPINGS 64

struct range {
	u64 start, end;
};

/* The runtime's large mappings, which are mostly unused room. An unused element has a `start` of 0. */
extern struct range large_mappings[MOST_LARGE_MAPPINGS];

void *map_memory(size_t size, int flags, long fd);
void unmap_memory(void *start, size_t size);
/* Maps private memory and stores it in `place`, unless another thread has. `place` stays null on failure. */
void map_once(char **place, size_t size);

/* sandboxes.c */

/*
 * Returns false in a seccomp sandbox. It reads /proc, to find a sandbox that the process has
 * entered unseen.
 */
bool may_make_system_calls(void);
/* The same for work that recurs, and so may come while the program has used up its descriptors. */
bool may_still_make_system_calls(void);

/* sanitizers.c */

void put_sanitizer_first(void);
