/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * A uprobe cannot ask MPI for a type's size or a peer's world rank, so it reads the library's own
 * objects. Where builds differ it searches, and it checks what it finds: a library that it does
 * not know gives no answer rather than a wrong one.
 */
#pragma once

#include "shared.h"

/* Keyed by a process image, and its key for a memo; or by a thread, and a request's index. */
struct memo_key {
	u64 key;
	u32 image, thread;
};

MAP(ts_memos, LRU_HASH, struct memo_key, struct ts_held, 1, 0);

enum { KEY_OF_COMM = TS_KEY_OF_PROVIDER, KEY_OF_WINDOW, KEY_OF_WORLD };

#define TS_SELF (-3) /* for MPI_COMM_SELF, whose member only the collector knows */
#define MOST_WORDS 512

INLINE u64 peek(u64 address, u32 bytes)
{
	u64 value = 0;

	if (bytes == sizeof(u32))
		bpf_probe_read_user(&value, sizeof(u32), address);
	else
		bpf_probe_read_user(&value, sizeof(u64), address);
	return value;
}

INLINE struct ts_held *look_up(struct memo_key key, int may_add)
{
	struct ts_held *found = bpf_map_lookup_elem(&ts_memos, &key);

	if (found || !may_add)
		return found;
	struct ts_held blank = {};

	bpf_map_update_elem(&ts_memos, &key, &blank, BPF_NOEXIST);
	return bpf_map_lookup_elem(&ts_memos, &key);
}

INLINE struct ts_memo *memo_for(struct ts_call *call, u64 key, int may_add)
{
	struct ts_held *held = look_up((struct memo_key){key, call->image, 0}, may_add);

	return held ? &held->memo : NULL;
}

INLINE struct ts_held *held_at(struct ts_call *call, u32 index)
{
	return look_up((struct memo_key){index, 0, call->thread}, 1);
}

struct search {
	u64 start, extra, found;
};

/* Open MPI: every object begins with its class, and a class with its name. */

#define CLASS(a, b, c) (0x5f69706d6fULL | (u64)(a) << 40 | (u64)(b) << 48 | (u64)(c) << 56) /* "ompi_abc" */
#define PREDEFINED_TYPE 0x7461645f6c61706fULL /* "opal_dat" */
#define GROUP_COUNT 16
#define GROUP_OWN_RANK 20
#define GROUP_PROCESSES 32
#define PROCESS_RANK 44

INLINE int is_of_class(u64 object, u64 class)
{
	return peek(peek(peek(object, 8), 8), 8) == class;
}

static long find_group(u32 word, struct search *search)
{
	search->found = is_of_class(peek(search->start + 8 * word, 8), CLASS('g', 'r', 'o')) ? 8 * word : 0;
	return !!search->found;
}

INLINE s32 rank_in_group(u64 group, u32 rank)
{
	u64 process = peek(peek(group + GROUP_PROCESSES, 8) + 8 * (u64)rank, 8);

	/* Until it is needed, a process is only its name with the lowest bit set. */
	if (process & 1)
		return process >> 32;
	return is_of_class(process, CLASS('p', 'r', 'o')) ? (s32)peek(process + PROCESS_RANK, 4) : TS_NO_PEER;
}

/* MPICH: a handle says where in a pool its object lies, and every object begins with its handle. */

#define WORLD 0x44000000
#define SELF 0x44000001
#define IS_COMM(handle) ((handle) >> 30 && ((handle) >> 26 & 15) == 1)
#define MAP_SIZE 8
#define MAP_BYTES 40
#define NO_MAP 11
#define DIRECT 2 /* in a handle's top bits: it lies in the first block */

enum { OF_TYPES, OF_COMMS, OF_WINDOWS };

/* `pool` is where its objects' size is, which the first block follows and the others precede. */
GLOBAL u64 ts_pooled_object(u64 pool, u32 handle)
{
	u64 size = peek(pool, 4), object;

	if (handle >> 30 == DIRECT) {
		object = peek(pool + 8, 8) + (handle & 0x3ffffff) * size;
		return peek(object, 4) == handle ? object : 0;
	}
	for (u32 before = 16; before <= 24; before += 8) {
		object = peek(peek(pool - before, 8) + 8 * (handle >> 12 & 0x3fff), 8) + (handle & 0xfff) * size;
		if (peek(object, 4) == handle)
			return object;
	}
	return 0;
}

/* The built-in communicators lie beside the first block. */
static long find_world(u32 word, struct search *search)
{
	u64 object = search->start + 8 * word;

	search->found = peek(object, 4) == WORLD && peek(object + search->extra, 4) == SELF ? object : 0;
	return !!search->found;
}

static long find_comm(u32 word, struct search *search)
{
	u32 handle = peek(peek(search->start + 8 * word, 8), 4);

	search->found = IS_COMM(handle) ? 8 * word : 0;
	return !!search->found;
}

/* In ch4 an intracommunicator has a map within the one job, and then a local map that is unused. */
static long find_rank_map(u32 word, struct search *search)
{
	u64 map = search->start + 8 * word, mode = peek(map, 8);
	int is_map = mode < NO_MAP && (s32)peek(map + MAP_SIZE, 4) > 0 && peek(map + MAP_BYTES, 4) == NO_MAP;

	search->found = is_map ? 8 * word : 0;
	return is_map;
}

/* The size, the own rank, a pointer, and the size again. */
static long find_own_rank(u32 half_word, struct search *search)
{
	u64 place = search->start + 4 * half_word, rank = peek(place + 4, 4);
	int is_it = peek(place, 4) == search->extra && rank < search->extra &&
		    peek((place + 15 & -8) + 8, 4) == search->extra;

	search->found = is_it ? rank + 1 : 0;
	return is_it;
}

