/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The programs behind --io. Each transfer is summed in a row for its thread, timer and file. */
#pragma once

#include "../../../runtime/abi/own_reads.h"
#include "file_names.h"
#include "../kernel_events.h"
#include "x86_64.h"

#define MSG_PEEK 2
#define FMODE_WRITE 2
/* In bytes a second. Only a write to /dev/null gets there, and its squares must fit. */
#define HIGHEST_RATE (1ULL << 50)

/* The call that a thread is in. Another thread may close its descriptors before it returns. */
struct io_call {
	u64 start;
	u64 source, sink;
	u32 thread, number;
};

MAP(ts_io_calls, ARRAY, u32, struct io_call, 1, 0);
MAP(ts_io_rows, ARRAY, u32, struct ts_io_row, 1, BPF_F_MMAPABLE);
MAP(ts_io_index, HASH, struct ts_io_key, u32, 1, BPF_F_NO_PREALLOC);
KEYLESS_MAP(ts_free_io_rows, QUEUE, sizeof(u32), 1);

INLINE void add_wide(u64 *sum, u64 low, u64 high)
{
	sum[0] += low;
	sum[1] += high + (sum[0] < low);
}

GLOBAL int ts_add_to_series(struct ts_io_series *series, u64 value)
{
	if (!series)
		return 0;
	if (!series->count++)
		series->first = series->min = value;
	if (value < series->min)
		series->min = value;
	if (value > series->max)
		series->max = value;
	u64 distance = value > series->first ? value - series->first : series->first - value;
	u64 low = (u32)distance, high = distance >> 32;

	add_wide(series->sum, value, 0);
	add_wide(series->squares, low * low, high * high);
	add_wide(series->squares, low * high << 33, low * high >> 31);
	return 0;
}

INLINE u32 known_io_row(const struct ts_io_key *key)
{
	const u32 *index = bpf_map_lookup_elem(&ts_io_index, key);

	return index ? *index : 0;
}

INLINE u32 new_io_row(struct ts_io_state *state, struct ts_io_key *key)
{
	u32 index;

	/* The last rows are kept for sums by timer alone. */
	if (state->rows_made - state->rows_freed > TS_MAX_IO_ROWS / 8 * 7) {
		key->name = TS_IO_OTHER_FILES;
		if ((index = known_io_row(key)))
			return index;
	}
	index = allocate(&ts_io_rows, &ts_free_io_rows, &state->last_row);
	struct ts_io_row *row = element(&ts_io_rows, index);

	if (!index || !row)
		return 0;
	__sync_fetch_and_add(&state->rows_made, 1);
	row->key = *key;
	/* If this fails, the row serves one call and is freed like any idle one. */
	bpf_map_update_elem(&ts_io_index, key, &index, BPF_ANY);
	return index;
}

/*
 * Adds a transfer to its row. A call whose time is unknown, as when it began before the attach, counts
 * only its bytes.
 */
GLOBAL int ts_add_transfer(const struct ts_io_key *place, u64 bytes, u64 nanoseconds)
{
	struct ts_io_state *state = element(&ts_io_state, 0);

	if (!place || !state || !place->name)
		return 0;
	struct ts_io_key key = *place;
	u32 index = known_io_row(&key) ?: new_io_row(state, &key);
	struct ts_io_row *row = element(&ts_io_rows, index);

	if (!index || !row) {
		__sync_fetch_and_add(&state->io_calls_lost, 1);
		return 0;
	}
	ts_add_to_series(&row->bytes, bytes);
	if (nanoseconds) {
		u64 rate = bytes * 1000000000 / nanoseconds;

		ts_add_to_series(&row->nanoseconds, nanoseconds);
		ts_add_to_series(&row->bytes_per_second, rate < HIGHEST_RATE ? rate : HIGHEST_RATE);
	}
	u64 check = 0;

#pragma unroll
	for (u32 word = 0; word < __builtin_offsetof(struct ts_io_row, check) / sizeof(u64); word++)
		check += ((u64 *)row)[word];
	ONCE(row->check) = check;
	return 0;
}

