/* SPDX-License-Identifier: BSD-3-Clause */
/* The wrapper of syscall(), through which some libraries read, write and close. */
#include "io.h"

/* Older headers lack these. */
#define IO_URING_ENTER 426
#define CLOSE_RANGE 436
#define OPENAT2 437

enum effect { CLOSES = 1, CLOSES_RANGE, OPENS, DUPLICATES, SUBMITS };

/* What the system calls about I/O do, by their numbers. x86_64.c reads it too. */
const struct call_facts {
	u16 shape, effect;
} io_system_calls[IO_SYSTEM_CALLS] = {
	[SYS_read] = {AS_READ, 0},
	[SYS_readv] = {AS_READ, 0},
	[SYS_pread64] = {AS_READ, 0},
	[SYS_preadv] = {AS_READ, 0},
	[SYS_preadv2] = {AS_READ, 0},
	[SYS_write] = {AS_WRITE, 0},
	[SYS_writev] = {AS_WRITE, 0},
	[SYS_pwrite64] = {AS_WRITE, 0},
	[SYS_pwritev] = {AS_WRITE, 0},
	[SYS_pwritev2] = {AS_WRITE, 0},
	[SYS_sendto] = {AS_SEND, 0},
	[SYS_sendmsg] = {AS_SEND, 0},
	[SYS_sendmmsg] = {AS_SENDMMSG, 0},
	[SYS_recvfrom] = {AS_RECV, 0},
	[SYS_recvmsg] = {AS_RECVMSG, 0},
	[SYS_recvmmsg] = {AS_RECVMMSG, 0},
	[SYS_sendfile] = {AS_SENDFILE, 0},
	[SYS_copy_file_range] = {AS_COPY_FILE_RANGE, 0},
	[SYS_splice] = {AS_SPLICE, 0},
	[SYS_tee] = {AS_TEE, 0},
	[SYS_vmsplice] = {AS_VMSPLICE, 0},
	[SYS_close] = {0, CLOSES},
	[SYS_connect] = {0, CLOSES}, /* a socket is named by its peer */
	[CLOSE_RANGE] = {0, CLOSES_RANGE},
	[SYS_open] = {0, OPENS},
	[SYS_openat] = {0, OPENS},
	[OPENAT2] = {0, OPENS},
	[SYS_dup] = {0, DUPLICATES},
	[SYS_dup2] = {0, DUPLICATES},
	[SYS_dup3] = {0, DUPLICATES},
	[SYS_io_submit] = {0, SUBMITS},
	[IO_URING_ENTER] = {0, SUBMITS},
};

_Static_assert(sizeof(*io_system_calls) == 4, "x86_64.c knows this");

static void forget_closed(enum effect effect, const long *arguments)
{
	if (effect == CLOSES || effect == CLOSES_RANGE)
		forget_descriptors((u32)arguments[0], (u32)arguments[effect == CLOSES ? 0 : 1]);
}

FORWARDS long wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long (*real)(long, ...) = take_target();
	const long arguments[] = {a, b, c, d, e};
	struct call_facts call = io_system_calls[(u32)number];
	struct transfer transfer;

	if (call.shape)
		begin_shaped(&transfer, call.shape, arguments, RETURN_ADDRESS_PLACE);
	forget_closed(call.effect, arguments);
	long result = real(number, a, b, c, d, e, f);

	forget_closed(call.effect, arguments);
	if (call.shape)
		end_transfer(&transfer, bytes_moved(call.shape, arguments, result), CALLER);
	else if (call.effect == OPENS)
		forget_descriptor((int)result);
	else if (call.effect == DUPLICATES)
		copy_descriptor((int)a, (int)result);
	else if (call.effect == SUBMITS && result > 0 && io_counts() && is_measuring())
		ADD(io_counts()->calls_unseen, (u64)result);
	return result;
}
