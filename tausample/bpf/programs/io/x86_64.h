/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The system calls of x86-64 that move bytes, and where their arguments are. */
#pragma once

#include <asm/unistd_64.h>

#include "../x86_64.h"

/* Arguments count from 1, and 0 is none. */
#define READS(argument) (argument)
#define WRITES(argument) ((argument) << 4)
#define FLAGS_IN(argument) ((argument) << 8)
#define COUNTS_MESSAGES (1 << 12)
#define GOES_EITHER_WAY (1 << 13)
#define OPENS (1 << 14)
#define CONNECTS (1 << 15)
#define IS_ASYNCHRONOUS (1 << 16)
#define MOVES_BYTES 0xff

#define MESSAGE_BYTES 64 /* struct mmsghdr */
#define MESSAGE_LENGTH_OFFSET 56

/* Returns what a system call does, in the bits above; 0 if it has nothing to do with I/O. */
INLINE u32 shape_of_call(u64 number)
{
	switch (number) {
	case __NR_read: case __NR_pread64: case __NR_readv: case __NR_preadv: case __NR_preadv2:
		return READS(1);
	case __NR_write: case __NR_pwrite64: case __NR_writev: case __NR_pwritev: case __NR_pwritev2:
	case __NR_sendto: case __NR_sendmsg:
		return WRITES(1);
	case __NR_recvfrom:
		return READS(1) | FLAGS_IN(4);
	case __NR_recvmsg:
		return READS(1) | FLAGS_IN(3);
	case __NR_recvmmsg:
		return READS(1) | FLAGS_IN(4) | COUNTS_MESSAGES;
	case __NR_sendmmsg:
		return WRITES(1) | COUNTS_MESSAGES;
	case __NR_sendfile:
		return WRITES(1) | READS(2);
	case __NR_splice: case __NR_copy_file_range:
		return READS(1) | WRITES(3);
	case __NR_tee: /* it leaves the bytes to be read */
		return WRITES(2);
	case __NR_vmsplice:
		return READS(1) | WRITES(1) | GOES_EITHER_WAY;
	case __NR_open: case __NR_creat: case __NR_openat: case __NR_openat2: case __NR_open_by_handle_at:
		return OPENS;
	case __NR_connect:
		return CONNECTS;
	case __NR_io_submit: case __NR_io_uring_enter:
		return IS_ASYNCHRONOUS;
	}
	return 0;
}

INLINE u64 call_argument(const struct machine_registers *registers, u32 argument)
{
	u64 first = ONCE(registers->di), second = ONCE(registers->si), third = ONCE(registers->dx);
	u64 fourth = ONCE(registers->r10);

	return argument == 1 ? first : argument == 2 ? second : argument == 3 ? third : fourth;
}

/* Whether the thread is in a 32-bit system call. Those have other numbers. */
INLINE int is_in_32_bit_call(void)
{
	return bpf_get_current_task_btf()->thread_info.status & 2; /* TS_COMPAT */
}
