/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Defines the functions that abi/messages.h needs, by asking the program's own MPI. Handles are
 * pointers in Open MPI and in the standard ABI, and numbers in the MPICH family; passed as 64 bits,
 * both arrive as they should.
 */
#include "forwarding.h"

#include "../abi/open_mpi.h"
#include "../core/loaded.h"
#include "../core/trace.h"
#include "../core/workspace.h"
#include "../guest/guest.h"
#include "../waiting/waiting.h"

#include <sys/mman.h>

#define MEMOS (1 << 18)
#define MOST_STEPS 32
#define RANKS_KEPT 65536
#define RANK_BITS 32
#define MEMBERS_HASHED 8
#define MPICH_WORLD 0x44000000
#define MPICH_NULL 0x04000000
#define REQUEST_BYTES (sizeof(struct ts_held) + LARGEST_STATUS)
#define REQUESTS_IN_SCRATCH (SCRATCH_BYTES / REQUEST_BYTES)
#define BORROWED_BYTES (TS_MOST_REQUESTS * REQUEST_BYTES)

#define QUESTIONS(each)                                                                         \
	each(Initialized) each(Type_size_x) each(Comm_rank) each(Comm_size) each(Comm_remote_size) \
	each(Comm_test_inter) each(Comm_group) each(Comm_remote_group) each(Win_get_group)         \
	each(Group_translate_ranks) each(Group_free)
#define QUESTIONS_ON_STATUSES(each) each(Get_count_c) each(Test_cancelled)
#define DECLARE(name) int (*name)(u64, ...);
#define FIND(name) is_whole &= !!(mpi.name = address_in(object, "PMPI_" #name));

u32 mpi_abi;

static struct {
	const struct link_map *object;
	u64 world, no_communicator;
	u64 class_of_groups, class_of_processes; /* Open MPI's; 0 with any other */
	bool has_wide_partitions;
	QUESTIONS(DECLARE)
	QUESTIONS_ON_STATUSES(DECLARE) /* only in the standard ABI */
} mpi;

/* The program may have its own copy of a library's variable. */
static u64 variable(const struct link_map *library, const char *name)
{
	return (u64)(address_in(first_object(), name) ?: address_in(library, name));
}

static bool is_loaded(const struct link_map *wanted)
{
	const struct link_map *object = first_object();

	while (object && object != wanted)
		object = object->l_next;
	return object;
}

/*
 * The standard prescribes the library's name. A library of its own ABI may have MPI_Abi_get_version
 * too, and one that was built to a draft, with other constants, has only the name.
 */
static enum ts_abi abi_of(const struct link_map *object)
{
	const char *strings = dynamic_address(object, DT_STRTAB);

	if (after_prefix(strings + dynamic_value(object, DT_SONAME), "libmpi_abi"))
		return symbol_in(object, "PMPI_Abi_get_version") ? TS_ABI_STANDARD : TS_ABI_UNKNOWN;
	if (symbol_in(object, "ompi_mpi_comm_world"))
		return TS_ABI_OPEN_MPI;
	return symbol_in(object, "MPIR_Dup_fn") ? TS_ABI_MPICH : TS_ABI_UNKNOWN;
}

