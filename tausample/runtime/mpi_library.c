/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Answers messages.h's questions by asking the program's own MPI. Handles are pointers in Open MPI
 * and numbers in the MPICH family; passed as 64 bits, both arrive as they should.
 */
#include "forwarding.h"
#include "loaded.h"

#include <sys/mman.h>

#define MEMOS (1 << 18)
#define MOST_STEPS 32
#define RANKS_KEPT 65536
#define RANK_BITS 24
#define MPICH_WORLD 0x44000000
#define MPICH_NULL 0x04000000
#define BORROWED_BYTES (TS_MOST_REQUESTS * (sizeof(struct ts_held) + LARGEST_STATUS))

#define QUESTIONS(each)                                                                         \
	each(Initialized) each(Type_size_x) each(Comm_rank) each(Comm_size) each(Comm_remote_size) \
	each(Comm_test_inter) each(Comm_group) each(Comm_remote_group) each(Win_get_group)         \
	each(Group_translate_ranks) each(Group_free)
#define DECLARE(name) int (*name)(u64, ...);
#define FIND(name) is_whole &= !!(mpi.name = address_in(object, "PMPI_" #name));

u32 mpi_abi;

static struct {
	const struct link_map *object;
	u64 world, no_communicator;
	QUESTIONS(DECLARE)
} mpi;

/* The program may have its own copy of a library's variable. */
static u64 variable(const struct link_map *library, const char *name)
{
	return (u64)(address_in(first_object(), name) ?: address_in(library, name));
}

/* Threads that race here all write the same. */
bool adopt_mpi(const struct link_map *object)
{
	bool is_open_mpi = symbol_in(object, "ompi_mpi_comm_world"), is_whole = true;

	if (!symbol_in(object, "PMPI_Init"))
		return false; /* another tool's wrappers, or stubs */
	if (!is_open_mpi && !symbol_in(object, "MPIR_Dup_fn")) {
		remark(TS_KIND_UNKNOWN_MPI, object->l_name);
		return false;
	}
	if (!CLAIM(mpi.object, NULL, object) && mpi.object != object)
		return false;
	QUESTIONS(FIND)
	mpi.world = is_open_mpi ? variable(object, "ompi_mpi_comm_world") : MPICH_WORLD;
	mpi.no_communicator = is_open_mpi ? variable(object, "ompi_mpi_comm_null") : MPICH_NULL;
	STORE(mpi_abi, is_open_mpi ? TS_ABI_OPEN_MPI : TS_ABI_MPICH);
	return is_whole;
}

INLINE u64 peek(u64 address, u32 bytes)
{
	typedef u64 __attribute__((aligned(4), may_alias)) loose_word;

	return bytes == sizeof(u32) ? *(const u32 *)address : *(const loose_word *)address;
}

INLINE u64 as_handle(u64 argument)
{
	return mpi_abi == TS_ABI_MPICH ? (u32)argument : argument;
}

INLINE s64 type_size(struct ts_call *call, u64 type)
{
	s64 size = TS_NO_SIZE;

	if (mpi_abi == TS_ABI_MPICH && TS_IS_BUILT_IN_TYPE(type))
		return TS_BUILT_IN_SIZE(type);
	return mpi.Type_size_x(type, &size) ? TS_NO_SIZE : size;
}

static bool is_intercommunicator(u64 comm)
{
	int answer = 0;

	return !mpi.Comm_test_inter(comm, &answer) && answer;
}

static s32 peer_count(struct ts_call *call, u64 comm)
{
	int count = -1;

	return (is_intercommunicator(comm) ? mpi.Comm_remote_size : mpi.Comm_size)(comm, &count) ? -1 : count;
}

static s32 own_rank(struct ts_call *call, u64 comm)
{
	int rank = -1;

	return as_handle(comm) == mpi.no_communicator || mpi.Comm_rank(comm, &rank) ? -1 : rank;
}

static RARE s32 translate(u64 handle, bool is_window, int rank)
{
	u64 group = 0, world = 0;
	int found = TS_NO_PEER, has_world = 0; /* a program that uses sessions may have none */

	if (mpi.Initialized((u64)&has_world) || !has_world ||
	    (is_window ? mpi.Win_get_group : is_intercommunicator(handle) ? mpi.Comm_remote_group : mpi.Comm_group)(handle, &group))
		return TS_NO_PEER;
	if (!mpi.Comm_group(mpi.world, &world)) {
		mpi.Group_translate_ranks(group, 1, &rank, world, &found);
		mpi.Group_free((u64)&world);
	}
	mpi.Group_free((u64)&group);
	return found < 0 ? TS_NO_PEER : found;
}

INLINE u32 epoch_of(struct ts_call *call);

