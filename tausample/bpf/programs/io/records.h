/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The structures that the programs behind --io and Python exchange. A test compares bpf/io/ with this
 * file.
 */
#pragma once

#include "../../../symbolize/unwind/rule.h"

#define TS_MAX_IO_ROWS 131072
#define TS_MAX_IO_FILES 20000
#define TS_MAX_IO_NAMES 30000 /* once the files are used up, the rest are for folders */
#define TS_PATH_BYTES 4096

struct ts_io_state {
	u32 rows_freed; /* by the collector */
	u32 last_row, rows_made, names_sent;
	u64 io_calls_lost, io_calls_unseen;
};

/* A name is the hash of a struct ts_io_name, or one of these. */
enum ts_io_fixed_name { TS_IO_NO_NAME, TS_IO_OTHER_FILES, TS_IO_STDIN, TS_IO_STDOUT, TS_IO_STDERR };

enum ts_io_kind {
	TS_IO_PATH,	 /* text: its parts, the last one first, each ended by a zero byte */
	TS_IO_FOLDER,	 /* likewise; it stands for the files in it */
	TS_IO_PIPE,	 /* no text */
	TS_IO_SOCKET,	 /* text: a struct ts_io_socket */
	TS_IO_ANONYMOUS, /* text: what the kernel calls it */
};

struct ts_io_socket {
	u32 family, type;
	u8 peer[16];
};

/* The header of a file's name. The text follows it. */
struct ts_io_name {
	u64 hash;
	u32 kind, is_cut;
};

/*
 * The moments of a series of values. Sums are 128 bits wide, with the low word first. Squares are of
 * the distance from the first value.
 */
struct ts_io_series {
	u64 count, first, min, max;
	u64 sum[2], squares[2];
};

struct ts_io_key {
	u64 context, name;
	u32 is_write;
	u32 thread; /* 0 in a free row */
};

struct ts_io_row {
	struct ts_io_key key;
	struct ts_io_series bytes, nanoseconds, bytes_per_second;
	u64 check; /* the sum of the words above, by which a reader knows a torn copy */
};
