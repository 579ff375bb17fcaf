/* SPDX-License-Identifier: BSD-3-Clause */
/* An object's string constants. See constants.c. */
#pragma once

#include "../core/loaded.h"

/* Returns the part of an object that holds its string constants. */
struct text constants_of(const struct link_map *object);
/* Returns whether the bytes have a whole string, with its closing null. */
bool holds(struct text bytes, const char *string);
