/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The events that BPF and the runtime report under --trace. A test compares reader/trace.py with
 * this file.
 */
#pragma once

/*
 * Each event has a time and a subject, and some have a value and a detail. The comments list those
 * in order.
 */
enum ts_trace_kind {
	TS_TRACE_ENTER, /* subject: a context */
	TS_TRACE_LEAVE,
	TS_TRACE_SEND, /* these four: bytes; the peer above the tag; the communicator */
	TS_TRACE_RECEIVE,
	TS_TRACE_PUT,
	TS_TRACE_GET,
	TS_TRACE_WAIT,		 /* at its end: a context; its stack's ticket; its length */
	TS_TRACE_MARK,		 /* a USDT marker's value; its site */
	TS_TRACE_SYMMETRIC_HEAP, /* bytes */
	TS_TRACE_LEVEL,		 /* of the whole process: bytes; a name, or 0; a feature's letter */
	TS_TRACE_EVENT,	      /* a double; a name */
	TS_TRACE_LEAVE_OTHER, /* a context; the entry of the thread that was in it */
	TS_TRACE_MORE,	      /* in the runtime: the detail and value of the cell before */
};

/*
 * Returns how many eighths of a buffer may be in use for an event of this kind to be added. The end
 * of a call is reported only if its start was, and has the last eighth to itself. So a full buffer
 * loses whole calls, and it loses messages last.
 */
static inline u32 ts_trace_eighths(u32 kind)
{
	if (kind == TS_TRACE_LEAVE || kind == TS_TRACE_LEAVE_OTHER)
		return 8;
	return kind == TS_TRACE_SEND || kind == TS_TRACE_RECEIVE ? 7 : 6;
}
