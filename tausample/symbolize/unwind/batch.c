/* SPDX-License-Identifier: BSD-3-Clause */
/* The batch walker: see batch.h. */
#define _GNU_SOURCE
#include <pthread.h>
#include <time.h>

#include "batch.h"

/* After this many nanoseconds, a thread's stack says too little about what it was at a sample. */
#define OLDEST_FOR_LIVE_READS 50000000
/* The set of known chains starts afresh at this size. They are then given out once more. */
#define MOST_KNOWN_CHAINS (1 << 18)

struct published {
	struct ts_space space;
	u64 as_of, changed_at;
};

struct ts_batch_walker {
	pthread_mutex_t lock; /* held to change what follows, and to begin a walk */
	u32 walks;		 /* those under way */
	struct ts_map processes; /* from a pid to a struct published */
	struct ts_map hints;
	u64 all_changed_at;

	pthread_mutex_t chain_lock;
	struct ts_map known_chains;
	struct ts_buffer new_chains;

	struct ts_loop_log loops;
};

/* Walks run at once, but not during a change. pthread's lock for that would need glibc 2.34. */
static void begin_walk(struct ts_batch_walker *walker)
{
	pthread_mutex_lock(&walker->lock);
	__atomic_add_fetch(&walker->walks, 1, __ATOMIC_RELAXED);
	pthread_mutex_unlock(&walker->lock);
}

static void end_walk(struct ts_batch_walker *walker)
{
	__atomic_sub_fetch(&walker->walks, 1, __ATOMIC_RELEASE);
}

static void begin_change(struct ts_batch_walker *walker)
{
	pthread_mutex_lock(&walker->lock);
	while (__atomic_load_n(&walker->walks, __ATOMIC_ACQUIRE))
		nanosleep(&(struct timespec){0, 10000}, NULL);
}

struct ts_batch_walker *ts_batch_walker_new(void)
{
	struct ts_batch_walker *walker = calloc(1, sizeof(*walker));

	if (walker) {
		pthread_mutex_init(&walker->lock, NULL);
		pthread_mutex_init(&walker->chain_lock, NULL);
		pthread_mutex_init(&walker->loops.lock, NULL);
	}
	return walker;
}

static void free_published(void *value)
{
	struct published *published = value;

	free((void *)published->space.regions);
	free(published);
}

void ts_batch_walker_free(struct ts_batch_walker *walker)
{
	ts_map_clear(&walker->processes, free_published);
	ts_map_clear(&walker->hints, free);
	ts_map_clear(&walker->known_chains, NULL);
	ts_clear_loop_log(&walker->loops);
	free(walker->new_chains.data);
	free(walker);
}

void ts_release(void *data)
{
	free(data);
}

void ts_add_hint(struct ts_batch_walker *walker, u32 table_id, u32 address, u32 is_for_stretch,
		 const struct ts_rule *rule)
{
	begin_change(walker);
	struct ts_rule *kept =
		ts_map_value(&walker->hints, ts_hint_key(table_id, address, is_for_stretch), sizeof(*kept));

	if (kept)
		*kept = *rule;
	pthread_mutex_unlock(&walker->lock);
}

void ts_publish(struct ts_batch_walker *walker, u32 pid, const struct ts_space *space, u64 as_of)
{
	u64 size = space->region_count * sizeof(*space->regions);

	begin_change(walker);
	struct published *published = ts_map_value(&walker->processes, pid, sizeof(*published));

	if (published) {
		void *regions = size ? malloc(size) : NULL;

		free((void *)published->space.regions);
		published->space = *space;
		published->space.regions = regions ? memcpy(regions, space->regions, size) : NULL;
		published->as_of = as_of;
	}
	pthread_mutex_unlock(&walker->lock);
}

void ts_withdraw(struct ts_batch_walker *walker, u32 pid, u64 as_of)
{
	begin_change(walker);
	struct published *published = ts_map_get(&walker->processes, pid);

	/* A later change is that of a new process with the same pid, and must be remembered. */
	if (published && published->changed_at > as_of) {
		free((void *)published->space.regions);
		published->space.regions = NULL;
	} else if (published) {
		free_published(ts_map_remove(&walker->processes, pid));
	}
	pthread_mutex_unlock(&walker->lock);
}

void ts_note_change(struct ts_batch_walker *walker, u32 pid, u64 time)
{
	begin_change(walker);
	struct published *published = pid ? ts_map_value(&walker->processes, pid, sizeof(*published)) : NULL;
	u64 *changed_at = published ? &published->changed_at : &walker->all_changed_at;

	if (time > *changed_at)
		*changed_at = time;
	pthread_mutex_unlock(&walker->lock);
}

