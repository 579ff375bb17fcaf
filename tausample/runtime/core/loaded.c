/* SPDX-License-Identifier: BSD-3-Clause */
/* Looks up objects and symbols in the loader's lists. loaded.h describes the functions. */
#include "loaded.h"

u32 start_up_objects = ~0u;

bool is_part_of_runtime(const struct link_map *object)
{
	const char *name = object->l_name;

	for (const char *next = name; *next;)
		if (*next++ == '/')
			name = next;
	return is_this_library(object) || after_prefix(name, "libtausample");
}

bool is_later_copy(void)
{
	const struct link_map *first = next_definer(first_object(), SIGN_OF_RUNTIME);

	return first && !is_this_library(first);
}

void count_start_up_objects(void)
{
	start_up_objects = 0;
	for (struct link_map *object = first_object(); object; object = object->l_next)
		start_up_objects++;
}

bool is_start_up_object(const struct link_map *object)
{
	u32 index = 0;

	while ((object = object->l_prev))
		index++;
	return index < start_up_objects;
}

struct link_map *object_at(u64 address)
{
	struct link_map *found = first_object();

	for (struct link_map *object = found; object; object = object->l_next)
		if (object->l_addr <= address && (object->l_addr > found->l_addr || found->l_addr > address))
			found = object;
	return found;
}

u64 dynamic_value(const struct link_map *object, long tag)
{
	for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

/* The loader relocates these unless they are read-only, as the vDSO's are. */
const void *dynamic_address(const struct link_map *object, long tag)
{
	u64 value = dynamic_value(object, tag);

	return (void *)(value && value < object->l_addr ? value + object->l_addr : value);
}

/* `offset` is a function's value, or 0 for any symbol. */
static bool is_wanted(const Elf64_Sym *symbol, const char *strings, const char *name, u64 offset)
{
	u32 type = ELF64_ST_TYPE(symbol->st_info);

	return symbol->st_shndx && is_same_text(strings + symbol->st_name, name) &&
	       (!offset || type == STT_GNU_IFUNC || (type == STT_FUNC && symbol->st_value == offset));
}

static const Elf64_Sym *find_symbol(const struct link_map *object, const char *name, u64 offset)
{
	const Elf64_Sym *table = dynamic_address(object, DT_SYMTAB);
	const char *strings = dynamic_address(object, DT_STRTAB);
	const u32 *header = dynamic_address(object, DT_GNU_HASH);
	const u32 *old_hash = header ? NULL : dynamic_address(object, DT_HASH);
	u32 hash = 5381;

	if (!table || !strings)
		return NULL;
	for (u32 index = 1; old_hash && index < old_hash[1]; index++)
		if (is_wanted(&table[index], strings, name, offset))
			return &table[index];
	if (!header || !header[0])
		return NULL;
	for (const char *next = name; *next; next++)
		hash = hash * 33 + (unsigned char)*next;
	const u32 *buckets = header + 4 + 2 * header[2], *chain = buckets + header[0];

	for (u32 index = buckets[hash % header[0]]; index; index++) {
		u32 word = chain[index - header[1]];

		if ((word | 1) == (hash | 1) && is_wanted(&table[index], strings, name, offset))
			return &table[index];
		if (word & 1)
			break;
	}
	return NULL;
}

const Elf64_Sym *symbol_in(const struct link_map *object, const char *name)
{
	return find_symbol(object, name, 0);
}

void *address_in(const struct link_map *object, const char *name)
{
	const Elf64_Sym *symbol = symbol_in(object, name);

	return symbol ? (void *)(object->l_addr + symbol->st_value) : NULL;
}

const Elf64_Sym *function_in(const struct link_map *object, const char *name, const void *address)
{
	u64 offset = (u64)address - object->l_addr;

	return offset ? find_symbol(object, name, offset) : NULL;
}

struct link_map *next_definer(struct link_map *object, const char *name)
{
	while (object && !symbol_in(object, name))
		object = object->l_next;
	return object;
}

void *in_glibc(const char *name)
{
	for (struct link_map *object = first_object(); (object = next_definer(object, name)); object = object->l_next) {
		const char *soname = (const char *)dynamic_address(object, DT_STRTAB) + dynamic_value(object, DT_SONAME);

		/* The second has the functions for threads before glibc 2.34. */
		if (is_same_text(soname, "libc.so.6") || is_same_text(soname, "libpthread.so.0"))
			return address_in(object, name);
	}
	return NULL;
}

bool imports(const struct link_map *object, const char *prefix)
{
	const Elf64_Sym *table = dynamic_address(object, DT_SYMTAB);
	const char *strings = dynamic_address(object, DT_STRTAB);
	/* GNU's table leaves out the symbols below this index; the older one counts them all. */
	const u32 *hash = dynamic_address(object, DT_GNU_HASH) ?: dynamic_address(object, DT_HASH);

	for (u32 index = 1; hash && index < hash[1]; index++)
		if (!table[index].st_shndx && after_prefix(strings + table[index].st_name, prefix))
			return true;
	return false;
}
