/* SPDX-License-Identifier: BSD-3-Clause */
/* The list of rings, and the passes that empty them. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

#define HEAD_OFFSET 1024
#define TAIL_OFFSET 1032
#define MISC_COMM_EXEC (1 << 13)
#define SWITCH_BYTES 32
#define NO_LIMIT (~0ULL)

/* A pass comes at least this often, so that a thread's stack can still complete a short copy. */
#define PASS_MILLISECONDS 25
/* Copies wake the collector at most once in this many nanoseconds, unless there are many. */
#define COPY_WAKE_INTERVAL 20000000
/* Every pass looks at all rings, so a thread rests after one. That batches a large node's wake-ups. */
#define REST_FOR_A_RING 3000
#define SHORTEST_REST 100000
#define LONGEST_REST 3000000
/* With this much of rows waiting for the collector, rings are left to fill, and the kernel counts. */
#define MOST_HELD_BYTES (64 << 20)
#define URGENT_HELD_BYTES (8 << 20)

static struct ring **rings_in(const struct ts_buffer *list)
{
	return (struct ring **)list->data;
}

static u64 count_of(const struct ts_buffer *list)
{
	return list->size / sizeof(struct ring *);
}

static void unmap(struct ts_reader *reader, struct ring *ring)
{
	epoll_ctl(reader->shards[ring->shard].epoll_fd, EPOLL_CTL_DEL, ring->fd, NULL);
	munmap(ring->pages, (size_t)(ring->data - ring->pages) + ring->size);
	free(ring);
}

int add_ring(struct ts_reader *reader, int fd, u32 kind, u64 size, bool is_of_thread)
{
	struct epoll_event wanted = {.events = EPOLLIN | EPOLLET};
	u64 page = (u64)sysconf(_SC_PAGESIZE);
	struct ring *ring = malloc(sizeof(*ring));
	u8 *pages = ring ? mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
	int error = errno;

	if (pages == MAP_FAILED) {
		free(ring);
		return error;
	}
	*ring = (struct ring){.pages = pages, .data = pages + page, .size = size, .fd = fd, .kind = kind,
			      .is_of_thread = is_of_thread};
	/* Sample rings take the most work, so it is those that go round the shards evenly. */
	reader->next_shard += kind == TS_SAMPLE_RING;
	ring->shard = reader->next_shard % reader->shard_count;
	if (!epoll_ctl(reader->shards[ring->shard].epoll_fd, EPOLL_CTL_ADD, fd, &wanted) &&
	    ts_append(&reader->rings, &ring, sizeof(ring)))
		return 0;
	error = errno;
	unmap(reader, ring);
	return error;
}

int ts_map_ring(struct ts_reader *reader, int fd, u32 kind, u64 size)
{
	pthread_mutex_lock(&reader->ring_lock);
	int error = add_ring(reader, fd, kind, size, false);

	pthread_mutex_unlock(&reader->ring_lock);
	return error;
}

/* No pass knows the rings that were added since ring_lock was taken, so those can go at once. */
void remove_newest_rings(struct ts_reader *reader, u32 count)
{
	for (; count; count--) {
		unmap(reader, rings_in(&reader->rings)[count_of(&reader->rings) - 1]);
		reader->rings.size -= sizeof(struct ring *);
	}
}

static void lock_shards(struct ts_reader *reader)
{
	for (u32 i = 0; i < reader->shard_count; i++)
		pthread_mutex_lock(&reader->shards[i].lock);
}

static void unlock_shards(struct ts_reader *reader)
{
	for (u32 i = 0; i < reader->shard_count; i++)
		pthread_mutex_unlock(&reader->shards[i].lock);
}

