/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Leads a program's calls of libgomp through our wrappers, by changing its import slots. Exporting
 * libgomp's names instead would show an OpenMP runtime to whoever looks for one, and with several
 * copies loaded we could not tell which of them a call was meant for.
 */
#include "loaded.h"
#include "openmp.h"

#define DETOURS 2048
#define MOST_PROBES 64
#define OLD_VERSION 0x8000

__thread void *detoured __attribute__((tls_model("initial-exec")));
static __attribute__((used)) struct detour {
	void *target, *wrapper;
} detours[DETOURS];

extern char detour_stubs[];
DETOUR_STUBS("detour_stubs", TEXT_OF(DETOURS), "detours", "detoured");

void *detour(void *target, void *wrapper)
{
	for (u64 probe = 0, start = mix((u64)target, 0); target && probe < MOST_PROBES; probe++) {
		struct detour *each = &detours[(start + probe) % DETOURS];

		if (!LOAD(each->target))
			CLAIM(each->target, NULL, target);
		if (LOAD(each->target) != target)
			continue;
		if (!LOAD(each->wrapper))
			CLAIM(each->wrapper, NULL, wrapper);
		if (LOAD(each->wrapper) == wrapper)
			return detour_stubs + STUB_BYTES * (each - detours);
	}
	if (target)
		note_openmp("The program has over about 2,000 kinds of OpenMP task. The rest are not timed.");
	return target;
}

static const char *name_of(const struct link_map *object, u64 index)
{
	const Elf64_Sym *table = dynamic_address(object, DT_SYMTAB);

	return (const char *)dynamic_address(object, DT_STRTAB) + table[index].st_name;
}

/* Before gcc 4.4 locks had another layout, and libgomp keeps those functions under the same names. */
static bool is_old_lock(const struct link_map *object, u64 index)
{
	const char *name = name_of(object, index), *strings = dynamic_address(object, DT_STRTAB);
	const Elf64_Verneed *file = dynamic_address(object, DT_VERNEED);
	const u16 *versions = dynamic_address(object, DT_VERSYM);

	while (*name && !after_prefix(name, "_lock"))
		name++;
	for (u64 files = *name && versions ? dynamic_value(object, DT_VERNEEDNUM) : 0; files--;) {
		const Elf64_Vernaux *version = (const void *)file + file->vn_aux;

		for (u32 count = file->vn_cnt; count--; version = (const void *)version + version->vna_next)
			if (version->vna_other == (versions[index] & ~OLD_VERSION))
				return is_same_text(strings + version->vna_name, "OMP_1.0");
		file = (const void *)file + file->vn_next;
	}
	return false;
}

/* Of a plain function's versions, the one that programs are linked with now. */
static void *newest_function(const struct link_map *object, const char *name)
{
	const Elf64_Sym *table = dynamic_address(object, DT_SYMTAB), *symbol = symbol_in(object, name);
	const u32 *hash = dynamic_address(object, DT_GNU_HASH);
	const u16 *versions = dynamic_address(object, DT_VERSYM);

	/* The others follow the first in its hash chain, whose last word is odd. */
	for (; symbol; symbol++) {
		u64 index = (u64)(symbol - table);

		if (!(versions && versions[index] & OLD_VERSION) && is_same_text(name_of(object, index), name))
			return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? (void *)(object->l_addr + symbol->st_value) : NULL;
		if (!hash || hash[4 + 2 * hash[2] + hash[0] + index - hash[1]] & 1)
			break;
	}
	return NULL;
}

/* The file that the loader would bind a name to at its first call; null if that is not certain. */
static const struct link_map *future_definer(const char *name, bool is_plug_in)
{
	const struct link_map *found = NULL;

	for (struct link_map *object = first_object(); object && (is_plug_in || !found); object = object->l_next) {
		if (!symbol_in(object, name))
			continue;
		if (found && !symbol_in(found, "__kmpc_fork_call"))
			note_openmp("A library was opened with RTLD_LAZY beside several OpenMP runtimes, so its "
				    "regions are not timed. LD_BIND_NOW=1 mends that.");
		if (found)
			return NULL;
		found = object;
	}
	return found;
}

