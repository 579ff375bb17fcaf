/* SPDX-License-Identifier: BSD-3-Clause */
/* Pairs a batch's samples with their Python chains, and hands over what is new. */
#define _GNU_SOURCE
#include "internal.h"

/* The kernel dates a sample before it has written it, so it may come with the batch after its time. */
#define LATEST_SAMPLE (20 * MILLISECOND)

static struct ts_loops *loops_at(const struct ts_buffer *records, u64 offset)
{
	return (struct ts_loops *)(records->data + offset);
}

static u64 key_of(u32 tid, u64 time)
{
	return ts_mix(ts_mix(0, tid), time) | 1;
}

/* Takes the log's new records, and adds them to the index. A sample that is walked twice has the later. */
static void take_loops(struct ts_python_reader *reader)
{
	pthread_mutex_lock(&reader->log->lock);
	if (reader->log->records.size)
		ts_append(&reader->loops, reader->log->records.data, reader->log->records.size);
	reader->log->records.size = 0;
	pthread_mutex_unlock(&reader->log->lock);
	while (reader->indexed < reader->loops.size) {
		const struct ts_loops *loops = loops_at(&reader->loops, reader->indexed);

		ts_map_put(&reader->loop_index, key_of(loops->tid, loops->time), (void *)(reader->indexed + 1));
		reader->indexed += ts_loops_size(loops->count);
	}
}

/*
 * Makes a sample's callers the hash of a pair. Samples that differ only in the interpreter's hidden frames
 * all become the first of them, so that the collector runs Python for that one alone.
 */
static void pair_up(struct ts_python_reader *reader, const struct thread *thread, const struct ts_loops *loops,
		    u64 chain, struct ts_python_sample *sample)
{
	u64 native = sample->keeps_frames ? ts_mix(sample->callers, sample->leaf) : loops->shown;
	struct ts_python_pair pair = {ts_mix(ts_mix(chain, native), thread->process->serial) | 1, sample->callers, chain};
	u64 leaf = (u64)ts_map_get(&reader->sent, pair.hash);

	if (!leaf && !ts_append(&reader->news.pairs, &pair, sizeof(pair)))
		return;
	if (leaf)
		sample->leaf = leaf;
	else
		ts_map_put(&reader->sent, pair.hash, (void *)sample->leaf);
	sample->callers = pair.hash;
}

void ts_python_join(struct ts_python_reader *reader, struct ts_python_sample *samples, u64 count)
{
	struct chain chain;

	pthread_mutex_lock(&reader->lock);
	take_loops(reader);
	for (struct ts_python_sample *sample = samples; sample < samples + count; sample++) {
		u64 place = (u64)ts_map_get(&reader->loop_index, key_of(sample->tid, sample->time));
		struct thread *thread = place ? thread_for(reader, sample->pid, sample->tid) : NULL;
		const struct ts_loops *loops = thread ? loops_at(&reader->loops, place - 1) : NULL;

		if (!loops || thread->process->is_refused || !find_frames(reader, thread, loops, sample, &chain))
			continue;
		pair_up(reader, thread, loops, send_chain(reader, &chain), sample);
		reader->news.counts.samples += sample->kind == TS_PYTHON_RUNNING;
		reader->news.counts.unknown += sample->kind == TS_PYTHON_RUNNING && chain.has_unknown;
	}
	pthread_mutex_unlock(&reader->lock);
}

void drop_old_loops(struct ts_python_reader *reader, u64 time)
{
	u64 kept = 0;

	take_loops(reader);
	for (u64 offset = 0, size; offset < reader->loops.size; offset += size) {
		const struct ts_loops *loops = loops_at(&reader->loops, offset);

		size = ts_loops_size(loops->count);
		if (loops->time + LATEST_SAMPLE > time) {
			memmove(reader->loops.data + kept, loops, size);
			kept += size;
		}
	}
	reader->loops.size = kept;
	reader->indexed = 0;
	ts_map_clear(&reader->loop_index, NULL);
}

void ts_python_take(struct ts_python_reader *reader, struct ts_python_news *news)
{
	pthread_mutex_lock(&reader->lock);
	*news = reader->news;
	reader->news = (struct ts_python_news){.counts = news->counts};
	pthread_mutex_unlock(&reader->lock);
}

void ts_python_send_again(struct ts_python_reader *reader)
{
	pthread_mutex_lock(&reader->lock);
	ts_map_clear(&reader->sent, NULL);
	reader->epoch++;
	pthread_mutex_unlock(&reader->lock);
}
