/* SPDX-License-Identifier: BSD-3-Clause */
/* How the runtime names itself to Kokkos as its tool. See kokkos_variables.c. */
#pragma once

#include "../redirect/redirect.h"

/* Looks for a tool among the program's arguments. */
void note_kokkos_options(int argc, char **argv);
/* Returns the family that answers the object's getenv calls, or null unless it may hold Kokkos. */
const struct family *kokkos_family_for(const struct link_map *object);
