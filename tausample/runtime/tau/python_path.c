/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Lets CPython import `pytau` and `tau`. A job may test or replace PYTHONPATH, so that is not set:
 * the interpreter's own getenv is answered instead, once. ../tau-python/start does the rest.
 */
#include "../guest/guest.h"
#include "../redirect/redirect.h"

#include "tau.h"

#include <fcntl.h>
#include <sys/mman.h>

/* Beside the folder of the preloaded library. */
#define START_FOLDER "tau-python/start"
#define READABLE 4 /* R_OK */

/*
 * CPython's start reads this just before PYTHONPATH. A program that has the interpreter linked in
 * may read PYTHONPATH for itself too, and gets the truth.
 */
#define VARIABLE_BEFORE "PYTHONMALLOCSTATS"

/* Returns the length of a path's part before its last two names, with the slash. */
static size_t above_folder(struct text path)
{
	int slashes = 0;

	while (path.length && (slashes += path.start[path.length - 1] == '/') < 2)
		path.length--;
	return path.length;
}

/* text_of() would cut a long path short. */
static struct text whole_text(const char *string)
{
	struct text text = {string, 0};

	while (string && string[text.length])
		text.length++;
	return text;
}

static char *append(char *end, struct text text)
{
	for (size_t at = 0; at < text.length; at++)
		*end++ = text.start[at];
	return end;
}

/* Returns `value` with our folder in front, or as it is if the folder cannot be read. */
static const char *with_start_folder(const char *value)
{
	struct text library = whole_text(object_at((u64)&with_start_folder)->l_name), rest = whole_text(value);
	struct text above = {library.start, above_folder(library)};
	long size = (long)(above.length + sizeof(START_FOLDER ":") + rest.length);
	long address = system_call6(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (address < 0)
		return value;
	char *path = (char *)address, *end = append(append(path, above), text_of(START_FOLDER));

	if (!above.length || system_call(SYS_faccessat, AT_FDCWD, address, READABLE, 0, 0)) {
		system_call(SYS_munmap, address, size, 0, 0, 0);
		return value;
	}
	/* An empty entry would stand for the working directory. */
	if (rest.length)
		append(append(end, text_of(":")), rest);
	return path;
}

static FORWARDS const char *answer(const char *name)
{
	static bool is_starting;
	const char *(*real)(const char *) = take_target(), *value = real(name);

	if (is_same_text(name, VARIABLE_BEFORE))
		is_starting = true;
	if (!is_starting || !is_same_text(name, "PYTHONPATH"))
		return value;
	is_starting = false;
	return may_make_system_calls() ? with_start_folder(value) : value;
}

static const void *wrapper_for(const char *name)
{
	return is_same_text(name, "getenv") ? answer : NULL;
}

const struct family *python_path_family_for(const struct link_map *object)
{
	static const struct family family = {.wrapper_for = wrapper_for};

	/* That function came with 3.9. */
	return symbol_in(object, "PyFrame_GetCode") ? &family : NULL;
}
