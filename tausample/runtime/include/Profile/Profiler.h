/* SPDX-License-Identifier: BSD-3-Clause */
/* The name under which older programs include TAU. */
#include "../TAU.h"
