/* SPDX-License-Identifier: BSD-3-Clause */
/* The wrappers of MPI and OpenSHMEM. apis/ makes a stub and a `struct wrapper` for each symbol. */
#pragma once

#include "runtime.h"

#include "calls.h"

#define REQUESTS_ON_STACK 8
#define LARGEST_STATUS 24
/* Set in a target whose handles the library that was found first understands. */
#define HAS_KNOWN_HANDLES (1ULL << 63)
/* The collector knows a library's function by the last of its groups. */
#define CALL_GROUP "|TAUSAMPLE_CALL"

struct wrapper {
	u32 symbol, function; /* offsets in wrapper_names */
	struct ts_shape shape;
	u32 is_shmem;
};

struct bound_wrapper {
	u64 target; /* only if it is the same for every caller */
	struct name *name;
};

extern const struct wrapper wrappers[];
extern const char wrapper_names[], first_stub[], last_stub[];
extern struct bound_wrapper bound_wrappers[];

/* On the stack for as long as the library's function runs. */
struct forwarded {
	struct ts_call call;
	struct ts_total *row;
	struct thread *thread;
	struct ts_held *held;
	void *borrowed;
	bool is_outermost, reports;
	struct ts_held few_held[REQUESTS_ON_STACK];
	u64 few_statuses[REQUESTS_ON_STACK * LARGEST_STATUS / sizeof(u64)];
};

/* forwarding.c */

/* Whether the thread is inside a timed call of either library. If not, it is from now on. */
bool is_nested_call(struct name *name, struct caller caller);
struct ts_total *open_outermost(struct thread *thread, struct name *name, struct caller caller);
void end_outermost_call(void);

/* next_definitions.c */

u64 target_for(u32 number, u64 caller);

/* mpi_library.c */

struct link_map;

extern u32 mpi_abi;

bool adopt_mpi(const struct link_map *object);
/* Both are for a thread that has entered the runtime. */
void prepare_reports(struct forwarded *forwarded);
void make_reports(struct forwarded *forwarded);
