/* SPDX-License-Identifier: BSD-3-Clause */
/* Wrappers of the functions that move bytes through a descriptor: read, write, send and their kin. */
#include "io.h"

#include "../guest/guest.h"

#include <fcntl.h>
#include <sys/socket.h>

/* Returns the argument whose number is in the four bits of `shape` from `shift` on, or `otherwise`. */
INLINE int argument_in(enum shape shape, u32 shift, const long *arguments, int otherwise)
{
	u32 number = shape >> shift & 15;

	return number ? (int)arguments[number - 1] : otherwise;
}

void begin_shaped(struct transfer *transfer, enum shape shape, const long *arguments, u64 sp)
{
	int source = argument_in(shape, 0, arguments, -1), sink = argument_in(shape, 4, arguments, -1);

	if (argument_in(shape, 8, arguments, 0) & MSG_PEEK)
		source = -1;
	if (shape & GOES_EITHER_WAY && may_still_make_system_calls()) {
		if ((system_call(SYS_fcntl, source, F_GETFL, 0, 0, 0) & O_ACCMODE) == O_RDONLY)
			sink = -1;
		else
			source = -1;
	} else if (shape & GOES_EITHER_WAY) {
		source = -1; /* nearly every use is a write */
	}
	begin_transfer(transfer, source, sink, shape & IS_IN_PROC, sp);
}

long bytes_moved(enum shape shape, const long *arguments, long result)
{
	if (!(shape & COUNTS_MESSAGES))
		return result;
	const struct mmsghdr *messages = (void *)arguments[1];
	long bytes = 0;

	for (int index = 0; index < (int)result; index++)
		bytes += messages[index].msg_len;
	return bytes;
}

#define TRANSFER(name, shape, bytes)                                              \
	static FORWARDS long name(long a, long b, long c, long d, long e, long f) \
	{                                                                         \
		any_function real = take_target();                                \
		const long arguments[] = {a, b, c, d, e};                         \
		struct transfer transfer;                                         \
                                                                                  \
		begin_shaped(&transfer, shape, arguments, RETURN_ADDRESS_PLACE);  \
		long result = real(a, b, c, d, e, f);                             \
                                                                                  \
		end_transfer(&transfer, bytes, CALLER);                           \
		return result;                                                    \
	}

TRANSFER(wrap_read, AS_READ, result)
TRANSFER(wrap_write, AS_WRITE, result)
TRANSFER(wrap_send, AS_SEND, result)
TRANSFER(wrap_sendmmsg, AS_SENDMMSG, bytes_moved(AS_SENDMMSG, arguments, result))
TRANSFER(wrap_recv, AS_RECV, result)
TRANSFER(wrap_recv_chk, AS_RECV_CHK, result)
TRANSFER(wrap_recvmsg, AS_RECVMSG, result)
TRANSFER(wrap_recvmmsg, AS_RECVMMSG, bytes_moved(AS_RECVMMSG, arguments, result))
TRANSFER(wrap_sendfile, AS_SENDFILE, result)
TRANSFER(wrap_copy_file_range, AS_COPY_FILE_RANGE, result)
TRANSFER(wrap_splice, AS_SPLICE, result)
TRANSFER(wrap_tee, AS_TEE, result)
TRANSFER(wrap_vmsplice, AS_VMSPLICE, result)
TRANSFER(wrap_eventfd_read, AS_READ, (int)result ? 0 : sizeof(u64))
TRANSFER(wrap_eventfd_write, AS_WRITE, (int)result ? 0 : sizeof(u64))

const void *transfer_wrapper_for(const char *name)
{
	static const struct named_wrapper wrappers[] = {
		{"read", wrap_read},
		{"read_chk", wrap_read},
		{"read_nocancel", wrap_read},
		{"readv", wrap_read},
		{"pread", wrap_read},
		{"pread_chk", wrap_read},
		{"pread64", wrap_read},
		{"pread64_chk", wrap_read},
		{"preadv", wrap_read},
		{"preadv64", wrap_read},
		{"preadv2", wrap_read},
		{"preadv64v2", wrap_read},
		{"write", wrap_write},
		{"write_nocancel", wrap_write},
		{"writev", wrap_write},
		{"pwrite", wrap_write},
		{"pwrite64", wrap_write},
		{"pwritev", wrap_write},
		{"pwritev64", wrap_write},
		{"pwritev2", wrap_write},
		{"pwritev64v2", wrap_write},
		{"send", wrap_send},
		{"sendto", wrap_send},
		{"sendmsg", wrap_send},
		{"sendmmsg", wrap_sendmmsg},
		{"recv", wrap_recv},
		{"recvfrom", wrap_recv},
		{"recv_chk", wrap_recv_chk},
		{"recvfrom_chk", wrap_recv_chk},
		{"recvmsg", wrap_recvmsg},
		{"recvmmsg", wrap_recvmmsg},
		{"sendfile", wrap_sendfile},
		{"sendfile64", wrap_sendfile},
		{"copy_file_range", wrap_copy_file_range},
		{"splice", wrap_splice},
		{"tee", wrap_tee},
		{"vmsplice", wrap_vmsplice},
		{"eventfd_read", wrap_eventfd_read},
		{"eventfd_write", wrap_eventfd_write},
	};

	return wrapper_among(wrappers, COUNT_OF(wrappers), name);
}
