/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Reports OpenSHMEM's allocations and frees, and the bytes in use. */
#pragma once

#include "arguments.h"

SHARED int ts_used_heap(struct ts_call *call)
{
	if (!call)
		return 0;
	u64 bytes = call->shape.other_count ? ARGUMENT(other_count) * (call->shape.count ? ARGUMENT(count) : 1) : 0;
	struct ts_memo *heap = memo_for(call, TS_KEY_HEAP, 1), *block;

	if (!heap || (bytes && !call->result))
		return 0;
	if (call->shape.buffer && (block = memo_for(call, ARGUMENT(buffer), 0)) && block->bytes) {
		report(call, TS_IS_FREED, 0, block->bytes);
		heap->bytes -= block->bytes;
		block->bytes = 0;
	}
	if (bytes) {
		report(call, TS_IS_ALLOCATED, 0, bytes);
		if ((block = memo_for(call, call->result, 1)))
			heap->bytes += block->bytes = bytes;
	}
	report(call, TS_IS_HEAP_USED, 0, heap->bytes);
	if (TRACES)
		trace_call(call, TS_TRACE_SYMMETRIC_HEAP, heap->bytes, 0, 0);
	return 0;
}
