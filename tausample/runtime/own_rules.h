/* SPDX-License-Identifier: BSD-3-Clause */
/* From an address in this process to its unwind rule. Both of our libraries compile these. */
#pragma once

#include <stdbool.h>

#include "../symbolize/unwind/rule.h"

/* A loaded file. */
struct object {
	const u8 *frame_index; /* its .eh_frame_hdr; null if it has none */
	const u8 *start, *end;
	u16 mark; /* of its build id */
	bool is_loader;
};

bool find_object(u64 address, struct object *object);
/* From the unwind data as it lies in memory. The kind is TS_RULE_NONE where there is none. */
struct ts_rule find_rule(const struct object *object, u64 address);
