/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Reports the bytes and the rate of MPI-IO's reads and writes. */
#pragma once

#include "reports.h"

SHARED int ts_used_file(struct ts_call *call)
{
	if (!call)
		return 0;
	int writes = call->shape.action == TS_DO_WRITE;
	u64 bytes = ignores_status(call) ? posted_bytes(call) : status_at(call, 0).bytes;

	report_size(call, TS_IS_FILE_READ + writes, 0, bytes);
	if (HAS(BLOCKS) && bytes && call->elapsed)
		report(call, TS_IS_READ_RATE + writes, 0, (bytes << TS_RATE_BITS) / call->elapsed);
	return 0;
}