void ts_forget_event(struct ts_reader *reader, int fd)
{
	forget_role(reader, fd);
	lock_shards(reader);
	pthread_mutex_lock(&reader->ring_lock);
	struct ring **rings = rings_in(&reader->rings);

	for (u64 count = count_of(&reader->rings), i = count; i-- > 0;) {
		if (rings[i]->fd != fd)
			continue;
		unmap(reader, rings[i]);
		rings[i] = rings[count - 1];
		reader->rings.size -= sizeof(struct ring *);
		break;
	}
	pthread_mutex_unlock(&reader->ring_lock);
	unlock_shards(reader);
}

static u64 *counter_of(const struct ring *ring, u32 offset)
{
	return (u64 *)(ring->pages + offset);
}

/* Notes how far the kernel has written, and returns whether there is anything to read. */
static bool has_records(struct ring *ring)
{
	ring->head = __atomic_load_n(counter_of(ring, HEAD_OFFSET), __ATOMIC_ACQUIRE);
	return ring->head != *counter_of(ring, TAIL_OFFSET);
}

static void keep(struct ts_reader *reader, struct ts_buffer *buffer, const void *bytes, u64 size)
{
	pthread_mutex_lock(&reader->output_lock);
	ts_append(buffer, bytes, size);
	pthread_mutex_unlock(&reader->output_lock);
}

static void note_change(struct ts_reader *reader, u32 pid, u64 time)
{
	struct ts_batch_walker *walker = __atomic_load_n(&reader->walker, __ATOMIC_ACQUIRE);

	if (walker)
		ts_note_change(walker, pid, time);
}

/* Acts on a record of a fork, exit, exec or mapping, and keeps it. It needs ring_lock. */
static void read_task_record(struct ts_reader *reader, const struct ring *ring, const u8 *record, u64 time)
{
	struct ts_python_reader *python = __atomic_load_n(&reader->python, __ATOMIC_ACQUIRE);
	struct record_header header;
	u32 ids[4]; /* of a fork or an exit: pid, parent's pid, tid, parent's tid. Others begin with the pid. */

	memcpy(&header, record, sizeof(header));
	memcpy(ids, record + sizeof(header), sizeof(ids));
	keep(reader, &reader->output.tasks, record, header.size);
	if (header.type == RECORD_MMAP2 || (header.type == RECORD_COMM && header.misc & MISC_COMM_EXEC) ||
	    (header.type == RECORD_FORK && ids[0] == ids[2]))
		note_change(reader, ids[0], time);
	if (header.type == RECORD_FORK && python) /* a short thread would be gone before its first sample is seen */
		ts_python_note_running(python, ids[0], ids[2]);
	if (header.type == RECORD_FORK && ring->is_of_thread)
		follow_new_thread(reader, ids[0], ids[2], time);
	if (header.type == RECORD_EXIT && (u64)ts_map_get(&reader->followed_at, ids[2]) < time)
		ts_map_remove(&reader->followed_at, ids[2]);
}

/* Reads a ring up to its noted head, but leaves the records that are later than `limit`. */
static void read_ring(struct ts_reader *reader, struct shard *shard, struct ring *ring, u64 limit)
{
	u64 *tail = counter_of(ring, TAIL_OFFSET), position = *tail, fullest = 0;
	struct ts_overflow overflow = {.fd = ring->fd, .ring_kind = ring->kind};

	while (position < ring->head) {
		u64 word = word_at(ring, position), time = 0;
		struct record_header header;

		memcpy(&header, &word, sizeof(header));
		if (header.size < sizeof(header))
			header.size = sizeof(header);
		if (header.type == RECORD_SAMPLE)
			time = sample_time(ring, position);
		else if (ring->kind != TS_SAMPLE_RING) /* such a record ends with its time and its CPU */
			time = word_at(ring, position + header.size - 16);
		if (time > limit)
			break;

		if (header.type == RECORD_SAMPLE) {
			read_sample(reader, shard, ring, position, header.size);
		} else if (header.type == RECORD_LOST) {
			overflow.lost += word_at(ring, position + 16);
		} else if (header.type == RECORD_THROTTLE) {
			__atomic_add_fetch(&reader->throttles, 1, __ATOMIC_RELAXED);
		} else if (header.type == RECORD_SWITCH && header.size == SWITCH_BYTES) {
			keep(reader, &reader->output.switches,
			     bytes_at(ring, position, SWITCH_BYTES, shard->scratch), SWITCH_BYTES);
		} else if (ring->kind == TS_TASK_RING) {
			read_task_record(reader, ring, bytes_at(ring, position, header.size, shard->scratch), time);
			shard->is_urgent = true;
		}
		/* The ring goes on filling while it is read. */
		u64 filled = __atomic_load_n(counter_of(ring, HEAD_OFFSET), __ATOMIC_RELAXED) - position;

		fullest = filled > fullest ? filled : fullest;
		position += header.size;
		__atomic_store_n(tail, position, __ATOMIC_RELEASE);
	}
	if (!overflow.lost && fullest < ring->size / 4 * 3)
		return;
	keep(reader, &reader->output.overflows, &overflow, sizeof(overflow));
	if (ring->kind == TS_TASK_RING)
		note_change(reader, 0, limit == NO_LIMIT ? monotonic_time() : limit);
}

