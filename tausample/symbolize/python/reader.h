/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the Python stack of a thread that stands still, as reading.py calls it. */
#pragma once

#include "../unwind/containers.h"
#include "layout.h"

/* Copies a page of the target, and returns nonzero on failure. */
typedef int (*ts_python_page_reader)(u64 address, void *into);

struct ts_python_reading {
	struct ts_python_interpreter interpreter;
	ts_python_page_reader read_page; /* if null, process_vm_readv is used */
	s32 tid;
	u32 own_tid; /* as the thread's PID namespace numbers it */
	/* The results. Release the buffer with ts_release. */
	struct ts_buffer descriptions;
	u64 depth;
	struct ts_python_frame frames[TS_PYTHON_MAX_FRAMES];
};

/* Returns an enum ts_python_result. A thread that runs no Python has a whole stack of no frames. */
int ts_python_read_stack(struct ts_python_reading *reading);

/* Returns the key that a description's contents give. Its pieces must follow it. */
u64 ts_python_key_of(const void *description);
