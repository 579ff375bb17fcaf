/* SPDX-License-Identifier: BSD-3-Clause */
/* What the redirection of imports needs of PerfStubs. See perfstubs_greeting.c. */
#pragma once

#include "../redirect/redirect.h"

/* Returns the family that keeps an object's copy of PerfStubs quiet, or null if it has none that prints. */
const struct family *perfstubs_family_for(const struct link_map *object);
