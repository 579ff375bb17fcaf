/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * --io without BPF: the C library's functions that move bytes are wrapped, and each call is added to
 * rows for its thread, timer, file and direction.
 */
#pragma once

#include "../redirect/redirect.h"

#include "layout.h"

/* Arguments count from 1, and 0 is none. */
#define READS(argument) (argument)
#define WRITES(argument) ((argument) << 4)
#define FLAGS_IN(argument) ((argument) << 8)
#define IS_IN_PROC (1 << 12) /* the kernel adds its bytes to /proc/PID/io */
#define COUNTS_MESSAGES (1 << 13)
#define GOES_EITHER_WAY (1 << 14)

/* The shapes of the calls that move bytes, in the bits above. */
enum shape {
	AS_READ = READS(1) | IS_IN_PROC,
	AS_WRITE = WRITES(1) | IS_IN_PROC,
	AS_SEND = WRITES(1),
	AS_SENDMMSG = WRITES(1) | COUNTS_MESSAGES,
	AS_RECV = READS(1) | FLAGS_IN(4),
	AS_RECV_CHK = READS(1) | FLAGS_IN(5),
	AS_RECVMSG = READS(1) | FLAGS_IN(3),
	AS_RECVMMSG = READS(1) | FLAGS_IN(4) | COUNTS_MESSAGES,
	AS_SENDFILE = WRITES(1) | READS(2) | IS_IN_PROC,
	AS_COPY_FILE_RANGE = READS(1) | WRITES(3) | IS_IN_PROC,
	AS_SPLICE = READS(1) | WRITES(3),
	AS_TEE = WRITES(2), /* it leaves the bytes to be read */
	AS_VMSPLICE = READS(1) | WRITES(1) | GOES_EITHER_WAY,
};

/* A wrapped function, whatever its prototype. All take only integers and pointers. */
typedef long (*any_function)(long, long, long, long, long, long);

/* feature.c */

/* The object that has the C library's main part. */
const struct link_map *c_library(void);
/* Returns the section of this process's arena, or null while it has none. */
struct ts_io_counts *io_counts(void);

/* counting.c */

/* A call that is under way. It holds nothing, so a thread may be cancelled in it or jump out. */
struct transfer {
	struct name *files[2]; /* by direction; null for none */
	u64 start;	       /* in measured ticks; 0 if the call has no time */
	bool is_in_proc;
};

/* Fetches the process's arena and the thread's entry if need be. Returns false if no arena can be had. */
bool prepare_counting(u64 sp);
/* A descriptor of -1 stands for none. Files are named now, as another thread may close them later. */
void begin_transfer(struct transfer *transfer, int source, int sink, bool is_in_proc, u64 sp);
void end_transfer(const struct transfer *transfer, long bytes, struct caller caller);
/* Counts the calls of all threads' signal handlers that are still waiting for that. */
void count_deferred(u64 sp);

/* transfers.c */

const void *transfer_wrapper_for(const char *name);
void begin_shaped(struct transfer *transfer, enum shape shape, const long *arguments, u64 sp);
long bytes_moved(enum shape shape, const long *arguments, long result);

/* descriptors.c */

struct name *name_of_descriptor(int fd);
void forget_descriptor(int fd);
/* Both ends are included. */
void forget_descriptors(u32 first, u32 last);
void copy_descriptor(int old, int new);
const void *descriptor_wrapper_for(const char *name);

/* file_names.c */

/* Asks the kernel what a descriptor stands for. Returns null if it is not open. */
struct name *look_up_descriptor(int fd);
/* The name of all that can get none of its own. */
struct name *other_files(void);
/* Whether a name holds for a file under any descriptor. */
bool is_path(const struct name *name);

/* streams.c */

void redirect_stream_tables(void);
const void *stream_wrapper_for(const char *name);
/* Whether a wrapper stands in for its function, and so takes no target. */
bool replaces_function(const void *wrapper);

/* posix_aio.c */

const void *aio_wrapper_for(const char *name);
void forget_aio_requests(void);

/* system_calls.c */

#define IO_SYSTEM_CALLS 512 /* above the number of any that is about I/O */

/* The wrapper of syscall(), and the entry in x86_64.c that leads only the calls about I/O to it. */
long wrap_syscall(long number, long a, long b, long c, long d, long e, long f);
extern char choose_system_call[];

/* process_totals.c */

/* Counts bytes that /proc/PID/io has, and that are not the program's. */
void count_own_read(u64 bytes);
void count_loading_of_runtime(void);
void publish_own_reads(struct ts_io_counts *counts);
const void *exit_wrapper_for(const char *name);
