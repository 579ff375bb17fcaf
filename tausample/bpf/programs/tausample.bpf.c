/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The programs share maps, so they are one object. */
#include "io.h"
#include "kernel_events.h"
#include "library_calls.h"
#include "members.h"
#include "sample.h"
#include "timers.h"

char ts_license[] SECTION("license") = "Dual BSD/GPL";