INLINE void name_ends(struct io_call *call, const struct machine_registers *registers, u32 shape, u32 program)
{
	u32 reads = shape & 15, writes = shape >> 4 & 15, flags = shape >> 8 & 15;

	if (shape & GOES_EITHER_WAY) {
		struct file *file = file_at(call_argument(registers, reads));

		if (KERNEL_READ(file, f_mode) & FMODE_WRITE)
			reads = 0;
		else
			writes = 0;
	}
	if (flags && call_argument(registers, flags) & MSG_PEEK)
		reads = 0;
	call->source = reads ? name_of_descriptor(call_argument(registers, reads), program) : TS_IO_NO_NAME;
	call->sink = writes ? name_of_descriptor(call_argument(registers, writes), program) : TS_IO_NO_NAME;
}

struct messages {
	u64 address, bytes;
};

static long add_message(u32 index, struct messages *messages)
{
	u32 length = 0;

	bpf_probe_read_user(&length, sizeof(length), messages->address + index * MESSAGE_BYTES + MESSAGE_LENGTH_OFFSET);
	messages->bytes += length;
	return 0;
}

INLINE u64 bytes_in_messages(u64 address, u64 count)
{
	struct messages messages = {address, 0};

	bpf_loop(count, add_message, &messages, 0);
	return messages.bytes;
}

SECTION("tp_btf/sys_enter") int ts_io(u64 *arguments)
{
	u32 shape = shape_of_call(arguments[1]);
	const struct tracee *tracee = shape & MOVES_BYTES ? measured_tracee() : NULL;
	struct io_call *call = tracee ? element(&ts_io_calls, tracee->slot) : NULL;

	OPAQUE(shape); /* or the compiler makes a path for each call, and the verifier follows them all */
	if (!tracee || !call || is_in_32_bit_call() || call_argument((void *)arguments[0], 4) == TS_OWN_READ)
		return 0;
	name_ends(call, (void *)arguments[0], shape, 0);
	call->thread = tracee->id, call->number = arguments[1];
	call->start = read_clock(tracee).measured;
	return 0;
}

SECTION("tp_btf/sys_exit") int ts_io_end(u64 *arguments)
{
	const struct machine_registers *registers = (void *)arguments[0];
	u32 shape = shape_of_call(registers->orig_ax);
	const struct tracee *tracee = shape ? measured_tracee() : NULL;
	s64 result = arguments[1];

	if (!tracee || is_in_32_bit_call())
		return 0;
	struct moment now = read_clock(tracee);
	struct io_call *call = element(&ts_io_calls, tracee->slot);
	struct ts_io_state *state = element(&ts_io_state, 0);

	if (!call || !state)
		return 0;
	int was_entered = call->thread == tracee->id && call->number == registers->orig_ax;

	call->thread = 0;
	if (shape & CONNECTS || (shape & OPENS && result >= 0))
		forget_descriptor(shape & OPENS ? (u64)result : call_argument(registers, 1));
	if (result <= 0 || !now.counts)
		return 0;
	if (shape & IS_ASYNCHRONOUS)
		__sync_fetch_and_add(&state->io_calls_unseen, result);
	if (!(shape & MOVES_BYTES) || call_argument(registers, 4) == TS_OWN_READ)
		return 0;
	if (!was_entered)
		name_ends(call, registers, shape, 1);
	u64 bytes = shape & COUNTS_MESSAGES ? bytes_in_messages(call_argument(registers, 2), result) : result;
	u64 time = was_entered && now.measured > call->start ? now.measured - call->start : 0;
	/* The context is the program's timer, and not the system call's timer under --kernel. */
	struct ts_io_key key = {context_at(tracee, registers->sp), call->source, 0, tracee->id};

	ts_add_transfer(&key, bytes, time);
	key.name = call->sink, key.is_write = 1;
	ts_add_transfer(&key, bytes, time);
	return 0;
}
