/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Wrappers for the loader's own functions. dlsym gives a stub where an import slot would hold one,
 * which is how ctypes, cffi and Julia are timed. dladdr sees through a stub to its function, and
 * dlopen looks for libraries whose _init has not told us of them.
 */
#include "redirect.h"

#include <dlfcn.h>

struct lookup {
	const char *name;
	void *found;
};

static bool depends_on_caller(const void *handle)
{
	return handle == RTLD_DEFAULT || handle == RTLD_NEXT;
}

static void intercept_found(void *data, struct list_changes changes)
{
	struct lookup *lookup = data;
	const struct family *families[MOST_FAMILIES];

	list_families(families);
	lookup->found = intercepted(families, lookup->name, lookup->found);
}

/* For dlsym and dlvsym. */
static FORWARDS void *look_up(void *handle, const char *name, const char *version)
{
	void *(*real)(void *, const char *, const char *) = take_target();
	struct lookup lookup = {name, NULL};

	if (depends_on_caller(handle))
		lookup.found = call_as_from(__builtin_return_address(0), real, handle, name, version);
	else
		lookup.found = real(handle, name, version);
	if (lookup.found)
		with_objects_held(intercept_found, &lookup);
	return lookup.found;
}

static __attribute__((noinline)) bool is_intercepted(const char *name)
{
	const struct family *families[MOST_FAMILIES];

	list_families(families);
	for (const struct family **family = families; *family; family++)
		if ((*family)->wrapper_for(name))
			return true;
	return false;
}

/* Nearly every lookup is for some other name, and goes on with no trace of us on the stack. */
static void *entry_for_lookup(const u64 *arguments, const void *caller)
{
	const char *name = (const char *)arguments[1];

	catch_up_with_loader();
	if (!name || !is_intercepted(name) || (depends_on_caller((void *)arguments[0]) && !can_call_as_from(caller)))
		return pass_on;
	return call_wrapper;
}

static const void *lookup_wrapper_for(const char *name)
{
	return is_same_text(name, "dlsym") || is_same_text(name, "dlvsym") ? look_up : NULL;
}

const struct family lookup_family = {.wrapper_for = lookup_wrapper_for, .entry_for_call = entry_for_lookup};

/* For dladdr and dladdr1. Programs find a library's folder from the address of one of its functions. */
static FORWARDS int describe_address(const void *address, void *description, void *more, int flags)
{
	int (*real)(const void *, void *, void *, int) = take_target();

	for (const struct redirect *redirect; (redirect = redirect_behind(address)) && redirect->family;)
		address = redirect->target;
	return real(address, description, more, flags);
}

static const void *address_wrapper_for(const char *name)
{
	return is_same_text(name, "dladdr") || is_same_text(name, "dladdr1") ? describe_address : NULL;
}

const struct family address_family = {.wrapper_for = address_wrapper_for};

static FORWARDS void *open_library(const char *path, int flags)
{
	void *(*real)(const char *, int) = take_target();
	void *handle = real(path, flags);

	if (handle)
		catch_up_with_loader();
	return handle;
}

/* A bare name and $ORIGIN are looked for from the caller's file, so those must come straight from it. */
static void *entry_for_opening(const u64 *arguments, const void *caller)
{
	bool has_slash = false;

	for (const char *next = (const char *)arguments[0]; next && *next; next++) {
		if (*next == '$')
			return pass_on;
		has_slash |= *next == '/';
	}
	return has_slash ? call_wrapper : pass_on;
}

static const void *opening_wrapper_for(const char *name)
{
	return is_same_text(name, "dlopen") ? open_library : NULL;
}

const struct family opening_family = {.wrapper_for = opening_wrapper_for, .entry_for_call = entry_for_opening};

static void *entry_for_namespace(const u64 *arguments, const void *caller)
{
	if (arguments[0])
		note("libtausample.dlmopen");
	return pass_on;
}

static const void *namespace_wrapper_for(const char *name)
{
	return is_same_text(name, "dlmopen") ? pass_on : NULL;
}

const struct family namespace_family = {.wrapper_for = namespace_wrapper_for, .entry_for_call = entry_for_namespace};
