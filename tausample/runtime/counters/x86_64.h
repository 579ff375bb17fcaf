/* SPDX-License-Identifier: BSD-3-Clause */
/* The x86-64 instruction that reads a performance counter. */
#pragma once

#include "layout.h"

static inline u64 read_counter_register(u32 number)
{
	u32 low, high;

	__asm__ volatile("rdpmc" : "=a"(low), "=d"(high) : "c"(number));
	return (u64)high << 32 | low;
}
