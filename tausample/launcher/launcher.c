/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The `tausample` command. It notes what Python's start would destroy, and then becomes the Python
 * script that is installed beside it. It uses no C library, so one build runs on every system.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stddef.h>
#include <sys/resource.h>

#include "x86_64.h"

#include "signal_state.h"

#define SCRIPT "_tausample" /* see [project.scripts] in pyproject.toml */

static size_t length_of(const char *text)
{
	size_t length = 0;

	while (text[length])
		length++;
	return length;
}

static int begins_with(const char *text, const char *prefix)
{
	while (*prefix && *prefix == *text)
		prefix++, text++;
	return !*prefix;
}

/* Writes the script's path. It lies beside this program's own file, to which the command may be a link. */
static void find_script(char path[static PATH_MAX + sizeof(SCRIPT)], const char *called_as)
{
	long length = system_call(SYS_readlink, (long)"/proc/self/exe", (long)path, PATH_MAX, 0, 0);

	if (length < 0) /* there is no /proc */
		for (length = 0; length < PATH_MAX && called_as[length]; length++)
			path[length] = called_as[length];
	while (length && path[length - 1] != '/')
		length--;
	append_text(path + length, SCRIPT);
}

/*
 * Returns the descriptor of a copy of the environment in /proc's format, or -1. Where Python's path
 * is long or has a space, the script starts Python through sh, which drops, adds and reorders
 * variables.
 */
static long copy_environment(char **variables)
{
	struct rlimit file_size = {0, 0};
	rlim_t size = 0;
	long file, copy;

	for (char **each = variables; *each; each++)
		size += length_of(*each) + 1;
	system_call(SYS_getrlimit, RLIMIT_FSIZE, (long)&file_size, 0, 0, 0);
	if (size > file_size.rlim_cur) /* writing would raise SIGXFSZ */
		return -1;
	file = system_call(SYS_memfd_create, (long)"tausample-environment", 0, 0, 0, 0);
	if (file < 0)
		return -1;
	for (char **each = variables; *each; each++)
		size -= system_call(SYS_write, file, (long)*each, length_of(*each) + 1, 0, 0);
	/* It must not take the place of a closed standard stream. */
	copy = size ? -1 : system_call(SYS_fcntl, file, F_DUPFD, 3, 0, 0);
	system_call(SYS_close, file, 0, 0, 0, 0);
	return copy;
}

static void say(const char *text)
{
	system_call(SYS_write, 2, (long)text, length_of(text), 0, 0);
}

static void explain_failure(const char *script, long error)
{
	say("tausample: error: Cannot start ");
	say(script);
	say(error == -ENOENT ? ": it is missing, or its Python is. Install tausample again; to have "
			       "the command in another folder, link to it instead of copying it.\n"
	    : error == -E2BIG ? ": the arguments and the environment are too long. Shorten them.\n"
			      : ". Check that you may run it and its Python.\n");
}

void launch(long argc, char **argv)
{
	unsigned long blocked = block_ctrl_c();
	char **variables = argv + argc + 1, script[PATH_MAX + sizeof(SCRIPT)], state[INHERITED_BYTES];
	char *end = describe_signals(state, blocked);
	long copy = copy_environment(variables), count = 0;

	if (copy >= 0)
		append_hex(append_text(end, ","), copy);
	while (variables[count])
		count++;

	char *extended[count + 2], **last = extended;

	for (char **each = variables; *each; each++)
		if (!begins_with(*each, INHERITED_VARIABLE))
			*last++ = *each;
	last[0] = state;
	last[1] = NULL;
	find_script(script, argc ? argv[0] : "");
	explain_failure(script, system_call(SYS_execve, (long)script, (long)argv, (long)extended, 0, 0));
	system_call(SYS_exit, argc > 1 && begins_with(argv[1], "run") ? 125 : 2, 0, 0, 0, 0);
}