/* Only one library's handles can be read at a time. */
bool adopt_mpi(const struct link_map *object)
{
	if (!symbol_in(object, "PMPI_Init"))
		return false; /* another tool's wrappers, or stubs */
	enum ts_abi abi = abi_of(object);
	bool is_open_mpi = abi == TS_ABI_OPEN_MPI, is_whole = true;

	if (abi == TS_ABI_UNKNOWN) {
		remark(TS_KIND_UNKNOWN_MPI, object->l_name);
		return false;
	}
	if (mpi.object != object && is_loaded(mpi.object))
		return false;
	mpi.object = object;
	QUESTIONS(FIND)
	if (abi == TS_ABI_STANDARD) {
		QUESTIONS_ON_STATUSES(FIND)
		mpi.world = STANDARD_COMM_WORLD;
		mpi.no_communicator = STANDARD_COMM_NULL;
	} else {
		mpi.world = is_open_mpi ? variable(object, "ompi_mpi_comm_world") : MPICH_WORLD;
		mpi.no_communicator = is_open_mpi ? variable(object, "ompi_mpi_comm_null") : MPICH_NULL;
	}
	mpi.class_of_groups = is_open_mpi ? variable(object, "ompi_group_t_class") : 0;
	mpi.class_of_processes = is_open_mpi ? variable(object, "ompi_proc_t_class") : 0;
	mpi.has_wide_partitions = !symbol_in(object, "PMPI_Psend_init_c");
	STORE(mpi_abi, (u32)abi);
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

static struct ts_status standard_status(u64 address)
{
	s64 bytes = 0;
	int is_cancelled = 0;

	mpi.Get_count_c(address, (u64)STANDARD_BYTE, &bytes);
	mpi.Test_cancelled(address, &is_cancelled);
	return (struct ts_status){bytes, (s32)peek(address, 4), is_cancelled};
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

/*
 * Returns the name of a member of one of Open MPI's groups, or NO_NAME. No pointer is followed unless
 * its object begins with the expected class, which it does not in a build for debugging.
 */
static u64 name_in_group(u64 group, u32 rank)
{
	if (!mpi.class_of_groups || peek(group, 8) != mpi.class_of_groups || rank >= peek(group + GROUP_COUNT, 4))
		return NO_NAME;
	u64 processes = peek(group + GROUP_PROCESSES, 8); /* null in a sparse group */
	u64 process = processes ? peek(processes + 8 * (u64)rank, 8) : 0;

	if (IS_PACKED_NAME(process))
		return UNPACKED_NAME(process);
	return process && peek(process, 8) == mpi.class_of_processes ? peek(process + PROCESS_NAME, 8) : NO_NAME;
}

/* Returns the peer for a member of `group` that is not in the group `world`, or TS_NO_PEER. */
static s32 peer_in_other_world(u64 group, int rank, u64 world)
{
	int own_rank = -1;

	if (!mpi.class_of_groups || mpi.Comm_rank(mpi.world, &own_rank))
		return TS_NO_PEER;
	u64 own = name_in_group(world, own_rank);
	/* The own name shows whether this library lays its names out as expected. */
	s32 peer = own >> 32 == (u32)own_rank ? peer_named(name_in_group(group, rank), own) : TS_NO_PEER;

	return peer >= TS_PEER_OF_OTHER_JOB ? peer : TS_NO_PEER;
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
		if (found < 0)
			found = peer_in_other_world(group, rank, world);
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
	return (s32)word - 2;
}

INLINE s32 world_rank(struct ts_call *call, u64 comm, s32 rank)
{
	return as_handle(comm) == mpi.world ? rank : rank_in_other(call, comm, rank);
}

/*
 * Finds or adds a key's memo. No key is ever removed: libraries reuse their handles, so there are
 * only so many.
 */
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
#define count_bytes(call, amount) (((struct forwarded *)(call))->bytes += (amount))
#define SHARED static
#define REPEAT(count, body, call)                                   \
	for (u32 index = 0, end = (count); index < end; index++) \
	body(index, &(call))

#include "../abi/messages.h"

/* Room for very many requests. One block is kept between calls, for whichever thread comes next. */
static void *spare;

/*
 * Borrows room for a call's held requests and statuses. Returns where the statuses go, or null if
 * there is no room.
 */
static void *borrow(struct forwarded *forwarded, u64 requests)
{
	forwarded->has_scratch = requests <= REQUESTS_IN_SCRATCH;
	if (forwarded->has_scratch)
		forwarded->borrowed = borrow_scratch(forwarded->thread);
	else
		forwarded->borrowed = __atomic_exchange_n(&spare, NULL, __ATOMIC_ACQUIRE) ?:
			map_memory(BORROWED_BYTES, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	if (!(forwarded->held = forwarded->borrowed))
		return report(&forwarded->call, TS_IS_NOT_FOLLOWED, 0, 0), NULL;
	return forwarded->held + (forwarded->has_scratch ? requests : TS_MOST_REQUESTS);
}

void prepare_reports(struct forwarded *forwarded)
{
	struct ts_call *call = &forwarded->call;
	bool completes = call->shape.action == TS_DO_COMPLETE;
	void *statuses = forwarded->few_statuses;

	if (UNLIKELY(HAS(FORMERLY_WIDE)) && mpi.has_wide_partitions)
		call->shape.flags |= TS_HAS_WIDE;
	forwarded->held = forwarded->few_held, forwarded->borrowed = NULL, forwarded->bytes = 0;
	if (completes && request_count(call) > REQUESTS_ON_STACK)
		statuses = borrow(forwarded, request_count(call));
	ts_before_call(call);
	/* Only the status tells how much arrived, and from whom. */
	if (call->shape.status && ignores_status(call) && statuses &&
	    (!completes || (call->receives && call->requests < TS_MOST_REQUESTS)) &&
	    ARGUMENT(status) == (u64)is_mpich(call))
		ARGUMENT(status) = (u64)statuses;
}

/*
 * Returns a hash of a communicator's members, which is the same on all of them. It is 0 for an
 * intercommunicator, and where a member is in another world.
 */
static RARE u64 hash_of_group(struct ts_call *call, u64 comm, s32 count)
{
	u64 hash = mix(count, MEMBERS_HASHED);

	if (count <= 0 || is_intercommunicator(comm))
		return 0;
	for (u32 step = 0; step < MEMBERS_HASHED; step++) {
		s32 member = world_rank(call, comm, (u64)(count - 1) * step / (MEMBERS_HASHED - 1));

		if (member < 0 || member >= TS_PEER_OF_OTHER_JOB)
			return 0;
		hash = mix(hash, member);
	}
	return hash >> 2 | 1ULL << 62; /* which no other memo's key looks like */
}

/*
 * Numbers a collective that all must enter, alike on all its ranks. Communicators with the same
 * members share a count, since their ranks must make such calls in one order or deadlock. That
 * does not hold for several threads, so a second thread ends the numbering.
 */
static void number_instance(struct forwarded *forwarded, struct blocking_call *blocking)
{
	struct ts_call *call = &forwarded->call;
	struct ts_memo *comm = memo_of_comm(call, ARGUMENT(comm), 1), *count;
	u32 epoch = epoch_of(call) + 1;

	if (!comm)
		return;
	if (UNLIKELY(comm->epoch != epoch)) {
		comm->peer = peer_count(call, ARGUMENT(comm));
		comm->bytes = hash_of_group(call, ARGUMENT(comm), comm->peer);
		comm->epoch = epoch;
	}
	if (comm->bytes && comm->peer == 1)
		blocking->awaited = TS_AWAITED_NOTHING;
	if (comm->peer == 1 || !(count = memo_for(call, comm->bytes, 1)))
		return;
	if (UNLIKELY(count->comm != (u64)forwarded->thread) && !CLAIM(count->comm, 0, (u64)forwarded->thread))
		return (void)(count->comm = ~0ULL);
	blocking->group = comm->bytes + call->shape.report, blocking->members = comm->peer;
	blocking->number = count->bytes++;
}

static __attribute__((noinline)) void report_blocking(struct forwarded *forwarded)
{
	struct ts_call *call = &forwarded->call;
	struct blocking_call blocking = {call->context, call->elapsed, forwarded->bytes, 0, 0, 0, TS_AWAITED_PEER};
	u32 action = call->shape.action;

	if (call->abi == TS_ABI_SHMEM || action == TS_DO_READ || action == TS_DO_WRITE)
		return;
	if ((s32)call->result)
		blocking.awaited = TS_AWAITED_NOTHING;
	else if (action == TS_DO_COLLECTIVE || action == TS_DO_MEET)
		blocking.awaited = TS_AWAITED_GROUP;
	else if (action == TS_DO_COMPLETE && !call->receives && !call->sends)
		blocking.awaited = call->collectives ? TS_AWAITED_GROUP : TS_AWAITED_NOTHING;
	if (HAS(ALL_ENTER) && !(s32)call->result)
		number_instance(forwarded, &blocking);
	record_blocking_call(forwarded->thread, &blocking);
}

void make_reports(struct forwarded *forwarded)
{
	struct ts_call *call = &forwarded->call;

	ts_after_call(call);
	/* A short collective counts too: it is that of the rank that came last. */
	if (has_waited(call) ||
	    (HAS(BLOCKS) && (call->shape.action == TS_DO_COLLECTIVE || call->shape.action == TS_DO_MEET)))
		report_blocking(forwarded);
	if (forwarded->borrowed && forwarded->has_scratch)
		return_scratch(forwarded->thread, forwarded->borrowed);
	else if (UNLIKELY(forwarded->borrowed) && !CLAIM(spare, NULL, forwarded->borrowed))
		unmap_memory(forwarded->borrowed, BORROWED_BYTES);
}