s32 ts_live_thread(const struct ts_copy *copy)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	u64 age = (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec - copy->time;

	return age < OLDEST_FOR_LIVE_READS ? (s32)copy->tid : 0;
}

/* Returns the hash of a walk's callers, and keeps the chain for the collector if it is new. */
static u64 name_chain(struct ts_batch_walker *walker, u32 owner, const struct ts_walk *walk)
{
	if (walk->depth < 2)
		return 0;
	struct ts_chain chain = {ts_mix(1, owner), owner, walk->depth - 1};

	for (u32 i = 1; i < walk->depth; i++)
		chain.hash = ts_mix(chain.hash, walk->frames[i]);
	chain.hash += !chain.hash;

	pthread_mutex_lock(&walker->chain_lock);
	if (!ts_map_get(&walker->known_chains, chain.hash)) {
		u8 *place = ts_extend(&walker->new_chains, sizeof(chain) + 8 * chain.depth);

		if (walker->known_chains.count >= MOST_KNOWN_CHAINS)
			ts_map_clear(&walker->known_chains, NULL);
		if (place) {
			memcpy(place, &chain, sizeof(chain));
			memcpy(place + sizeof(chain), &walk->frames[1], 8 * chain.depth);
			ts_map_put(&walker->known_chains, chain.hash, walker);
		}
	}
	pthread_mutex_unlock(&walker->chain_lock);
	return chain.hash;
}

void ts_take_chains(struct ts_batch_walker *walker, struct ts_buffer *chains)
{
	pthread_mutex_lock(&walker->chain_lock);
	ts_hand_over(&walker->new_chains, chains);
	pthread_mutex_unlock(&walker->chain_lock);
}

struct ts_loop_log *ts_loop_log_of(struct ts_batch_walker *walker)
{
	return &walker->loops;
}

/* Walks one copy, between begin_walk and end_walk. Returns false if it needs help. */
static bool walk_copy(struct ts_batch_walker *walker, const struct ts_space *space,
		      const struct ts_copy *copy, const u8 *stack, struct ts_walked *walked)
{
	struct ts_walk walk; /* most of it is room for results, which would take long to zero */

	walk.cursor = copy->cursor;
	walk.stack = stack;
	walk.stack_size = copy->size;
	walk.stack_is_cut = true; /* the kernel also stops at a page that was never touched */
	walk.asked_size = copy->asked_size;
	walk.live_tid = ts_live_thread(copy);
	walk.regions = space->regions;
	walk.region_count = space->region_count;
	walk.derive_rule = NULL;
	walk.known_hints = &walker->hints;
	walk.interpreter = space->interpreter.loops[0].end ? &space->interpreter : NULL;
	walk.depth = 0;

	walked->end = (u16)ts_walk(&walk);
	if (walked->end == TS_NEED_TABLE || walked->end == TS_NEED_RULE) {
		walked->leaf = walk.wanted_region;
		return false;
	}
	walked->leaf = walk.frames[0];
	walked->callers = name_chain(walker, space->owner, &walk);
	walked->stack_need = walk.stack_need;
	walked->may_run_python =
		walk.interpreter && ts_log_loops(&walker->loops, &walk, walked->end, copy->tid, copy->time);
	return true;
}

bool ts_walk_published(struct ts_batch_walker *walker, const struct ts_copy *copy, const u8 *stack,
		       struct ts_walked *walked)
{
	begin_walk(walker);
	const struct published *published = ts_map_get(&walker->processes, copy->pid);
	bool is_current = published && published->space.regions &&
			  published->as_of >= published->changed_at &&
			  published->as_of >= walker->all_changed_at;
	bool is_done = is_current && walk_copy(walker, &published->space, copy, stack, walked);

	end_walk(walker);
	/* The collector may know of a mapping that the kernel has not reported. */
	return is_done && walked->end != TS_END_UNMAPPED;
}

u64 ts_walk_copies(struct ts_batch_walker *walker, const struct ts_space *space, const u8 *copies,
		   const u64 *offsets, u64 count, struct ts_walked *walked)
{
	u64 done = 0;

	for (bool is_walked = true; is_walked && done < count; done += is_walked) {
		struct ts_copy copy;

		memcpy(&copy, copies + offsets[done], sizeof(copy));
		begin_walk(walker);
		is_walked = walk_copy(walker, space, &copy, copies + offsets[done] + sizeof(copy),
				      &walked[done]);
		end_walk(walker);
	}
	return done;
}
