/* SPDX-License-Identifier: BSD-3-Clause */
/* Where the C libraries keep a thread's id, from its pthread_t. */
#pragma once

/* glibc's thread control block points to itself here too, and musl's only at its start. */
#define TS_GLIBC_PTHREAD_SELF 0x10
#define TS_GLIBC_PTHREAD_TID 0x2d0
#define TS_MUSL_PTHREAD_TID 0x30
