/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How --io joins the runtime. Only the C library's own definitions are wrapped. So a program's
 * function that happens to be called `send` is left alone, and a call that passes through another
 * tool is counted once, where that tool hands it on.
 */
#include "io.h"

#include "../core/features.h"

static struct ts_io_counts *section;

struct ts_io_counts *io_counts(void)
{
	return LOAD(process.arena_epoch) ? section : NULL;
}

const struct link_map *c_library(void)
{
	static const struct link_map *found;

	/* Tools replace __libc_start_main, but have no reason to replace this. */
	if (!LOAD(found))
		STORE(found, next_definer(first_object(), &_r_debug ? "gnu_get_libc_version" : "_dl_debug_addr"));
	return found;
}

static const void *wrapper_for(const char *name)
{
	/* Most of a large program's names are C++'s, or begin with a capital. */
	if (after_prefix(name, "_Z") || (*name >= 'A' && *name <= 'Z'))
		return NULL;
	if (is_same_text(name, "syscall"))
		return wrap_syscall;
	/* glibc has many under further names, which its own libraries and fortified programs use. */
	name = after_prefix(name, "__libc_") ?: after_prefix(name, "__") ?: name;
	return transfer_wrapper_for(name) ?: descriptor_wrapper_for(name) ?: stream_wrapper_for(name) ?:
	       aio_wrapper_for(name) ?: exit_wrapper_for(name);
}

/* Before glibc 2.34, libpthread has its own read, write and the like. */
static bool accepts(const struct link_map *definer, const char *name)
{
	u64 soname = dynamic_value(definer, DT_SONAME);

	return definer == c_library() ||
	       (soname && is_same_text((const char *)dynamic_address(definer, DT_STRTAB) + soname, "libpthread.so.0"));
}

static void *entry_for(const struct redirect *redirect, const struct link_map *definer)
{
	if (redirect->wrapper == wrap_syscall)
		return choose_system_call;
	return replaces_function(redirect->wrapper) ? (void *)redirect->wrapper : call_wrapper;
}

static const struct family *family(void)
{
	static const struct family io_family = {
		.wrapper_for = wrapper_for, .accepts = accepts, .entry_for = entry_for, .chooses_early = true};

	return is_requested(TS_IO) && c_library() ? &io_family : NULL;
}

static void attach(void *new_section)
{
	if (!(section = new_section))
		return;
	publish_own_reads(section);
	forget_aio_requests();
}

static void on_redirected(void)
{
	if (!family())
		return;
	count_loading_of_runtime();
	redirect_stream_tables();
}

/* The collector must hear of our own reads, even from a program that only goes on to exec another. */
static void on_program_start(void)
{
	if (family())
		prepare_counting(RETURN_ADDRESS_PLACE);
}

const struct feature io_feature = {
	.letter = TS_IO,
	.attach = attach,
	.family = family,
	.on_redirected = on_redirected,
	.on_program_start = on_program_start,
	.on_own_read = count_own_read,
};
