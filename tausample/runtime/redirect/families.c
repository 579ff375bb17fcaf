/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which functions are intercepted in this process. Changing a slot takes system calls, so most
 * families wait until the process has loaded a library that they are about.
 */
#include "redirect.h"

#include "../core/features.h"
#include "../hooks/kokkos.h"
#include "../hooks/perfstubs.h"
#include "../tau/tau.h"
#include "../threads/starts.h"

static bool is_timing_libraries;

bool has_libraries_to_time(void)
{
	return is_timing_libraries;
}

static bool is_library_to_time(const struct link_map *object)
{
	bool is_parallel_library = symbol_in(object, "MPI_Init") || symbol_in(object, "PMPI_Init") ||
				   symbol_in(object, "shmem_barrier_all");

	return (is_parallel_library && is_requested(WRAP_MPI)) || symbol_in(object, "GOMP_parallel");
}

/*
 * Returns whether an object calls the runtime by itself. It may do so from a sandbox, which has to
 * be noticed in time.
 */
static bool calls_hooks(const struct link_map *object)
{
	return symbol_in(object, "__kmpc_fork_call") || imports(object, "__cyg_profile_func_enter") ||
	       imports(object, "Tau_") || imports(object, "tau_profile_") || imports(object, "tau_start_");
}

/* Under musl, and in a program built with -pg, new objects show only through dlopen and dlsym. */
static bool hides_new_objects(const struct link_map *object)
{
	return !&_r_debug || (!is_this_library(object) && symbol_in(object, "__gmon_start__") &&
			      !symbol_in(object, SIGN_OF_RUNTIME));
}

static const struct family *family_of(const struct feature *feature)
{
	return feature->family ? feature->family() : NULL;
}

static bool has_feature_family(void)
{
	for (const struct feature *const *each = features; *each; each++)
		if (family_of(*each))
			return true;
	return false;
}

bool takes_on_families(const struct link_map *object)
{
	bool has_wrappers = add_generated_wrappers(object);

	if (is_timing_libraries)
		return false;
	is_timing_libraries = has_wrappers || has_feature_family() || is_library_to_time(object) || calls_hooks(object) ||
			      hides_new_objects(object);
	return is_timing_libraries;
}

static const struct family **add_families(const struct family **end)
{
	*end++ = &tau_family;
	*end++ = &mlockall_family;
	if (!is_timing_libraries)
		return end;
	if (is_requested(WRAP_MPI))
		*end++ = &mpi_family, *end++ = &shmem_family;
	for (const struct feature *const *each = features; *each; each++)
		if ((*end = family_of(*each)))
			end++;
	*end++ = &gomp_family;
	*end++ = &lookup_family;
	*end++ = &address_family;
	*end++ = &opening_family;
	*end++ = &namespace_family;
	*end++ = &prctl_family;
	*end++ = &syscall_family;
	/* A user's wrappers can have any name, and stand in front of ours. */
	*end++ = &generated_family;
	return end;
}

void list_families(const struct family **families)
{
	*add_families(families) = NULL;
}

void list_families_for(const struct link_map *object, const struct family **families)
{
	const struct family *kokkos = kokkos_family_for(object), *threads = thread_family_for(object);
	const struct family *perfstubs = perfstubs_family_for(object), *python_path = python_path_family_for(object);

	if (threads)
		*families++ = threads;
	if (kokkos)
		*families++ = kokkos;
	if (perfstubs)
		*families++ = perfstubs;
	if (python_path)
		*families++ = python_path;
	list_families(families);
}

const void *wrapper_among(const struct named_wrapper *table, size_t count, const char *name)
{
	for (const struct named_wrapper *row = table; row < table + count; row++)
		if (is_same_text(name, row->name))
			return row->wrapper;
	return NULL;
}
