/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The record of a fatal signal. A test compares bpf/signals.py with this file. */
#pragma once

#include "records.h"

enum ts_signal_flag {
	TS_SIGNAL_IS_CAUGHT = 1,     /* a handler has it, and may yet put things right */
	TS_SIGNAL_IS_FOR_OTHER = 2,  /* the thread only dies with its process */
	TS_SIGNAL_OVERFLOWED = 4,    /* the fault is past the end of the stack */
	TS_SIGNAL_JUMPED = 8,	     /* the fault is at the target of a call */
	TS_SIGNAL_OUT_OF_MEMORY = 16,
};

struct ts_signal {
	struct ts_event event;
	u64 ticket; /* identifies the sample that has its stack, as for a wait */
	u64 context, pc;
	u64 detail; /* the start of siginfo's union: a fault's address, or the sender's pid and uid */
	s32 code;
	u32 number, flags;
	u32 status; /* as wait() gives it; a handler can end the process in another way */
};
