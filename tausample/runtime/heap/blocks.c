/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The live blocks, by address. These are the runtime's only locks. They are taken only inside a
 * call of the allocator, which has locks of its own, and a forked child gets new ones.
 */
#include "events.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <time.h>

#define FIRST_TABLE_BITS 8
#define WAIT_SECONDS 2
#define POPULATE_FOR_WRITING 23 /* saves a fault for each page, since Linux 5.14 */

enum { UNLOCKED, LOCKED, AWAITED };

struct table {
	struct ts_block *places;
	u64 mask;
};

static struct ts_shard *shard_of(struct ts_heap *heap, u64 address)
{
	return &heap->shards[(mix(address, 0) >> 40) % TS_SHARDS];
}

/*
 * Waits for a shard's lock. A signal handler may have interrupted the holder, or jumped out of it,
 * so after two timeouts the lock is taken anyway, which at worst loses a block. One timeout is not
 * enough, as a wait could also run out while the process is stopped.
 */
static RARE void wait_for(struct ts_shard *shard)
{
	struct timespec limit = {WAIT_SECONDS, 0};
	int waits_in_vain = 0;

	while (__atomic_exchange_n(&shard->lock, AWAITED, __ATOMIC_ACQUIRE) != UNLOCKED && waits_in_vain < 2)
		waits_in_vain += system_call(SYS_futex, (long)&shard->lock, FUTEX_WAIT_PRIVATE, AWAITED,
					     (long)&limit, 0) == -ETIMEDOUT;
}

static struct ts_shard *lock_shard(struct ts_heap *heap, u64 address)
{
	struct ts_shard *shard = shard_of(heap, address);

	if (UNLIKELY(!CLAIM(shard->lock, UNLOCKED, LOCKED)))
		wait_for(shard);
	return shard;
}

static void unlock_shard(struct ts_shard *shard)
{
	if (UNLIKELY(__atomic_exchange_n(&shard->lock, UNLOCKED, __ATOMIC_RELEASE) == AWAITED))
		system_call(SYS_futex, (long)&shard->lock, FUTEX_WAKE_PRIVATE, 1, 0, 0);
}

static struct table table_at(struct ts_heap *heap, u64 word)
{
	return (struct table){(void *)(heap->tables + (word & ~(u64)TS_TABLE_BITS)),
			      (1ULL << (word & TS_TABLE_BITS)) - 1};
}

static u64 home_of(struct table table, u64 address)
{
	return mix(mix(address, 0), 0) & table.mask;
}

/* Returns the cell that holds a block, or the unused cell that the block would get. */
static struct ts_block *place_in(struct table table, u64 address)
{
	u64 index = home_of(table, address);

	while (table.places[index].address && table.places[index].address != address)
		index = (index + 1) & table.mask;
	return &table.places[index];
}

void prefetch_block(struct ts_heap *heap, u64 address)
{
	struct table table = table_at(heap, LOAD(shard_of(heap, address)->table));

	__builtin_prefetch(&table.places[home_of(table, address)], 1);
}

void protect_table_room(struct ts_heap *heap)
{
	system_call(SYS_mprotect, (long)heap->tables, (long)heap->table_room, PROT_NONE, 0, 0);
}

/* Doubles a shard's table. The old table stays whole until the new one is, in case the process is killed. */
static RARE bool grow(struct ts_heap *heap, struct ts_shard *shard)
{
	struct table old = table_at(heap, shard->table);
	u64 bits = shard->table ? (shard->table & TS_TABLE_BITS) + 1 : FIRST_TABLE_BITS;
	u64 size = sizeof(struct ts_block) << bits, offset;

	do {
		offset = LOAD(heap->table_bytes);
		if (offset + size > heap->table_room)
			return false;
	} while (!CLAIM(heap->table_bytes, offset, offset + size));
	struct table new = table_at(heap, offset | bits);

	if (system_call(SYS_mprotect, (long)new.places, (long)size, PROT_READ | PROT_WRITE, 0, 0))
		return false;
	system_call(SYS_madvise, (long)new.places, (long)size, POPULATE_FOR_WRITING, 0, 0);
	for (u64 index = 0; old.mask && index <= old.mask; index++)
		if (old.places[index].address)
			*place_in(new, old.places[index].address) = old.places[index];
	STORE(shard->table, offset | bits);
	if (old.mask)
		system_call(SYS_madvise, (long)old.places, (long)size / 2, MADV_REMOVE, 0, 0);
	return true;
}

bool put_block(struct ts_heap *heap, struct ts_block block, u64 *replaced)
{
	struct ts_shard *shard = lock_shard(heap, block.address);
	bool has_room = 4 * shard->count < 3 * table_at(heap, shard->table).mask || grow(heap, shard);

	*replaced = 0;
	if (has_room) {
		struct ts_block *place = place_in(table_at(heap, shard->table), block.address);

		if (UNLIKELY(place->address))
			*replaced = place->word;
		else
			shard->count++;
		place->word = block.word;
		STORE(place->address, block.address);
	}
	unlock_shard(shard);
	return has_room;
}

/* Empties a cell. Later blocks move up, so that no search ends early at the hole. */
static void remove_at(struct table table, u64 hole)
{
	for (u64 index = (hole + 1) & table.mask; table.places[index].address; index = (index + 1) & table.mask) {
		u64 home = home_of(table, table.places[index].address);

		if (((index - home) & table.mask) >= ((index - hole) & table.mask)) {
			table.places[hole] = table.places[index];
			hole = index;
		}
	}
	table.places[hole].address = 0;
}

u64 take_block(struct ts_heap *heap, u64 address)
{
	struct ts_shard *shard = lock_shard(heap, address);
	struct table table = table_at(heap, shard->table);
	struct ts_block *place = shard->count ? place_in(table, address) : NULL;
	u64 word = place && place->address ? place->word : 0;

	if (word) {
		remove_at(table, (u64)(place - table.places));
		shard->count--;
	}
	unlock_shard(shard);
	return word;
}
