/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The perf backend's reader of Python frames, as Python calls it.
 *
 * A thread reads the stacks of running threads from outside, on a clock of its own. A sample has the
 * exact instruction of each call of the evaluation loop (loops.h). Readings near it in time say which
 * code objects those lie in, and which Python frames have called them.
 */
#pragma once

#include "../../../../symbolize/python/layout.h"
#include "../../../../symbolize/unwind/batch.h"

enum ts_python_sample_kind { TS_PYTHON_RUNNING = 0, TS_PYTHON_FAULTS = 16 };

/* A sample to be joined. */
struct ts_python_sample {
	u64 time;
	u64 weight;
	/* If it gets Python frames, `callers` becomes the hash of a struct ts_python_pair. */
	u64 leaf, callers;
	u32 pid, tid;
	u32 kind;	  /* an enum ts_python_sample_kind */
	u32 keeps_frames; /* the interpreter's own frames tell it from other samples */
};

/* A chain of native callers together with a Python chain. */
struct ts_python_pair {
	u64 hash, callers, chain;
};

/* A stack of Python frames. In a buffer of chains, its struct ts_python_frame follow. */
struct ts_python_chain {
	u64 hash;
	u32 depth, is_whole;
};

struct ts_python_counts {
	u64 readings;
	u64 dropped;   /* readings that did not hold together */
	u64 skipped;   /* readings left out to keep the cost down */
	u64 cpu_time;  /* of the reader's thread */
	u64 samples;   /* those that are in Python */
	u64 unknown;   /* of them, those that have a frame with TS_PYTHON_UNKNOWN_KEY */
};

/* What has been seen for the first time. The taker releases the buffers. */
struct ts_python_news {
	struct ts_buffer descriptions;
	struct ts_buffer chains;
	struct ts_buffer pairs;
	struct ts_buffer refusals;	/* the pids, as u32, of processes that can no longer be read */
	struct ts_python_counts counts; /* since the start */
};

struct ts_python_reader;

/* `period` is that of the samples, in nanoseconds. Returns null, and sets errno, on failure. */
struct ts_python_reader *ts_python_reader_new(struct ts_loop_log *log, u64 period, u32 cpu_count);
void ts_python_reader_run(struct ts_python_reader *reader);
void ts_python_reader_stop(struct ts_python_reader *reader);
void ts_python_reader_free(struct ts_python_reader *reader);

/*
 * Has a process's threads read from now on. `memory_fd` is its /proc/PID/mem, which the reader takes
 * over; with -1 it uses process_vm_readv. `is_nested` says that it has a PID namespace of its own.
 */
void ts_python_watch(struct ts_python_reader *reader, u32 pid, const struct ts_python_interpreter *interpreter,
		     int memory_fd, u32 is_nested);
void ts_python_forget(struct ts_python_reader *reader, u32 pid);

/* These two never wait for a reading: a thread may be running Python, and any thread has run for a period. */
void ts_python_note_running(struct ts_python_reader *reader, u32 pid, u32 tid);
void ts_python_note_sample(struct ts_python_reader *reader);

/* Gives samples their Python frames, in place. */
void ts_python_join(struct ts_python_reader *reader, struct ts_python_sample *samples, u64 count);
/* Lets go of what only samples up to that time could need. */
void ts_python_end_batch(struct ts_python_reader *reader, u64 time);

/* Says when a thread was off the CPU, so that the readings from then explain no kernel time. */
void ts_python_note_waits(struct ts_python_reader *reader, u32 tid, const s64 *starts, const s64 *ends, u64 count);
/* Finds a Python chain for each of a thread's periods in the kernel, or else 0. */
void ts_python_place_kernel_time(struct ts_python_reader *reader, u32 pid, u32 tid, u64 since, u64 until,
				 u64 *chains, u64 count);

void ts_python_take(struct ts_python_reader *reader, struct ts_python_news *news);
/* Has descriptions, chains and pairs given out again when they are next met. */
void ts_python_send_again(struct ts_python_reader *reader);
