/* SPDX-License-Identifier: BSD-3-Clause */
/* How the functions of TAU's API are defined, and what its C and Fortran forms share. */
#pragma once

#include "../core/runtime.h"

struct tau_function {
	const char *name;
	const void *function;
};

/* Defines a function of TAU's API, which is not exported. build_native.py finds these by name. */
#define TAU_FUNCTION(result, name, ...)                                                                \
	static result implementation_##name(__VA_ARGS__);                                                         \
	static __attribute__((used, section("tausample_tau_functions"))) struct tau_function row_##name = { \
		#name, implementation_##name};                                                                    \
	static result implementation_##name(__VA_ARGS__)

/* api.c */

void enable_groups(u64 bits, bool is_enabled);
void enable_group_named(struct text group, bool is_enabled);

/* python_path.c */

struct family;
struct link_map;

/* Returns the functions to intercept in an object that is a Python interpreter; null for any other. */
const struct family *python_path_family_for(const struct link_map *object);
