/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads files of /proc, with only the system calls that the loader needs too. */
#include "guest.h"

#include "../abi/own_reads.h"
#include "../core/features.h"

#include <fcntl.h>

bool open_proc_file(struct proc_file *file, const char *path)
{
	file->at = file->length = 0;
	file->fd = (int)system_call(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC, 0, 0);
	return file->fd >= 0;
}

char next_byte(struct proc_file *file)
{
	if (file->at == file->length) {
		long length = system_call(SYS_read, file->fd, (long)file->bytes, sizeof(file->bytes), TS_OWN_READ, 0);

		if (length <= 0)
			return 0;
		NOTIFY_FEATURES(on_own_read, (u64)length);
		file->at = 0, file->length = (u8)length;
	}
	return file->bytes[file->at++];
}

void close_proc_file(struct proc_file *file)
{
	system_call(SYS_close, file->fd, 0, 0, 0, 0);
}

s64 status_field(const char *field)
{
	struct proc_file file;
	const char *rest = field;
	s64 value = 0;
	char byte;

	if (!open_proc_file(&file, "/proc/thread-self/status"))
		return file.fd;
	while (*rest && (byte = next_byte(&file)))
		rest = byte == *rest ? rest + 1 : field + (byte == *field);
	while ((byte = next_byte(&file)) && byte != '\n')
		if (byte >= '0' && byte <= '9')
			value = 10 * value + (byte - '0');
	close_proc_file(&file);
	return *rest ? -1 : value;
}
