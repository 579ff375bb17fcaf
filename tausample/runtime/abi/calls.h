/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * A call of MPI or OpenSHMEM, as wrappers and uprobes both see it. A test compares apis/__init__.py
 * with this file.
 */
#pragma once

#include "trace_kinds.h"

#define TS_ARGUMENTS_KEPT 16
#define TS_MOST_REQUESTS 65536
#define TS_LAYOUT_WORDS 3
#define TS_RATE_BITS 20
#define TS_COORDINATE_BITS 24
#define TS_NO_PEER (-1)
/* A peer with this bit is in another world: it has that job's number, and below it a rank there. */
#define TS_PEER_OF_OTHER_JOB 0x40000000
#define TS_PEER_RANK_BITS 16
#define TS_NO_SIZE (-1)
#define TS_NOT_KNOWN (-1) /* a tag or communicator */
/* In MPICH's ABI. */
#define TS_IS_BUILT_IN_TYPE(handle) ((u32)(handle) >> 30 == 1)
#define TS_BUILT_IN_SIZE(handle) ((handle) >> 8 & 0xff)

/* What a function does, as far as its reports depend on that. */
enum ts_action {
	TS_DO_NONE,
	TS_DO_SEND,
	TS_DO_RECEIVE, /* with no type, a probe */
	TS_DO_EXCHANGE,
	TS_DO_START,
	TS_DO_COMPLETE,
	TS_DO_FORGET,
	TS_DO_COLLECTIVE,
	TS_DO_PUT,
	TS_DO_GET,
	TS_DO_READ,
	TS_DO_WRITE,
	TS_DO_ALLOCATE, /* frees `buffer`, and returns a block of `other_count` bytes */
	TS_DO_CONTROL,
	TS_DO_CARTESIAN,
	TS_DO_FREE_RANKS,
	TS_DO_INQUIRE,
	TS_DO_MAKE_COMM,
	TS_DO_MEET, /* a collective with no size to report */
};

/* The kinds of value that a call reports. The collector turns them into events. */
enum ts_report {
	TS_IS_SENT,
	TS_IS_FETCHED,
	TS_IS_RECEIVED,
	TS_IS_RECEIVED_IN_WAIT,
	TS_IS_WAITED,
	TS_IS_BROADCAST,
	TS_IS_REDUCE,
	TS_IS_ALL_REDUCE,
	TS_IS_SCAN,
	TS_IS_REDUCE_SCATTER,
	TS_IS_GATHER,
	TS_IS_GATHERV,
	TS_IS_SCATTER,
	TS_IS_SCATTERV,
	TS_IS_ALL_GATHER,
	TS_IS_ALL_TO_ALL,
	TS_IS_FILE_READ,
	TS_IS_FILE_WRITTEN,
	TS_IS_READ_RATE, /* bytes for each tick, in fixed point */
	TS_IS_WRITE_RATE,
	TS_IS_ALLOCATED,
	TS_IS_FREED,
	TS_IS_HEAP_USED,
	TS_IS_COORDINATE, /* the peer is the dimension; its extent lies above the coordinate */
	TS_IS_PAUSED,	  /* the peer says whether; the value is when */
	TS_IS_SIZE_UNKNOWN,
	TS_IS_SIZE_ESTIMATED,
	TS_IS_NOT_FOLLOWED,
	TS_IS_CUT_SHORT,
};

enum ts_shape_flag {
	TS_HAS_BLOCKS = 1,
	TS_HAS_PERSISTENT = 2,
	TS_HAS_WIDE = 4,	/* counts have 64 bits */
	TS_HAS_WINDOW = 8,	/* `comm` is one */
	TS_HAS_OWN_COUNT = 16,	/* `count` is an array, and this rank's element holds */
	TS_HAS_OWN_OTHER_COUNT = 32,
	TS_HAS_FOR_EACH_PEER = 64,
	TS_HAS_COUNTS_BY_PEER = 128,
	TS_HAS_TYPES_BY_PEER = 256,
	TS_HAS_OPERATION = 512, /* the argument before `comm` is one, and may be MPI_NO_OP */
	TS_HAS_FORMERLY_WIDE = 1024, /* it is wide in a library that has no MPI_Psend_init_c */
	TS_HAS_ALL_ENTER = 2048,     /* no rank leaves before all have entered */
};

enum ts_abi { TS_ABI_UNKNOWN, TS_ABI_OPEN_MPI, TS_ABI_MPICH, TS_ABI_SHMEM, TS_ABI_STANDARD };

/* Describes one function: what it does, and which of its arguments mean what. */
struct ts_shape {
	u16 flags;
	u8 action, report;
	u8 unit; /* an element's bytes, where there is no type */
	/* The positions of arguments, from 1; 0 for none. */
	u8 buffer, count, factor, type, peer, comm, request, status, done, index;
	u8 other_count, other_type, other_peer;
	u8 tag, other_tag;
};

/* What a status says about a message. */
struct ts_status {
	u64 bytes;
	s32 source;
	u32 is_cancelled;
};

/* One call, from its entry to its return. */
struct ts_call {
	u64 arguments[TS_ARGUMENTS_KEPT];
	struct ts_shape shape;
	u32 abi;
	u64 context, started, elapsed, result;
	/* Shared with the bodies of loops. */
	u64 counts, types, total;
	u32 requests, receives, sends;
	u32 is_size_unknown;
	s32 communicator; /* under --trace */
	u32 collectives;  /* among the requests that it has completed */
	/* Only BPF uses these. */
	u32 image, thread, is_paused, process_slot;
	u64 layout[TS_LAYOUT_WORDS];
};

/*
 * Returns the time of a call's event in the trace: the call's start for a send or put, and
 * otherwise its end.
 */
static inline u64 ts_traced_at(const struct ts_call *call, u32 kind)
{
	return call->started + (kind == TS_TRACE_SEND || kind == TS_TRACE_PUT ? 0 : call->elapsed);
}

/*
 * What a process remembers between calls about a request, a communicator or a symmetric block,
 * under its handle or address; or about itself, under one of the keys below.
 */
struct ts_memo {
	u64 bytes, comm;
	s32 peer;
	u32 epoch;
	u8 report, is_persistent, is_active, has_no_status, padding[4];
	s32 tag, communicator; /* under --trace */
};

enum ts_memo_key {
	TS_KEY_EPOCH = 1, /* counts the communicators and windows that were freed */
	TS_KEY_HEAP,
	TS_KEY_CARTESIAN,
	TS_KEY_OF_PROVIDER,
};

/* A request's handle and memo, saved before a call that may complete the request and overwrite the handle. */
struct ts_held {
	u64 handle;
	struct ts_memo memo;
};
