/* SPDX-License-Identifier: BSD-3-Clause */
/* From an address in this process to its unwind rule. */
#pragma once

#include <stdbool.h>

#include "../../symbolize/unwind/rule.h"

/* A loaded file. */
struct object {
	const u8 *frame_index; /* its .eh_frame_hdr; null if it has none */
	const u8 *start, *end;
	u16 mark; /* the first 16 bits of its build id */
	bool is_loader;
};

/* Describes the loaded file that an address lies in. Returns false if there is none. */
bool find_object(u64 address, struct object *object);
/* Reads an address's rule from the unwind data in memory. Its kind is TS_RULE_NONE if there is none. */
struct ts_rule find_rule(const struct object *object, u64 address);