INLINE s32 rank_in_map(u64 map, u32 rank)
{
	enum { SAME, SHIFTED, STRIDED, IN_BLOCKS, LISTED };
	u64 mode = peek(map, 8); /* with the job above it */
	u32 offset = peek(map + 12, 4), stride = peek(map + 16, 4), block = peek(map + 20, 4);

	switch (mode / 2) {
	case SAME:
		return rank;
	case SHIFTED:
		return rank + offset;
	case STRIDED:
		return rank * stride + offset;
	case IN_BLOCKS:
		return block ? rank / block * (stride - block) + rank + offset : TS_NO_PEER;
	case LISTED:
		return peek(peek(map + 32, 8) + 4 * (u64)rank, 4);
	}
	return TS_NO_PEER;
}

/* Each search is made once in a process, and its result kept under `key`. */
#define FIND_ONCE(key, body, steps, start, extra)                           \
	({                                                                  \
		struct ts_memo *kept = memo_for(call, key, 1);              \
		struct search search = {start, extra, kept ? kept->bytes : 0}; \
		if (kept && !search.found) {                                \
			bpf_loop(steps, body, &search, 0);                  \
			kept->bytes = search.found;                         \
		}                                                           \
		search.found;                                               \
	})

GLOBAL u64 ts_mpich_comm(struct ts_call *call, u32 handle)
{
	if (!call)
		return 0;
	u64 pool = call->layout[OF_COMMS], size = peek(pool, 4) % (8 * MOST_WORDS);

	if (handle == WORLD || handle == SELF) {
		u64 world = FIND_ONCE(KEY_OF_WORLD, find_world, 16 * size / 8, peek(pool + 8, 8) - 4 * size, size);

		return world ? world + (handle - WORLD) * size : 0;
	}
	if (IS_COMM(handle))
		return ts_pooled_object(pool, handle);
	u64 window = call->shape.flags & TS_HAS_WINDOW ? ts_pooled_object(call->layout[OF_WINDOWS], handle) : 0;
	u64 at = window ? FIND_ONCE(KEY_OF_WINDOW, find_comm, MOST_WORDS / 8, window, 0) : 0;

	return at ? peek(window + at, 8) : 0;
}

/* Open MPI's group of the peers, or MPICH's map of them; 0 if there is none. */
GLOBAL u64 ts_peers(struct ts_call *call, u64 handle)
{
	if (!call)
		return 0;
	if (call->abi == TS_ABI_MPICH) {
		u64 comm = ts_mpich_comm(call, handle), words = peek(call->layout[OF_COMMS], 4) / 8 % MOST_WORDS;
		u64 at = comm ? FIND_ONCE(KEY_OF_COMM, find_rank_map, words, comm, 0) : 0;

		return at ? comm + at : 0;
	}
	int is_window = call->shape.flags & TS_HAS_WINDOW;
	u64 at = FIND_ONCE(is_window ? KEY_OF_WINDOW : KEY_OF_COMM, find_group, MOST_WORDS / 8, handle, 0);
	/* A communicator's remote group follows its local one. */
	u64 group = peek(handle + at + (is_window ? 0 : 8), 8);

	return at && is_of_class(group, CLASS('g', 'r', 'o')) ? group : 0;
}

GLOBAL int ts_peer_count(struct ts_call *call, u64 comm)
{
	u64 peers = ts_peers(call, comm);

	return call && peers ? (s32)peek(peers + (call->abi == TS_ABI_MPICH ? MAP_SIZE : GROUP_COUNT), 4) : -1;
}

GLOBAL int ts_own_rank(struct ts_call *call, u64 comm)
{
	u64 peers = ts_peers(call, comm);

	if (!call || !peers)
		return -1;
	if (call->abi != TS_ABI_MPICH)
		return peek(peers + GROUP_OWN_RANK, 4);
	struct search search = {ts_mpich_comm(call, comm), peek(peers + MAP_SIZE, 4), 0};

	search.start += 8; /* past the handle and the count of references */
	bpf_loop(MOST_WORDS / 4, find_own_rank, &search, 0);
	return search.found - 1;
}

GLOBAL int ts_world_rank(struct ts_call *call, u64 comm, u32 rank)
{
	if (!call)
		return TS_NO_PEER;
	int is_mpich = call->abi == TS_ABI_MPICH;

	if (is_mpich && ((u32)comm == WORLD || (u32)comm == SELF))
		return (u32)comm == WORLD ? (s32)rank : TS_SELF;
	u64 peers = ts_peers(call, comm);

	if (!peers || rank >= peek(peers + (is_mpich ? MAP_SIZE : GROUP_COUNT), 4))
		return TS_NO_PEER;
	return is_mpich ? rank_in_map(peers, rank) : rank_in_group(peers, rank);
}

GLOBAL s64 ts_type_size(struct ts_call *call, u64 type)
{
	if (!call || !call->layout[OF_TYPES])
		return TS_NO_SIZE;
	if (call->abi != TS_ABI_MPICH) {
		int is_type = is_of_class(type, PREDEFINED_TYPE) || is_of_class(type, CLASS('d', 'a', 't'));

		return is_type ? (s64)peek(type + call->layout[OF_TYPES], 8) : TS_NO_SIZE;
	}
	if (TS_IS_BUILT_IN_TYPE(type))
		return TS_BUILT_IN_SIZE(type);
	u64 object = ts_pooled_object(call->layout[OF_TYPES], type);

	return object ? (s64)peek(object + 8, 8) : TS_NO_SIZE;
}

/* The peers of an intercommunicator are a group that this rank is not in. */
#define has_two_groups(call, comm) (ts_own_rank(call, comm) < 0)
#define type_size ts_type_size
#define world_rank ts_world_rank
#define peer_count ts_peer_count
#define own_rank ts_own_rank
