/* SPDX-License-Identifier: BSD-3-Clause */
/* The log of threads' start routines. sampler/sources/short_threads/start_log.py reads it. */
#pragma once

#include "../redirect/redirect.h"

#define LOG_THREAD_STARTS 's' /* the collector's request */

/* Returns the family that logs the threads which an object starts, or null if it is to be left alone. */
const struct family *thread_family_for(const struct link_map *object);
/*
 * Takes in the objects from `first` on, which are new. Returns the C++ library if one of them is the
 * first to use std::thread, so that the library has yet to be redirected.
 */
const struct link_map *take_on_cpp_threads(const struct link_map *first);

/* cpp_threads.c */

#define MOST_CALLABLES 4

/* What a thread will run, in the program's own terms. */
struct thread_body {
	u64 function;
	/* If `function` only calls a pointer, the first of these that points to code is that pointer. */
	u64 callables[MOST_CALLABLES];
};

bool is_unused_cpp_library(const struct link_map *object);
/* Fills in `body` if `caller`, which is creating a thread with this argument, is std::thread. */
void describe_cpp_thread(const void *caller, const void *argument, struct thread_body *body);
