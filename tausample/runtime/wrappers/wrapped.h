/* SPDX-License-Identifier: BSD-3-Clause */
/* Timers around the calls that a wrapper passes on to a library. */
#pragma once

#include "../core/runtime.h"

/* All three need a thread that has entered the runtime. open_wrapped() returns null if it opened no timer. */
struct ts_total *open_wrapped(struct thread *thread, struct name *name, struct caller caller);
void close_wrapped(struct thread *thread, struct ts_total *opened);
/* Opens a wrapper's timer that is filed under a context of another thread. */
void open_wrapped_under(struct thread *thread, struct name *name, u64 parent, bool is_new_call);
