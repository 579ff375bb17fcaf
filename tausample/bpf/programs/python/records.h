/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The structures about Python frames that the programs and the collector exchange. A test compares
 * bpf/python/ with this file.
 */
#pragma once

#include "../../../symbolize/python/layout.h"
#include "../records.h"

#define TS_PIECE_BYTES 1024
/* Set in the hash of a ts_python_site, which stands where a return address would. */
#define TS_PYTHON_SITE_BIT (1ULL << 63)

/* A process image that has an interpreter. */
struct ts_python_image {
	struct ts_python_interpreter interpreter;
	u64 code_start, code_end; /* the interpreter's own */
};

/* What an executable is known by. Its device would not do: on Btrfs and overlayfs, stat gives another. */
struct ts_program_file {
	u64 inode, size;
};

/* An executable that runs an interpreter. */
struct ts_python_program {
	struct ts_python_image image; /* with the addresses of the interpreter's file */
	u64 origin;		      /* one of those: the start of the executable's code, or a function of libpython */
	u64 slot; /* 0, or where the loader puts that function's address, from the start of the executable's code */
};

/* A thread's Python frames, innermost first. It is sent once, and only up to its last frame. */
struct ts_python_chain {
	struct ts_event event;
	u64 hash;
	u64 is_whole;
	struct ts_python_frame frames[TS_PYTHON_MAX_FRAMES];
};

/* A native chain and a Python chain that were seen together. A sample's `callers` is then its hash. */
struct ts_joined_chain {
	struct ts_event event;
	u64 hash, callers, python_chain;
};

/* A call's return address, and the innermost Python frame above it. */
struct ts_python_site {
	struct ts_event event;
	u64 hash, return_address;
	struct ts_python_frame frame;
};

/* A piece of a code object's description. It is sent only as far as it is filled. */
struct ts_description_piece {
	struct ts_event event;
	u64 key;
	u32 offset, total;
	u8 bytes[TS_PIECE_BYTES];
};
