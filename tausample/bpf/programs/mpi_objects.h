/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * A uprobe cannot ask MPI for a type's size or a peer's world rank, so it reads the library's own
 * objects. Where builds differ it searches, and it checks what it finds: a library that it does
 * not know gives no answer rather than a wrong one.
 */
#pragma once

#include "shared.h"

#include "../../runtime/abi/open_mpi.h"
#include "../../runtime/abi/standard_mpi.h"

/* The key of ts_memos: a process image and a memo's key, or a thread and a request's index. */
struct memo_key {
	u64 key;
	u32 image, thread;
};

MAP(ts_memos, LRU_HASH, struct memo_key, struct ts_held, 1, 0);

enum { KEY_OF_COMM = TS_KEY_OF_PROVIDER, KEY_OF_WINDOW, KEY_OF_WORLD, KEY_OF_JOB, KEY_OF_REMOTE_GROUP };

#define TS_SELF (-3) /* for MPI_COMM_SELF, whose world rank only the collector knows */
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

INLINE int is_of_class(u64 object, u64 class)
{
	return peek(peek(peek(object, 8), 8), 8) == class;
}

static long find_group(u32 word, struct search *search)
{
	search->found = is_of_class(peek(search->start + 8 * word, 8), CLASS('g', 'r', 'o')) ? 8 * word : 0;
	return !!search->found;
}

INLINE u64 name_in_group(u64 group, u32 rank)
{
	u64 process = peek(peek(group + GROUP_PROCESSES, 8) + 8 * (u64)rank, 8);

	if (IS_PACKED_NAME(process))
		return UNPACKED_NAME(process);
	return is_of_class(process, CLASS('p', 'r', 'o')) ? peek(process + PROCESS_NAME, 8) : NO_NAME;
}

/* MPICH: a handle says where in a pool its object lies, and every object begins with its handle. */

#define WORLD 0x44000000
#define SELF 0x44000001
#define IS_OF_KIND(handle, kind) ((handle) >> 30 && ((handle) >> 26 & 15) == (kind))
#define IS_COMM(handle) IS_OF_KIND(handle, 1)
#define IS_GROUP(handle) IS_OF_KIND(handle, 2)
#define IS_TYPE(handle) IS_OF_KIND(handle, 3)
/* MPI_FLOAT_INT, _DOUBLE_INT, _LONG_INT, _SHORT_INT and _LONG_DOUBLE_INT, which may lie in no pool. */
#define FIRST_PAIR_TYPE 0x8c000000
#define PAIR_TYPES 5
#define PAIR_SIZES 0x14060c0c08ULL /* a byte for each, from the lowest */
#define MAP_SIZE 8 /* also where a group has its size */
#define MAP_BYTES 40
#define NO_MAP 11
#define DIRECT 2 /* in a handle's top bits: it lies in the first block */

/* Byte offsets in the communicators and groups of MPICH 5, which has groups in place of maps. */
#define COMM_OWN_RANK 20
#define COMM_LOCAL_SIZE 24
#define COMM_LOCAL_GROUP 32
#define COMM_IS_INTER 40
#define MEMBERS_OWN_RANK 12
#define MEMBERS_ARE_LISTED 16
#define MEMBERS_LIST_OR_FIRST 24
#define MEMBERS_STRIDE 32

enum { OF_TYPES, OF_COMMS, OF_WINDOWS };

/* Uprobes are told of the standard ABI only for a library of the MPICH family. */
INLINE int has_pools(const struct ts_call *call)
{
	return call->abi == TS_ABI_MPICH || call->abi == TS_ABI_STANDARD;
}

/* Returns MPICH's own handle for an argument, or 0. In the standard ABI that is the object's address. */
INLINE u32 pool_handle(const struct ts_call *call, u64 argument)
{
	if (call->abi != TS_ABI_STANDARD)
		return argument;
	if (!IS_PREDEFINED_HANDLE(argument))
		return peek(argument, 4);
	return argument == STANDARD_COMM_WORLD ? WORLD : argument == STANDARD_COMM_SELF ? SELF : 0;
}

/* MPICH's two words for the count follow the three public fields. */
INLINE struct ts_status standard_status(u64 address)
{
	u64 count = peek(address + 12, 8);

	return (struct ts_status){(u32)count | count >> 33 << 32, (s32)peek(address, 4), count >> 32 & 1};
}

/* A pool's pointer to its first block is the next whole word after its object size. */
INLINE u64 first_block_field(u64 pool)
{
	return (pool + 4 + 7) & -8;
}

/*
 * Returns the address of a handle's object, or 0. `pool` is the address of the pool's object size. The
 * pointer to its other blocks precedes that, by a distance that depends on the version.
 */
