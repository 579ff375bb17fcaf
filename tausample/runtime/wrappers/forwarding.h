/* SPDX-License-Identifier: BSD-3-Clause */
/* The wrappers of MPI and OpenSHMEM. apis/ makes their tables. */
#pragma once

#include "../core/runtime.h"

#include "../abi/calls.h"
#include "../abi/standard_mpi.h"

#define REQUESTS_ON_STACK 2
#define LARGEST_STATUS STANDARD_STATUS_BYTES
/* The collector knows a library's function by the last of its groups. */
#define CALL_GROUP "|TAUSAMPLE_CALL"

struct wrapper {
	u32 function; /* an offset in wrapper_names */
	struct ts_shape shape;
	u32 is_shmem;
};

/* In the order of their names. A PMPI_ name has the wrapper of its MPI_ name. */
extern const struct wrapped_symbol {
	u32 name, wrapper;
} wrapped_symbols[];
extern const u32 wrapped_symbol_count;
extern const struct wrapper wrappers[];
extern const char wrapper_names[];
extern struct name *wrapper_timers[];

/* arch/x86_64_forwarding.c. Entries for stubs: both time the call, and the second reads its arguments. */
extern char forward_call[], forward_and_read[];

/* The state of one wrapped call. It lies on the stack for as long as the library's function runs. */
struct forwarded {
	struct ts_call call;
	struct ts_total *row;
	struct thread *thread;
	struct ts_held *held;
	void *borrowed;
	u64 bytes; /* of the messages whose transfer may lie within the call */
	bool is_outermost, reports, has_scratch;
	struct ts_held few_held[REQUESTS_ON_STACK];
	u64 few_statuses[REQUESTS_ON_STACK * LARGEST_STATUS / sizeof(u64)];
};

/* forwarding.c */

/* Whether the thread is inside a timed call of either library. If not, it is from now on. */
bool is_nested_call(struct name *name, struct caller caller);
struct ts_total *open_outermost(struct thread *thread, struct name *name, struct caller caller);
void end_outermost_call(void);

/* mpi_library.c */

struct link_map;

extern u32 mpi_abi;

/* Whether the handles of calls to this library can be read. The list of objects must be held. */
bool adopt_mpi(const struct link_map *object);
/* Call these before and after the library's function, from a thread that has entered the runtime. */
void prepare_reports(struct forwarded *forwarded);
void make_reports(struct forwarded *forwarded);
