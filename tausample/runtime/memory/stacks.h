/* SPDX-License-Identifier: BSD-3-Clause */
/* Stacks for the wrappers. All of this runs inside the program's calls of malloc. */
#pragma once

#include "../heap_calls.h"

#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

void walk_stack(const struct heap_call *call, struct path *path);
/* Once a library is closed, another may take its addresses. */
void forget_rules(void);