GLOBAL u64 ts_pooled_object(u64 pool, u32 handle)
{
	u64 size = peek(pool, 4), object;

	if (handle >> 30 == DIRECT) {
		object = peek(first_block_field(pool), 8) + (handle & 0x3ffffff) * size;
		return peek(object, 4) == handle ? object : 0;
	}
	for (u32 before = 24; before <= 32; before += 8) {
		u64 blocks = peek(first_block_field(pool) - before, 8);

		object = peek(blocks + 8 * (handle >> 12 & 0x3fff), 8) + (handle & 0xfff) * size;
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

/* Looks for these fields in a row: the size, the own rank, a pointer, and the size again. */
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

INLINE int is_group(u64 object)
{
	u32 handle = peek(object, 4);

	return IS_GROUP(handle);
}

/* Returns a communicator's local group if it is laid out as in MPICH 5, and otherwise 0. */
INLINE u64 local_group_of(u64 comm)
{
	u64 group = peek(comm + COMM_LOCAL_GROUP, 8);
	int is_it = is_group(group) && peek(group + MAP_SIZE, 4) == peek(comm + COMM_LOCAL_SIZE, 4) &&
		    peek(group + MEMBERS_OWN_RANK, 4) == peek(comm + COMM_OWN_RANK, 4);

	return is_it ? group : 0;
}

/* An intercommunicator's remote group is its next one after the local group. */
static long find_remote_group(u32 word, struct search *search)
{
	u64 offset = COMM_IS_INTER + 8 * word;

	search->found = is_group(peek(search->start + offset, 8)) ? offset : 0;
	return !!search->found;
}

/* A member's number has its world's index in the upper half, which is 0 for the process's own. */
INLINE s32 rank_in_group(u64 group, u32 rank)
{
	u64 member = peek(group + MEMBERS_LIST_OR_FIRST, 8);

	if ((u8)peek(group + MEMBERS_ARE_LISTED, 4))
		member = member ? peek(member + 8 * (u64)rank, 8) : ~0ULL;
	else
		member += rank * peek(group + MEMBERS_STRIDE, 8);
	return member < TS_PEER_OF_OTHER_JOB ? member : TS_NO_PEER;
}

GLOBAL int ts_mpich_world_rank(u64 peers, u32 rank)
{
	return is_group(peers) ? rank_in_group(peers, rank) : rank_in_map(peers, rank);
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
		u64 start = peek(first_block_field(pool), 8) - 4 * size;
		u64 world = FIND_ONCE(KEY_OF_WORLD, find_world, 16 * size / 8, start, size);

		return world ? world + (handle - WORLD) * size : 0;
	}
	if (IS_COMM(handle))
		return ts_pooled_object(pool, handle);
	u64 window = call->shape.flags & TS_HAS_WINDOW ? ts_pooled_object(call->layout[OF_WINDOWS], handle) : 0;
	u64 at = window ? FIND_ONCE(KEY_OF_WINDOW, find_comm, MOST_WORDS / 8, window, 0) : 0;

	return at ? peek(window + at, 8) : 0;
}

/* Returns MPICH's group of the peers of the object `comm`, or before MPICH 5 its map of them. */
GLOBAL u64 ts_mpich_peers(struct ts_call *call, u64 comm)
{
	if (!call || !comm)
		return 0;
	u64 local_group = local_group_of(comm), at;

	if (!local_group) {
		at = FIND_ONCE(KEY_OF_COMM, find_rank_map, peek(call->layout[OF_COMMS], 4) / 8 % MOST_WORDS, comm, 0);
		return at ? comm + at : 0;
	}
	if (!peek(comm + COMM_IS_INTER, 4))
		return local_group;
	at = FIND_ONCE(KEY_OF_REMOTE_GROUP, find_remote_group, MOST_WORDS / 8, comm, 0);
	return at ? peek(comm + at, 8) : 0;
}

GLOBAL u64 ts_open_mpi_peers(struct ts_call *call, u64 handle)
{
	if (!call)
		return 0;
	int is_window = call->shape.flags & TS_HAS_WINDOW;
	u64 at = FIND_ONCE(is_window ? KEY_OF_WINDOW : KEY_OF_COMM, find_group, MOST_WORDS / 8, handle, 0);
	/* A communicator's remote group follows its local one. */
	u64 group = peek(handle + at + (is_window ? 0 : 8), 8);

	return at && is_of_class(group, CLASS('g', 'r', 'o')) ? group : 0;
}

/*
 * Returns the object that lists a communicator's peers, or 0. Its steps are functions side by side,
 * because on Linux 6.1 the deepest chain of calls through here needs nearly all of BPF's stack.
 */
GLOBAL u64 ts_peers(struct ts_call *call, u64 handle)
{
	if (!call)
		return 0;
	if (!has_pools(call))
		return ts_open_mpi_peers(call, handle);
	return ts_mpich_peers(call, ts_mpich_comm(call, pool_handle(call, handle)));
}

GLOBAL int ts_peer_count(struct ts_call *call, u64 comm)
{
	u64 peers = ts_peers(call, comm);

	return call && peers ? (s32)peek(peers + (has_pools(call) ? MAP_SIZE : GROUP_COUNT), 4) : -1;
}

GLOBAL int ts_own_rank(struct ts_call *call, u64 comm)
{
	u64 peers = ts_peers(call, comm);

	if (!call || !peers)
		return -1;
	if (!has_pools(call))
		return peek(peers + GROUP_OWN_RANK, 4);
	if (is_group(peers))
		return peek(peers + MEMBERS_OWN_RANK, 4);
	struct search search = {ts_mpich_comm(call, pool_handle(call, comm)), peek(peers + MAP_SIZE, 4), 0};

	search.start += 8; /* past the handle and the count of references */
	bpf_loop(MOST_WORDS / 4, find_own_rank, &search, 0);
	return search.found - 1;
}

/* Returns this process's name in Open MPI, or NO_NAME. ts_peers() must have seen the handle. */
GLOBAL u64 ts_own_name(struct ts_call *call, u64 handle)
{
	struct ts_memo *own = call ? memo_for(call, KEY_OF_JOB, 1) : NULL;

	if (!own)
		return NO_NAME;
	if (!own->is_active) {
		struct ts_memo *at = memo_for(call, call->shape.flags & TS_HAS_WINDOW ? KEY_OF_WINDOW : KEY_OF_COMM, 0);
		u64 local_group = at ? peek(handle + at->bytes, 8) : 0;
		u64 name = name_in_group(local_group, peek(local_group + GROUP_OWN_RANK, 4));

		if (name == NO_NAME)
			return NO_NAME;
		own->bytes = name;
		own->is_active = 1;
	}
	return own->bytes;
}

GLOBAL int ts_world_rank(struct ts_call *call, u64 comm, u32 rank)
{
	if (!call)
		return TS_NO_PEER;
	int is_mpich = has_pools(call);
	u32 handle = is_mpich ? pool_handle(call, comm) : 0;

	if (handle == WORLD || handle == SELF)
		return handle == WORLD ? (s32)rank : TS_SELF;
	u64 peers = ts_peers(call, comm);

	if (!peers || rank >= peek(peers + (is_mpich ? MAP_SIZE : GROUP_COUNT), 4))
		return TS_NO_PEER;
	if (is_mpich)
		return ts_mpich_world_rank(peers, rank);
	u64 own = ts_own_name(call, comm);

	return own == NO_NAME ? TS_NO_PEER : peer_named(name_in_group(peers, rank), own);
}

GLOBAL s64 ts_type_size(struct ts_call *call, u64 type)
{
	if (!call || !call->layout[OF_TYPES])
		return TS_NO_SIZE;
	if (!has_pools(call)) {
		int is_type = is_of_class(type, PREDEFINED_TYPE) || is_of_class(type, CLASS('d', 'a', 't'));

		return is_type ? (s64)peek(type + call->layout[OF_TYPES], 8) : TS_NO_SIZE;
	}
	if (call->abi == TS_ABI_STANDARD && IS_PREDEFINED_HANDLE(type))
		return (s64)standard_type_size(type) ?: TS_NO_SIZE;
	u32 handle = pool_handle(call, type);

	if (TS_IS_BUILT_IN_TYPE(handle))
		return TS_BUILT_IN_SIZE(handle);
	if (handle - FIRST_PAIR_TYPE < PAIR_TYPES)
		return (u8)(PAIR_SIZES >> 8 * (handle - FIRST_PAIR_TYPE));
	if (!IS_TYPE(handle))
		return TS_NO_SIZE;
	u64 object = call->abi == TS_ABI_STANDARD ? type : ts_pooled_object(call->layout[OF_TYPES], handle);

	return object ? (s64)peek(object + 8, 8) : TS_NO_SIZE;
}

/* The peers of an intercommunicator are a group that this rank is not in. */
#define has_two_groups(call, comm) (ts_own_rank(call, comm) < 0)
#define type_size ts_type_size
#define world_rank ts_world_rank
#define peer_count ts_peer_count
#define own_rank ts_own_rank
