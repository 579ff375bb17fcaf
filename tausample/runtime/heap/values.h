/* SPDX-License-Identifier: BSD-3-Clause */
/* The numbers by which the runtime and BPF tell the collector what a value of --memory is. */
#pragma once

/* The feature's letter. See core/features.h. */
#define TS_HEAP 'h'

/* The `subject` of a row of kind TS_HEAP, in its low byte. BPF's markers have those of timer edges. */
enum ts_memory_value {
	TS_MEMORY_ALLOCATE, /* for these two, the rest of it is an index in `sites` */
	TS_MEMORY_FREE,
	TS_MEMORY_IN_USE,
	TS_MEMORY_AT_ENTRY,
	TS_MEMORY_AT_EXIT,
	TS_MEMORY_INCREASE,
	TS_MEMORY_DECREASE,
	TS_MEMORY_CLASS, /* the rest have a name */
	TS_MEMORY_CLASS_IF_LISTED,
	TS_MEMORY_CLASS_LIVE,
	TS_MEMORY_NOT_TRACKED,
};
