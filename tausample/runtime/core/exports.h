/* SPDX-License-Identifier: BSD-3-Clause */
/* The functions that the runtime exports because they are a tool's to define. See exports.c. */
#pragma once

#include "runtime.h"

/* Where an export's calls go. JUMP_THROUGH knows the first two fields. */
struct binding {
	void *target;
	u64 is_own;
	void *own;
	const char *name;
};

/* Defines a function that a program or library looks for, because it is a tool's to define. */
#define EXPORT(result, name, ...)                                                               \
	static __attribute__((used)) result implementation_##name(__VA_ARGS__);                            \
	static __attribute__((used)) struct binding binding_##name = {0, 0, implementation_##name, #name}; \
	JUMP_THROUGH(#name, "binding_" #name, "implementation_" #name);                                    \
	static result implementation_##name(__VA_ARGS__)

/* Returns the function that an export's call from `caller` should reach, and keeps it if that will last. */
void *bind_export(struct binding *binding, u64 caller);
/* Returns whether another loaded object has a strong definition of a function. */
bool is_defined_elsewhere(const char *name);
