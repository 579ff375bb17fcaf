/* SPDX-License-Identifier: BSD-3-Clause */
#include "loaded.h"

#include <linux/futex.h>
#include <sys/mman.h>

u32 start_up_objects = ~0u;

void count_start_up_objects(void)
{
	start_up_objects = 0;
	for (struct link_map *object = first_object(); object; object = object->l_next)
		start_up_objects++;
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

static bool defines(const Elf64_Sym *symbol, const char *strings, const char *name)
{
	const char *rest = after_prefix(strings + symbol->st_name, name);

	return rest && !*rest && symbol->st_shndx;
}

const Elf64_Sym *symbol_in(const struct link_map *object, const char *name)
{
	const Elf64_Sym *table = dynamic_address(object, DT_SYMTAB);
	const char *strings = dynamic_address(object, DT_STRTAB);
	const u32 *header = dynamic_address(object, DT_GNU_HASH);
	const u32 *old_hash = header ? NULL : dynamic_address(object, DT_HASH);
	u32 hash = 5381;

	if (!table || !strings)
		return NULL;
	for (u32 index = 1; old_hash && index < old_hash[1]; index++)
		if (defines(&table[index], strings, name))
			return &table[index];
	if (!header || !header[0])
		return NULL;
	for (const char *next = name; *next; next++)
		hash = hash * 33 + (unsigned char)*next;
	const u32 *buckets = header + 4 + 2 * header[2], *chain = buckets + header[0];

	for (u32 index = buckets[hash % header[0]]; index; index++) {
		if (defines(&table[index], strings, name))
			return &table[index];
		if (chain[index - header[1]] & 1)
			break;
	}
	return NULL;
}

void *address_in(const struct link_map *object, const char *name)
{
	const Elf64_Sym *symbol = symbol_in(object, name);

	return symbol ? (void *)(object->l_addr + symbol->st_value) : NULL;
}

struct link_map *object_at(u64 address)
{
	struct link_map *found = first_object();

	for (struct link_map *object = found; object; object = object->l_next)
		if (object->l_addr <= address && (object->l_addr > found->l_addr || found->l_addr > address))
			found = object;
	return found;
}

bool write_slot(void **slot, void *value)
{
	long page = (long)slot & -PAGE_BYTES, adding_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
	/* The kernel says whether it is writable, which saves finding the file's RELRO segment. */
	long tried = system_call6(SYS_futex, (long)slot, FUTEX_WAKE_OP_PRIVATE, 0, 0, (long)slot, adding_nothing);

	if (tried < 0 && (tried != -EFAULT || system_call(SYS_mprotect, page, PAGE_BYTES, PROT_READ | PROT_WRITE, 0, 0)))
		return false;
	STORE(*slot, value);
	if (tried < 0)
		system_call(SYS_mprotect, page, PAGE_BYTES, PROT_READ, 0, 0);
	return true;
}
