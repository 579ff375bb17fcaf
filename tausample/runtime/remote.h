/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#define COLLECTOR_VARIABLE "TAUSAMPLE_COLLECTOR="
/* In place of its value's first character: this process is out of that collector's reach. */
#define NO_COLLECTOR '!'

/* For a program of which nothing has run yet. It may start it anew, and then does not return. */
__attribute__((visibility("hidden"))) void follow_launcher(int argc, char **argv, char **variables);