static u64 held_bytes(struct ts_reader *reader)
{
	pthread_mutex_lock(&reader->output_lock);
	u64 size = reader->output.samples.size + reader->output.switches.size;

	pthread_mutex_unlock(&reader->output_lock);
	return size;
}

/*
 * Empties one shard's rings, or all rings if `index` is no shard's. Returns the number of rings.
 * The task rings are read after the others' heads are noted and before their records are, so no sample
 * is walked with mappings that had changed by its time.
 */
static u64 pass(struct ts_reader *reader, struct shard *shard, u32 index, u64 limit)
{
	bool is_of_all = index >= reader->shard_count;
	bool has_room = is_of_all || held_bytes(reader) < MOST_HELD_BYTES;

	shard->due.size = 0;
	pthread_mutex_lock(&reader->ring_lock);
	u64 count = count_of(&reader->rings);

	for (u64 i = 0; has_room && i < count; i++) {
		struct ring *ring = rings_in(&reader->rings)[i];

		if (ring->kind != TS_TASK_RING && (is_of_all || ring->shard == index) && has_records(ring))
			ts_append(&shard->due, &ring, sizeof(ring));
	}
	for (u64 i = 0; i < count; i++) {
		struct ring *ring = rings_in(&reader->rings)[i]; /* the list moves as threads are followed */

		if (ring->kind == TS_TASK_RING && has_records(ring))
			read_ring(reader, shard, ring, limit);
	}
	pthread_mutex_unlock(&reader->ring_lock);

	for (u64 i = 0; i < count_of(&shard->due); i++)
		read_ring(reader, shard, rings_in(&shard->due)[i], limit);
	return count;
}

void ts_take(struct ts_reader *reader, struct ts_taken *taken)
{
	lock_shards(reader);
	u64 now = monotonic_time();

	pass(reader, reader->shards, reader->shard_count, now);
	pthread_mutex_lock(&reader->output_lock);
	*taken = reader->output;
	taken->time = now;
	taken->throttles = __atomic_exchange_n(&reader->throttles, 0, __ATOMIC_RELAXED);
	reader->output = (struct ts_taken){0};
	pthread_mutex_unlock(&reader->output_lock);
	reader->shards->is_urgent = reader->shards->has_copied = false;
	unlock_shards(reader);
}