static void redirect_slot(const struct link_map *object, const Elf64_Rela *relocation, const char *name,
			  bool is_plug_in)
{
	void **slot = (void **)(object->l_addr + relocation->r_offset);

	if (!*slot || is_old_lock(object, ELF64_R_SYM(relocation->r_info)))
		return;
	const struct link_map *definer = object_at((u64)*slot);
	bool is_lazy = definer == object;
	void *wrapper = gomp_wrapper_for(name), *target;

	/* All of a plug-in's are bound now, or a copy that is opened later could get the others. */
	if (!wrapper && !(is_lazy && is_plug_in))
		return;
	if (is_lazy)
		definer = future_definer(name, is_plug_in);
	/* LLVM's runtime has libgomp's entry points too, and reports those calls through OMPT. */
	if (!definer || symbol_in(definer, "__kmpc_fork_call") || !(target = newest_function(definer, name)))
		return;
	if ((is_lazy || target == *slot) && !write_slot(slot, wrapper ? detour(target, wrapper) : target))
		note_openmp("The program's calls of libgomp could not be redirected, so they are not timed.");
}

static void redirect_table(const struct link_map *object, s64 table_tag, s64 size_tag, bool is_plug_in)
{
	const Elf64_Rela *table = dynamic_address(object, table_tag);
	const Elf64_Sym *symbols = dynamic_address(object, DT_SYMTAB);
	const char *strings = dynamic_address(object, DT_STRTAB);
	u64 count = dynamic_value(object, size_tag) / sizeof(*table);

	for (u64 at = table_tag == DT_RELA ? dynamic_value(object, DT_RELACOUNT) : 0; at < count; at++) {
		const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(table[at].r_info)];
		const char *name = strings + symbol->st_name;

		if (IS_IMPORT_SLOT(ELF64_R_TYPE(table[at].r_info)) && !symbol->st_shndx &&
		    (after_prefix(name, "GOMP_") || after_prefix(name, "omp_")))
			redirect_slot(object, &table[at], name, is_plug_in);
	}
}

static void redirect(const struct link_map *object, bool is_plug_in)
{
	redirect_table(object, DT_JMPREL, DT_PLTRELSZ, is_plug_in);
	redirect_table(object, DT_RELA, DT_RELASZ, is_plug_in);
}

/*
 * Every library's _init calls this for gprof, after it is relocated and before its constructors.
 * The loader's lock is held, so the list of files stands still.
 */
EXPORT(void, __gmon_start__, void)
{
	u64 caller = (u64)__builtin_return_address(0);
	struct link_map *object = first_object();

	if (!has_collector())
		return;
	/* Those of the start-up files run without that lock, and have been dealt with. */
	for (u32 index = 0; object && index < start_up_objects; index++, object = object->l_next)
		if (caller - object->l_addr - dynamic_value(object, DT_INIT) < 64)
			return;
	forget_own_stacks(); /* it may lie where another did */
	if (object && is_defined_elsewhere("GOMP_parallel"))
		redirect(object_at(caller), true);
}

/* It runs after connection.c's, as files are linked in the order of their names. */
__attribute__((constructor)) static void redirect_at_start(void)
{
	if (!has_collector() || !is_defined_elsewhere("GOMP_parallel"))
		return;
	/* If we were opened late ourselves, we cannot tell which files are plug-ins. */
	for (struct link_map *object = first_object(); !is_this_library(object); object = object->l_next)
		if (!object->l_next || symbol_in(object, "__libc_start_main"))
			return;
	for (struct link_map *object = first_object(); object; object = object->l_next)
		redirect(object, false);
}
