/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* How BPF tells the runtime's reading of /proc from the program's own reads. */
#pragma once

/*
 * The runtime passes this as the fourth argument of read, which the kernel ignores. The close that
 * follows clears the register, so that no later call of the program's has the mark.
 */
#define TS_OWN_READ 0x74617573616d706cL
