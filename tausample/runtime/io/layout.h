/* SPDX-License-Identifier: BSD-3-Clause */
/* The arena's section and rows for --io. A test compares reader.py with this file. */
#pragma once

#include "../abi/arena.h"

#define TS_IO 'i'
/* A bandwidth is in bytes for each tick, shifted left by this. */
#define TS_IO_RATE_SHIFT 28

enum ts_io_direction { TS_IO_READ, TS_IO_WRITE };

/* The lowest three bits of a row's subject are one of these plus a direction. Its name is the file's. */
enum ts_io_quantity { TS_IO_BYTES = 0, TS_IO_TICKS = 2, TS_IO_RATE = 4 };

/* The wrapped calls that /proc/PID/io counts too, of all threads that have had one entry of the arena. */
struct ts_io_entry {
	u64 bytes[2];	  /* in pauses as well */
	u64 under_way[2]; /* a number for a call that the kernel may have counted and we have not, or 0 */
	u64 padding[4];
};

/* What the collector must know to tell the rest of /proc/PID/io from the rows. Pairs are by direction. */
struct ts_io_counts {
	u64 own_reads;	     /* the bytes that the runtime has read, or the loader for it */
	s64 promised[2];     /* in requests of POSIX AIO whose results the program has not seen */
	s64 rest_at_exit[2]; /* /proc/PID/io at the exit, less `own_reads` and the entries' bytes then */
	u64 has_exited;	     /* and so `rest_at_exit` is set */
	u64 calls_lost, calls_unseen;
	struct ts_io_entry entries[TS_MAX_THREADS];
};