void ts_reader_run(struct ts_reader *reader, u32 index)
{
	struct shard *shard = &reader->shards[index];
	struct epoll_event ready[256];
	u64 woke_at = 0;

	prepare_thread();
	while (!__atomic_load_n(&reader->is_stopping, __ATOMIC_ACQUIRE)) {
		epoll_wait(shard->epoll_fd, ready, sizeof(ready) / sizeof(*ready), PASS_MILLISECONDS);
		pthread_mutex_lock(&shard->lock);
		u64 rest = pass(reader, shard, index, NO_LIMIT) * REST_FOR_A_RING, now = monotonic_time();
		bool wakes = shard->is_urgent || held_bytes(reader) > URGENT_HELD_BYTES ||
			     (shard->has_copied && now - woke_at > COPY_WAKE_INTERVAL);

		if (wakes) {
			shard->is_urgent = shard->has_copied = false;
			woke_at = now;
		}
		pthread_mutex_unlock(&shard->lock);
		if (wakes)
			eventfd_write(reader->wake_fd, 1);
		if (rest >= SHORTEST_REST)
			nanosleep(&(struct timespec){0, rest < LONGEST_REST ? (long)rest : LONGEST_REST}, NULL);
	}
}

void ts_reader_stop(struct ts_reader *reader)
{
	__atomic_store_n(&reader->is_stopping, true, __ATOMIC_RELEASE);
	eventfd_write(reader->stop_fd, 1);
}

void ts_use_walker(struct ts_reader *reader, struct ts_batch_walker *walker)
{
	/* No change before now has been noted, so nothing that was published earlier can be trusted. */
	__atomic_store_n(&reader->walker, walker, __ATOMIC_RELEASE);
	ts_note_change(walker, 0, monotonic_time());
}

void ts_use_python_reader(struct ts_reader *reader, struct ts_python_reader *python)
{
	__atomic_store_n(&reader->python, python, __ATOMIC_RELEASE);
}

void ts_reader_free(struct ts_reader *reader)
{
	struct ts_taken *left = &reader->output;
	const struct ts_buffer *buffers[] = {&left->samples, &left->copies, &left->tasks, &left->switches,
					     &left->followed, &left->overflows, &reader->rings};
	const struct ts_followed *followed = (struct ts_followed *)left->followed.data;

	remove_newest_rings(reader, (u32)count_of(&reader->rings));
	for (u64 i = 0; i < left->followed.size / sizeof(*followed); i++)
		for (u32 role = 0; role < TS_MOST_ROLES; role++)
			if (followed[i].fds[role] >= 0)
				close(followed[i].fds[role]);
	for (u32 i = 0; i < sizeof(buffers) / sizeof(*buffers); i++)
		free(buffers[i]->data);
	for (u32 i = 0; i < reader->shard_count; i++) {
		close(reader->shards[i].epoll_fd);
		free(reader->shards[i].due.data);
	}
	if (reader->stop_fd >= 0)
		close(reader->stop_fd);
	ts_map_clear(&reader->followed_at, NULL);
	ts_map_clear(&reader->event_roles, NULL);
	free(reader->shards);
	free(reader);
}

struct ts_reader *ts_reader_new(u32 shard_count, int wake_fd)
{
	struct epoll_event wanted = {.events = EPOLLIN};
	struct ts_reader *reader = calloc(1, sizeof(*reader));

	if (!reader)
		return NULL;
	reader->wake_fd = wake_fd;
	pthread_mutex_init(&reader->ring_lock, NULL);
	pthread_mutex_init(&reader->output_lock, NULL);
	reader->shards = calloc(shard_count, sizeof(*reader->shards));
	reader->stop_fd = eventfd(0, EFD_CLOEXEC);

	bool is_ready = reader->shards && reader->stop_fd >= 0;

	while (is_ready && reader->shard_count < shard_count) {
		struct shard *shard = &reader->shards[reader->shard_count];

		pthread_mutex_init(&shard->lock, NULL);
		shard->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
		reader->shard_count += shard->epoll_fd >= 0;
		is_ready = shard->epoll_fd >= 0 && !epoll_ctl(shard->epoll_fd, EPOLL_CTL_ADD, reader->stop_fd, &wanted);
	}
	if (is_ready)
		return reader;
	int error = errno;

	ts_reader_free(reader);
	errno = error;
	return NULL;
}
