/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* What a walker of Python frames is given, and the records that it makes. layouts.py has the values. */
#pragma once

#include "../unwind/rule.h"

#define TS_PYTHON_MAX_FRAMES 512
#define TS_PYTHON_VERSION(minor) (3 << 8 | (minor))

/* The offsets of the fields that a walk reads, in one build of CPython. 0 if it lacks an optional one. */
struct ts_python_layout {
	u16 version; /* the major number in the high byte, and the minor in the low */
	u16 is_free_threaded;

	/* _PyRuntimeState and PyInterpreterState */
	u16 runtime_interpreters;
	u16 interpreter_next, interpreter_threads;

	/* PyThreadState */
	u16 thread_next, thread_pthread;
	u16 thread_tid;	  /* from 3.11 */
	u16 thread_frame; /* of the innermost frame; in 3.11 and 3.12, of the innermost _PyCFrame */

	/* _PyCFrame, in 3.11 and 3.12: one for each call of the evaluation loop */
	u16 cframe_frame, cframe_previous;

	/* _PyInterpreterFrame; before 3.11, PyFrameObject */
	u16 frame_size; /* up to the last of these fields */
	u16 frame_previous, frame_code;
	u16 frame_instruction; /* a pointer; before 3.11, an index */
	u16 frame_owner;       /* from 3.11 */
	u16 frame_generator;   /* before 3.11 */
	u16 frame_copy_index;  /* with code_copies */
	u16 frame_function;    /* from 3.11 */
	u16 frame_top;	       /* of the value stack, from 3.10: an index; from 3.14, a pointer */

	/* PyCodeObject */
	u16 code_size; /* from 3.11 the bytecode follows */
	u16 code_name, code_file, code_table, code_first_line;
	u16 code_bytecode;	  /* before 3.11 */
	u16 code_first_traceable; /* from 3.11 */
	u16 code_version;	  /* from 3.12 */
	u16 code_copies;	  /* the threads' own copies of the bytecode, in free-threaded 3.14 */

	/* Objects in general, bytes and str */
	u16 object_type, object_length;
	u16 bytes_data;
	u16 text_state, text_kind_shift; /* the bits `compact` and `ascii` follow the three of the kind */
	u16 text_ascii_data, text_compact_data;
};

/* One process's interpreter, with the run-time addresses of _PyRuntime and PyCode_Type. */
struct ts_python_interpreter {
	u64 runtime, runtime_size, code_type;
	struct ts_python_layout layout;
};

/* The frame is the outermost of those that one call of the evaluation loop runs. */
#define TS_PYTHON_ENTRY 1

/* The key of a frame that stands for some that are not known. No code object's key is even. */
#define TS_PYTHON_UNKNOWN_KEY 2

/* A stack is an array of these, innermost first. One with key 0 only marks an entry. */
struct ts_python_frame {
	u64 key;	 /* of its code object */
	u32 instruction; /* a byte offset in the bytecode */
	u32 flags;
};

/* Longer names and line tables are cut. A walker with more room may raise the limit for tables. */
#define TS_PYTHON_NAME_BYTES 1024
#define TS_PYTHON_FILE_BYTES 4096
#ifndef TS_PYTHON_TABLE_BYTES
#define TS_PYTHON_TABLE_BYTES (58 * 1024)
#endif

enum ts_python_piece { TS_PYTHON_NAME, TS_PYTHON_FILE, TS_PYTHON_TABLE, TS_PYTHON_PIECES };

/*
 * All that naming a code object's lines takes. The bytes of the three pieces follow, unpadded. The key
 * is a hash of the rest, and of no address: Python reuses a freed object's address at once.
 */
struct ts_python_description {
	u64 key;
	u32 first_line, name_size;
	u32 file_size, table_size;
	u16 version;
	u8 name_width, file_width; /* the bytes of a character: 1, 2 or 4 */
	u32 cut_pieces;		   /* a bit for each enum ts_python_piece */
};

#define TS_PYTHON_DESCRIPTION_BYTES \
	(sizeof(struct ts_python_description) + TS_PYTHON_NAME_BYTES + TS_PYTHON_FILE_BYTES + TS_PYTHON_TABLE_BYTES)
