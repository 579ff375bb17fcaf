/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes events for --trace. Call these only if TRACES, from a thread that has entered the runtime. */
#pragma once

#include "../abi/trace_kinds.h"
#include "runtime.h"

#define TRACES UNLIKELY(process.trace)

/* Returns false if the event was not written. */
bool trace_event(struct thread *thread, u32 kind, u64 ticks, u64 subject, u64 value, u32 detail);
void trace_entry(struct thread *thread, struct ts_total *row, u64 ticks, bool is_measured);
void trace_exit(struct thread *thread, struct ts_total *row, u64 ticks);
/* trace_exit() for a row of another thread, which has the index `entry`. */
void trace_exit_of(struct thread *thread, u32 entry, struct ts_total *row, u64 ticks);
