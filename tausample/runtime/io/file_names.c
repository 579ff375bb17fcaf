/* SPDX-License-Identifier: BSD-3-Clause */
/* Names what a descriptor stands for, from its link in /proc. The names are those that BPF gives. */
#include "io.h"

#include "../core/workspace.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

/* A name's detail, which tells the collector what its text is. reader.py has them too. */
#define PATH "path"
#define POOLED "pooled" /* it stands for files that got no name of their own */
#define SOCKET "socket" /* the text is a struct socket_facts in hexadecimal */
#define NO_PATH "other"

#define MOST_FILES 20000
#define MOST_NAMES 30000
/* Timers need the rest of the room for names. */
#define MOST_BYTES (TS_NAME_BYTES / 2)
#define DELETED " (deleted)"

struct socket_facts {
	u32 family, type;
	u8 peer[16];
};

struct lookup {
	int fd;
	struct name *name;
};

static u32 name_count;
static u64 name_bytes;

struct name *other_files(void)
{
	return name_for(OTHER_NAME, text_of("other files"), POOLED);
}

bool is_path(const struct name *name)
{
	return is_same_text(name->detail, PATH);
}

/* Returns null if the name is new, and there are `most_names` already. */
static struct name *limited_name(const char *string, const char *detail, u32 most_names)
{
	struct text text = text_of(string);
	struct name *name = existing_name(OTHER_NAME, text, detail);

	if (name || LOAD(name_count) >= most_names || LOAD(name_bytes) >= MOST_BYTES)
		return name;
	ADD(name_count, 1);
	ADD(name_bytes, sizeof(*name) + text.length);
	return name_for(OTHER_NAME, text, detail);
}

static long socket_option(int fd, int option, void *value, socklen_t size)
{
	return system_call(SYS_getsockopt, fd, SOL_SOCKET, option, (long)value, (long)&size);
}

/* Unlike getpeername, SO_PEERNAME also answers while a connection is being made, and after its end. */
static struct name *name_socket(int fd)
{
	struct socket_facts facts = {0, 0, {0}};
	struct sockaddr_in peer;
	struct sockaddr_in6 peer6;
	char text[2 * sizeof(facts) + 1];

	socket_option(fd, SO_DOMAIN, &facts.family, sizeof(facts.family));
	socket_option(fd, SO_TYPE, &facts.type, sizeof(facts.type));
	if (facts.family == AF_INET && !socket_option(fd, SO_PEERNAME, &peer, sizeof(peer)))
		__builtin_memcpy(facts.peer, &peer.sin_addr, sizeof(peer.sin_addr));
	if (facts.family == AF_INET6 && !socket_option(fd, SO_PEERNAME, &peer6, sizeof(peer6)))
		__builtin_memcpy(facts.peer, &peer6.sin6_addr, sizeof(peer6.sin6_addr));
	for (size_t at = 0; at < 2 * sizeof(facts); at++)
		text[at] = "0123456789abcdef"[((u8 *)&facts)[at / 2] >> (at % 2 ? 0 : 4) & 15];
	text[2 * sizeof(facts)] = 0;
	return limited_name(text, SOCKET, MOST_NAMES);
}

/* Cuts off what the kernel has added to a deleted file's path. Returns whether it had. */
static bool cut_deleted(char *path, size_t length)
{
	if (length < sizeof(DELETED))
		return false;
	char *suffix = path + length - (sizeof(DELETED) - 1);

	if (!is_same_text(suffix, DELETED) || !system_call(SYS_faccessat, AT_FDCWD, (long)path, F_OK, 0, 0))
		return false;
	*suffix = 0;
	return true;
}

/* `path` is overwritten. */
static struct name *name_folder_of(char *path)
{
	char *slash = path;

	for (char *next = path; *next; next++)
		slash = *next == '/' ? next : slash;
	slash[1] = '*', slash[2] = 0;
	return limited_name(path, POOLED, MOST_NAMES);
}

/* As in "anon_inode:[eventfd]", or "anon_inode:inotify". `link` is overwritten. */
static struct name *name_anonymous(char *link, size_t length)
{
	char *text = (char *)after_prefix(link, "anon_inode:") ?: link;

	if (*text == '[' && link[length - 1] == ']')
		text++, link[length - 1] = 0;
	return limited_name(text, NO_PATH, MOST_NAMES);
}

static bool is_terminal(const char *path)
{
	return after_prefix(path, "/dev/pts/") || after_prefix(path, "/dev/tty") || is_same_text(path, "/dev/console");
}

/* `link` has room for two more bytes, and is overwritten. */
static struct name *name_by_link(int fd, char *link, size_t length)
{
	static const char *const standard[] = {"stdin", "stdout", "stderr"};
	bool is_pipe = after_prefix(link, "pipe:");

	if (fd < (int)COUNT_OF(standard) && (is_pipe || is_terminal(link)))
		return name_for(OTHER_NAME, text_of(standard[fd]), NO_PATH);
	if (is_pipe)
		return name_for(OTHER_NAME, text_of("pipe"), NO_PATH);
	if (after_prefix(link, "socket:"))
		return name_socket(fd);
	if (*link != '/')
		return name_anonymous(link, length);
	if (cut_deleted(link, length) && after_prefix(link, "/memfd:"))
		return limited_name(link + 1, NO_PATH, MOST_NAMES);
	return limited_name(link, is_terminal(link) ? NO_PATH : PATH, MOST_FILES) ?: name_folder_of(link);
}

static void look_up(void *data)
{
	struct lookup *lookup = data;
	char path[64] = "/proc/thread-self/fd/", digits[INDEX_BYTES], link[LONGEST_NAME + 2];
	struct text number = index_text(digits, lookup->fd);
	char *end = path + text_of(path).length;

	for (size_t at = 1; at + 1 < number.length; at++) /* without the brackets */
		*end++ = number.start[at];
	long length = system_call(SYS_readlinkat, AT_FDCWD, (long)path, (long)link, LONGEST_NAME, 0);

	if (length <= 0)
		return;
	link[length] = 0;
	lookup->name = name_by_link(lookup->fd, link, (size_t)length);
}

/* A file has no name of its own if its path is too long, in a sandbox, and where /proc is missing. */
struct name *look_up_descriptor(int fd)
{
	struct lookup lookup = {fd, NULL};

	run_on_private_stack(look_up, &lookup);
	if (lookup.name || system_call(SYS_fcntl, fd, F_GETFD, 0, 0, 0) == -EBADF)
		return lookup.name;
	return other_files();
}
