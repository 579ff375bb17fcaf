/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Reports a message's size, the time spent waiting for it, and its event in the trace. */
#pragma once

#include "arguments.h"

#define SHORTEST_WAIT 4096 /* ticks; less is only the transfer */

INLINE void trace_message(struct ts_call *call, u32 kind, u64 bytes, s32 peer, s32 tag, s32 communicator)
{
	trace_call(call, kind, call->is_size_unknown ? (u64)TS_NO_SIZE : bytes, (u64)(u32)peer << 32 | (u32)tag,
		   communicator);
}

INLINE void report_size(struct ts_call *call, u32 what, s32 peer, u64 bytes)
{
	count_bytes(call, call->is_size_unknown ? 0 : bytes);
	report(call, call->is_size_unknown ? TS_IS_SIZE_UNKNOWN : what, peer, bytes);
}

INLINE int has_waited(const struct ts_call *call)
{
	return HAS(BLOCKS) && call->elapsed >= SHORTEST_WAIT;
}

INLINE void report_wait(struct ts_call *call, s32 peer, u32 sharers)
{
	if (has_waited(call) && peer >= 0 && sharers)
		report(call, TS_IS_WAITED, peer, call->elapsed / sharers);
}
