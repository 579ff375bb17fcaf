/* SPDX-License-Identifier: BSD-3-Clause */
/* How the runtime starts in a process, and how it hears of each library that is loaded later. */
#include "redirect/redirect.h"

#include "core/exports.h"
#include "core/features.h"
#include "core/remote.h"
#include "guest/guest.h"
#include "hooks/kokkos.h"
#include "openmp/openmp.h"

static bool redirects_calls;

/* Otherwise it was opened late, or brought along by a library, and cannot tell what the program started with. */
static bool comes_before_c_library(void)
{
	for (const struct link_map *object = first_object(); object; object = object->l_next)
		if (is_this_library(object) || symbol_in(object, "__libc_start_main"))
			return is_this_library(object);
	return false;
}

#pragma GCC visibility push(default)
/* glibc's loader keeps here where the stack began: at argc, which argv and the environment follow. */
extern long *__libc_stack_end __attribute__((weak));
#pragma GCC visibility pop

static bool has_started;

/*
 * Only one library can ask to start first, and before glibc 2.34 libpthread does. The runtime then
 * starts at the first _init after the C library's, which is still before any of the program's code.
 */
static void follow_launcher_after_c_library(void)
{
	if (has_started || !&__libc_stack_end || !comes_before_c_library())
		return;
	int argc = (int)__libc_stack_end[0];
	char **argv = (char **)__libc_stack_end + 1;

	if (environ == argv + argc + 1)
		follow_launcher(argc, argv, environ);
}

static void start_once(char **variables)
{
	if (has_started)
		return;
	has_started = true;
	count_start_up_objects();
	if (!start_connection(variables))
		return;
	look_for_executables_tool();
	if ((redirects_calls = comes_before_c_library()))
		redirect_new_objects();
}

/* glibc passes the environment and has not set `environ` yet; musl does the reverse. */
__attribute__((constructor)) static void start(int argc, char **argv, char **variables)
{
	put_sanitizer_first();
	if (&environ && environ) {
		variables = environ;
		follow_launcher_after_c_library();
	} else if (!&_r_debug) {
		return;
	} else { /* so this is no dlopen, and none of the program has run */
		follow_launcher(argc, argv, variables);
	}
	if (&_r_debug)
		note_kokkos_options(argc, argv);
	start_once(variables);
}

/*
 * Every object's _init calls this for gprof, before its constructors. By then all that are being
 * loaded with it are relocated, and in dlopen the loader's lock keeps others from being loaded.
 */
EXPORT(void, __gmon_start__, void)
{
	if (&environ && environ) {
		follow_launcher_after_c_library();
		start_once(environ);
	}
	if (!redirects_calls)
		return;
	const struct link_map *object = object_at((u64)__builtin_return_address(0));

	if (object == first_object())
		NOTIFY_FEATURES(on_program_start);
	else if (!is_start_up_object(object))
		redirect_new_objects();
}