static s32 rank_in_other(struct ts_call *call, u64 comm, s32 rank)
{
	static u64 kept[RANKS_KEPT]; /* a hash, and below it the answer + 2 */
	u64 hash = mix(mix(as_handle(comm), 0), (u64)epoch_of(call) << 32 | (u32)rank);
	u64 *place = &kept[hash % RANKS_KEPT], word = LOAD(*place);

	if (!word || (word ^ hash) >> RANK_BITS) {
		word = hash >> RANK_BITS << RANK_BITS | (u32)(translate(comm, call->shape.flags & TS_HAS_WINDOW, rank) + 2);
		STORE(*place, word);
	}
	return (s32)(word % (1 << RANK_BITS)) - 2;
}

INLINE s32 world_rank(struct ts_call *call, u64 comm, s32 rank)
{
	return as_handle(comm) == mpi.world ? rank : rank_in_other(call, comm, rank);
}

/* No key is ever removed: libraries reuse their handles, so there are only so many. */
static struct ts_memo *memo_for(struct ts_call *call, u64 key, bool may_add)
{
	static char *memory;
	struct {
		u64 key;
		struct ts_memo memo;
	} *table;

	if (UNLIKELY(!LOAD(memory)))
		map_once(&memory, MEMOS * sizeof(*table));
	table = (void *)memory;
	for (u64 step = 0, first = mix(key, 0); table && key && step < MOST_STEPS; step++) {
		typeof(table) entry = &table[(first + step) % MEMOS];

		if (!LOAD(entry->key) && !may_add)
			break;
		if (!LOAD(entry->key))
			CLAIM(entry->key, 0, key);
		if (LOAD(entry->key) == key)
			return &entry->memo;
	}
	return NULL;
}

INLINE struct ts_held *held_at(struct ts_call *call, u32 index)
{
	struct ts_held *held = ((struct forwarded *)call)->held;

	return held ? held + index : NULL;
}

INLINE void report(struct ts_call *call, u32 what, s32 peer, u64 value)
{
	if (UNLIKELY(!is_measuring()) && what != TS_IS_COORDINATE)
		return;
	struct thread *thread = ((struct forwarded *)call)->thread;
	/* A context is a hash already, and a product with a constant is ready before it is. */
	u64 subject = (u64)what << 32 | (u32)peer, key = call->context + (subject + 1) * 0x9e3779b97f4a7c15ULL;
	struct ts_total *row = *place_of(thread, key);

	if (UNLIKELY(!row) && !(row = add_row(thread, TS_KIND_REPORT, key, call->context, subject, NULL, 0)))
		ADD(process.arena->counts.calls_lost, 1);
	else
		add_whole_number(row, (s64)value);
}

INLINE void trace_call(struct ts_call *call, u32 kind, u64 subject, u64 value, u32 detail)
{
	if (is_measuring())
		trace_event(((struct forwarded *)call)->thread, kind, ts_traced_at(call, kind), subject, value, detail);
}

#define has_two_groups(call, comm) is_intercommunicator(comm)
#define SHARED static
#define REPEAT(count, body, call)                                   \
	for (u32 index = 0, end = (count); index < end; index++) \
	body(index, &(call))

#include "messages.h"

/* Room for many requests. One block is kept between calls, for whichever thread comes next. */
static void *spare;

static void borrow(struct forwarded *forwarded)
{
	forwarded->held = forwarded->borrowed = __atomic_exchange_n(&spare, NULL, __ATOMIC_ACQUIRE) ?:
		map_memory(BORROWED_BYTES, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	if (!forwarded->borrowed)
		report(&forwarded->call, TS_IS_NOT_FOLLOWED, 0, 0);
}

void prepare_reports(struct forwarded *forwarded)
{
	struct ts_call *call = &forwarded->call;
	bool completes = call->shape.action == TS_DO_COMPLETE;
	void *statuses = forwarded->few_statuses;

	forwarded->held = forwarded->few_held, forwarded->borrowed = NULL;
	if (completes && request_count(call) > REQUESTS_ON_STACK) {
		borrow(forwarded);
		statuses = forwarded->held ? forwarded->held + TS_MOST_REQUESTS : NULL;
	}
	ts_before_call(call);
	/* Only the status tells how much arrived, and from whom. */
	if (call->shape.status && ignores_status(call) && statuses &&
	    (!completes || (call->receives && call->requests < TS_MOST_REQUESTS)) &&
	    ARGUMENT(status) == (u64)is_mpich(call))
		ARGUMENT(status) = (u64)statuses;
}

void make_reports(struct forwarded *forwarded)
{
	ts_after_call(&forwarded->call);
	if (UNLIKELY(forwarded->borrowed) && !CLAIM(spare, NULL, forwarded->borrowed))
		system_call(SYS_munmap, (long)forwarded->borrowed, BORROWED_BYTES, 0, 0, 0);
}
