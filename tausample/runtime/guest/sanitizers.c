/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * AddressSanitizer ends a program whose first library is not its own, for fear that another has
 * taken malloc. Ours take nothing, so the sanitizer is moved before them in the loader's list.
 * That list is only for show: the order of search and of initialisation is kept elsewhere.
 */
#include "../core/loaded.h"

#include "guest.h"

#define DEFAULT_OPTIONS "__asan_default_options"

void put_sanitizer_first(void)
{
	struct link_map *ours = first_object();

	while (ours && !is_part_of_runtime(ours))
		ours = ours->l_next;
	struct link_map *sanitizer = ours;

	while (sanitizer && is_part_of_runtime(sanitizer))
		sanitizer = sanitizer->l_next;
	if (!sanitizer || !sanitizer->l_next || !ours->l_prev || !symbol_in(sanitizer, "__asan_init"))
		return;
	sanitizer->l_prev->l_next = sanitizer->l_next, sanitizer->l_next->l_prev = sanitizer->l_prev;
	sanitizer->l_prev = ours->l_prev, sanitizer->l_next = ours;
	ours->l_prev->l_next = sanitizer, ours->l_prev = sanitizer;
}

#ifndef __SANITIZE_ADDRESS__
/* The sanitizer asks this before it checks. Before glibc 2.34 our constructor comes too late. */
PUBLIC const char *__asan_default_options(void)
{
	struct link_map *next = first_object();

	/* The definition that it would have called without us. */
	while ((next = next_definer(next, DEFAULT_OPTIONS)) && is_part_of_runtime(next))
		next = next->l_next;
	put_sanitizer_first();
	return next ? ((const char *(*)(void))address_in(next, DEFAULT_OPTIONS))() : "";
}
#endif
