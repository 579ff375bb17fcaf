/* SPDX-License-Identifier: BSD-3-Clause */
/* What the wrappers of MPI tell the measurement of waiting. */
#pragma once

#include "../core/runtime.h"

#include "layout.h"

/* A finished call that may have waited. */
struct blocking_call {
	u64 context, ticks, bytes;
	u64 group, number; /* as in struct ts_logged_call; `group` is 0 if the call cannot be matched */
	u32 members;
	enum ts_awaited awaited;
};

/* Adds the call to the row for its call site and size, and logs it if it is among those chosen. */
void record_blocking_call(struct thread *thread, const struct blocking_call *call);
