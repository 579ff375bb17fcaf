/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * stdio. Inside glibc no call passes through an import slot. But every stream reaches the kernel
 * through a table of functions, with one to read, one to write and one to close. Those entries are
 * redirected. So a stream counts exactly as its buffer is filled or flushed, whichever function or
 * macro causes that, and fprintf and putc themselves cost nothing more.
 */
#include "io.h"

#include <stdarg.h>

#pragma GCC visibility push(default)
#pragma weak __errno_location
#pragma GCC visibility pop

/* The start of glibc's FILE, which is part of its ABI. */
struct stream {
	int flags;
	void *pointers[13];
	int fd;
};

static long (*real_read)(struct stream *, void *, long);
static long (*real_write)(struct stream *, const void *, long);
static int (*real_close)(struct stream *);
static int (*real_fileno)(void *stream);
static int (*real_vdprintf)(int, const char *, va_list);
static int (*real_vdprintf_chk)(int, int, const char *, va_list);
static __thread u32 stream_writes __attribute__((tls_model("initial-exec")));

static FORWARDS long read_stream(struct stream *stream, void *buffer, long size)
{
	struct transfer transfer;

	begin_transfer(&transfer, stream->fd, -1, true, RETURN_ADDRESS_PLACE);
	long result = real_read(stream, buffer, size);

	end_transfer(&transfer, result, CALLER);
	return result;
}

static FORWARDS long write_stream(struct stream *stream, const void *data, long size)
{
	struct transfer transfer;

	stream_writes++;
	begin_transfer(&transfer, -1, stream->fd, true, RETURN_ADDRESS_PLACE);
	long result = real_write(stream, data, size);

	end_transfer(&transfer, result, CALLER);
	return result;
}

static FORWARDS int close_stream(struct stream *stream)
{
	forget_descriptor(stream->fd);
	return real_close(stream);
}

/* Replaces every pointer to one of the three functions, since only two of the tables have names. */
static void redirect_tables_in(struct slot_writer *writer, void **first, void **end)
{
	for (void **word = first; word < end; word++) {
		if (*word == (void *)real_read)
			replace_word(writer, word, real_read, read_stream);
		else if (*word == (void *)real_write)
			replace_word(writer, word, real_write, write_stream);
		else if (*word == (void *)real_close)
			replace_word(writer, word, real_close, close_stream);
	}
}

void redirect_stream_tables(void)
{
	const struct link_map *library = c_library();
	struct slot_writer writer = {.object = library};
	struct segments all = segments_of(library);

	real_fileno = address_in(library, "fileno");
	real_vdprintf = address_in(library, "vdprintf");
	real_vdprintf_chk = address_in(library, "__vdprintf_chk");
	real_read = address_in(library, "_IO_file_read");
	real_write = address_in(library, "_IO_file_write");
	real_close = address_in(library, "_IO_file_close");
	if (!(real_read && real_write && real_close)) /* musl's streams make their own system calls */
		return;
	for (const Elf64_Phdr *segment = all.first; segment < all.end; segment++) {
		u64 start = library->l_addr + segment->p_vaddr, end = start + segment->p_filesz;

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_W)
			redirect_tables_in(&writer, (void **)((start + 7) & ~7ULL), (void **)(end & ~7ULL));
	}
	finish_writing(&writer);
}

/* Returns -1 for a stream that has no descriptor, and leaves errno alone. */
static int descriptor_of(void *stream)
{
	if (!stream || !real_fileno)
		return -1;
	int error = errno, fd = real_fileno(stream);

	errno = error;
	return fd;
}

/* For what is closed with no help from the tables: by pclose, and under musl. */
static FORWARDS int wrap_fclose(void *stream)
{
	int (*real)(void *) = take_target();
	int fd = descriptor_of(stream), result = real(stream);

	forget_descriptor(fd);
	return result;
}

/* freopen puts another file under the same descriptor. */
static FORWARDS void *wrap_fopen(long first, long second, long third)
{
	void *(*real)(long, long, long) = take_target();
	void *stream = real(first, second, third);

	forget_descriptor(descriptor_of(stream));
	return stream;
}

/* Before glibc 2.37, dprintf writes through a stream, and has been counted there. */
INLINE int print(int fd, const int *check, const char *format, va_list arguments, struct caller caller)
{
	u32 writes_before = stream_writes;
	struct transfer transfer;

	begin_transfer(&transfer, -1, fd, true, caller.sp);
	int result = check ? real_vdprintf_chk(fd, *check, format, arguments) : real_vdprintf(fd, format, arguments);

	if (stream_writes == writes_before)
		end_transfer(&transfer, result, caller);
	return result;
}

static FORWARDS int our_vdprintf(int fd, const char *format, va_list arguments)
{
	return print(fd, NULL, format, arguments, CALLER);
}

static FORWARDS int our_vdprintf_chk(int fd, int check, const char *format, va_list arguments)
{
	return print(fd, &check, format, arguments, CALLER);
}

static FORWARDS int our_dprintf(int fd, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int result = print(fd, NULL, format, arguments, CALLER);

	va_end(arguments);
	return result;
}

static FORWARDS int our_dprintf_chk(int fd, int check, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int result = print(fd, &check, format, arguments, CALLER);

	va_end(arguments);
	return result;
}

bool replaces_function(const void *wrapper)
{
	return wrapper == our_dprintf || wrapper == our_dprintf_chk || wrapper == our_vdprintf ||
	       wrapper == our_vdprintf_chk;
}

const void *stream_wrapper_for(const char *name)
{
	static const struct named_wrapper wrappers[] = {
		{"fclose", wrap_fclose},
		{"pclose", wrap_fclose},
		{"fopen", wrap_fopen},
		{"fopen64", wrap_fopen},
		{"freopen", wrap_fopen},
		{"freopen64", wrap_fopen},
		{"dprintf", our_dprintf},
		{"dprintf_chk", our_dprintf_chk},
		{"vdprintf", our_vdprintf},
		{"vdprintf_chk", our_vdprintf_chk},
	};

	return wrapper_among(wrappers, COUNT_OF(wrappers), name);
}
