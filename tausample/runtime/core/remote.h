/* SPDX-License-Identifier: BSD-3-Clause */
/* The environment variable that names the collector, and how a rank on another node finds its own. */
#pragma once

#define COLLECTOR_VARIABLE "TAUSAMPLE_COLLECTOR="
/* In place of its value's first character: this process is out of that collector's reach. */
#define NO_COLLECTOR '!'

/* The fields of that value, which is a runtime.Address. */
enum field { NAME, HOST, PID, LAUNCHER_ENVIRONMENT, REQUESTS };

static inline const char *start_of_field(const char *address, enum field field)
{
	while (*address && field)
		field -= *address++ == ',';
	return address;
}

/*
 * Finds a collector for a rank that has none in reach. Call it before any of the program has run:
 * it may start the program anew, and then does not return.
 */
__attribute__((visibility("hidden"))) void follow_launcher(int argc, char **argv, char **variables);
