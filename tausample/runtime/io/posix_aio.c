/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * POSIX AIO, on which MPI-IO's nonblocking calls rest. The C library's own threads move the bytes,
 * out of our sight. So a request is noted when it is made, and counted, with no time, when the
 * program first learns its result. Before glibc 2.34 those threads are librt's, whose reads and
 * writes are wrapped like any, and these functions are not.
 */
#include "io.h"

#include <aio.h>

#define MOST_REQUESTS 4096
/* A request lies within this many places of its hash. If all are taken, only /proc shows its bytes. */
#define NEARBY 16

static struct request {
	const struct aiocb *block; /* null in a free place */
	struct name *file;
	s64 size;
	enum ts_io_direction direction;
} requests[MOST_REQUESTS];
static bool has_requests;

void forget_aio_requests(void)
{
	for (size_t index = 0; has_requests && index < MOST_REQUESTS; index++)
		STORE(requests[index].block, NULL);
}

INLINE struct request *place_near(const struct aiocb *block, u32 step)
{
	return &requests[(mix((u64)block, 0) + step) % MOST_REQUESTS];
}

/* Takes a request out of the table, if it is there, and returns it as a transfer. */
static bool take_request(const struct aiocb *block, struct transfer *transfer, s64 *size)
{
	for (u32 step = 0; io_counts() && step < NEARBY; step++) {
		struct request *request = place_near(block, step);

		if (LOAD(request->block) != block)
			continue;
		*transfer = (struct transfer){.is_in_proc = true};
		transfer->files[request->direction] = request->file;
		*size = request->size;
		return CLAIM(request->block, block, NULL);
	}
	return false;
}

/* `bytes` is 0 for a request that has failed, or was never made. */
static void end_request(const struct aiocb *block, long bytes, struct caller caller)
{
	struct transfer transfer;
	s64 size;

	if (!take_request(block, &transfer, &size))
		return;
	end_transfer(&transfer, bytes, caller);
	ADD(io_counts()->promised[transfer.files[TS_IO_READ] ? TS_IO_READ : TS_IO_WRITE], -size);
}

static void note_request(const struct aiocb *block, enum ts_io_direction direction, struct caller caller)
{
	end_request(block, 0, caller); /* an earlier one in this block, whose result was never asked for */
	struct name *file = prepare_counting(caller.sp) && io_counts() ? name_of_descriptor(block->aio_fildes) : NULL;

	for (u32 step = 0; file && step < NEARBY; step++) {
		struct request *request = place_near(block, step);

		if (LOAD(request->block) || !CLAIM(request->block, NULL, block))
			continue;
		STORE(has_requests, true);
		request->file = file, request->size = (s64)block->aio_nbytes, request->direction = direction;
		ADD(io_counts()->promised[direction], request->size);
		return;
	}
}

#define SUBMISSION(name, direction)                           \
	static FORWARDS int name(struct aiocb *block)         \
	{                                                     \
		int (*real)(struct aiocb *) = take_target();  \
                                                              \
		note_request(block, direction, CALLER);       \
		int result = real(block);                     \
                                                              \
		if (result)                                   \
			end_request(block, 0, CALLER);        \
		return result;                                \
	}

SUBMISSION(wrap_aio_read, TS_IO_READ)
SUBMISSION(wrap_aio_write, TS_IO_WRITE)

/* A block that is used to sync has a result too, which must not pass for that of an earlier request. */
static FORWARDS int wrap_aio_fsync(int operation, struct aiocb *block)
{
	int (*real)(int, struct aiocb *) = take_target();

	end_request(block, 0, CALLER);
	return real(operation, block);
}

/* In glibc and musl alike, aio_return only reads the block, and may be called again. */
static long result_of(const struct aiocb *block)
{
	static long (*real_return)(const struct aiocb *);

	if (!LOAD(real_return))
		STORE(real_return, address_in(c_library(), "aio_return"));
	return real_return(block);
}

static FORWARDS int wrap_lio_listio(int mode, struct aiocb *const *blocks, int count, void *notice)
{
	int (*real)(int, struct aiocb *const *, int, void *) = take_target();

	for (int index = 0; index < count; index++) {
		int operation = blocks[index] ? blocks[index]->aio_lio_opcode : LIO_NOP;

		if (operation == LIO_READ || operation == LIO_WRITE)
			note_request(blocks[index], operation == LIO_READ ? TS_IO_READ : TS_IO_WRITE, CALLER);
	}
	int result = real(mode, blocks, count, notice);

	for (int index = 0; mode == LIO_WAIT && !result && index < count; index++)
		if (blocks[index] && blocks[index]->aio_lio_opcode != LIO_NOP)
			end_request(blocks[index], result_of(blocks[index]), CALLER);
	return result;
}

static FORWARDS int wrap_aio_error(const struct aiocb *block)
{
	int (*real)(const struct aiocb *) = take_target();
	int error = real(block);

	if (error != EINPROGRESS)
		end_request(block, error ? 0 : result_of(block), CALLER);
	return error;
}

static FORWARDS long wrap_aio_return(struct aiocb *block)
{
	long (*real)(struct aiocb *) = take_target();
	long result = real(block);

	end_request(block, result, CALLER);
	return result;
}

const void *aio_wrapper_for(const char *name)
{
	static const struct named_wrapper wrappers[] = {
		{"aio_read", wrap_aio_read},
		{"aio_read64", wrap_aio_read},
		{"aio_write", wrap_aio_write},
		{"aio_write64", wrap_aio_write},
		{"aio_fsync", wrap_aio_fsync},
		{"aio_fsync64", wrap_aio_fsync},
		{"lio_listio", wrap_lio_listio},
		{"lio_listio64", wrap_lio_listio},
		{"aio_error", wrap_aio_error},
		{"aio_error64", wrap_aio_error},
		{"aio_return", wrap_aio_return},
		{"aio_return64", wrap_aio_return},
	};

	return wrapper_among(wrappers, COUNT_OF(wrappers), name);
}
