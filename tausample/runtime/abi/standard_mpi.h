/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The standard ABI of MPI 5.0, which a libmpi_abi has. Handles are pointers, and predefined ones are
 * small numbers. A test compares this file with the header of such a library.
 */
#pragma once

#define STANDARD_NO_OP 0x3d
#define STANDARD_COMM_NULL 0x100
#define STANDARD_COMM_WORLD 0x101
#define STANDARD_COMM_SELF 0x102
#define STANDARD_BYTE 0x247
#define STANDARD_PROC_NULL (-3)
#define STANDARD_STATUS_BYTES 32
#define IS_PREDEFINED_HANDLE(handle) ((handle) < 0x1000)

/*
 * Returns the size of a predefined type, or 0. That of Fortran's default kinds is not known, because it
 * depends on the compiler's options.
 */
INLINE u32 standard_type_size(u64 type)
{
	/* A type of fixed size has the size's logarithm in its handle. */
	if ((type & ~0xbfULL) == 0x240)
		return 1 << (type >> 3 & 7);
	switch (type) {
	case 0x207: /* packed */
	case 0x238: /* C's bool */
	case 0x239: /* C++'s bool */
		return 1;
	case 0x208: /* short */
	case 0x20c: /* unsigned short */
		return 2;
	case 0x209: /* int */
	case 0x20d: /* unsigned */
	case 0x210: /* float */
	case 0x23c: /* wchar_t */
		return 4;
	case 0x22c: /* short and int */
		return 6;
	case 0x201 ... 0x203: /* MPI_Aint, MPI_Count and MPI_Offset */
	case 0x20a ... 0x20b: /* long and long long */
	case 0x20e ... 0x20f: /* the same, unsigned */
	case 0x212 ... 0x213: /* complex float */
	case 0x214:	      /* double */
	case 0x228:	      /* float and int */
	case 0x22b:	      /* two ints */
		return 8;
	case 0x229 ... 0x22a: /* double or long, and int */
		return 12;
	case 0x216 ... 0x217: /* complex double */
	case 0x220:	      /* long double */
		return 16;
	case 0x22d: /* long double and int */
		return 20;
	case 0x224 ... 0x225: /* complex long double */
		return 32;
	}
	return 0;
}
