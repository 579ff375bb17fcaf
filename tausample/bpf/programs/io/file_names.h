/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Names what a descriptor stands for, from the kernel's own tables. Each name is sent once. */
#pragma once

#include "records.h"
#include "../shared.h"

#define PART_BYTES 256
#define FILE_TYPE(mode) ((mode) >> 12)
#define FIFO 1
#define CHARACTER_DEVICE 2
#define SOCKET 12
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr {
	unsigned char *name;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct in6_addr {
	u8 opaque[16];
};

struct sock_common {
	unsigned short skc_family;
	u32 skc_daddr;
	struct in6_addr skc_v6_daddr;
};

struct socket {
	short type;
	void *sk;
};

struct sockaddr_un {
	char sun_path[108];
};

struct unix_address {
	struct sockaddr_un name[];
};

struct unix_sock {
	struct unix_address *addr;
	void *peer;
};

#pragma clang attribute pop

struct open_file {
	u64 identity; /* the address of a struct file is reused */
	u64 name;
	u64 is_stream; /* a pipe or a terminal */
};

struct name_draft {
	struct ts_io_name head;
	u8 text[TS_PATH_BYTES + PART_BYTES + sizeof(u64)];
};

MAP(ts_io_state, ARRAY, u32, struct ts_io_state, 1, BPF_F_MMAPABLE);
MAP(ts_open_files, HASH, u64, struct open_file, 1, BPF_F_NO_PREALLOC);
MAP(ts_sent_names, HASH, u64, u8, 1, BPF_F_NO_PREALLOC);
/* One for each of the two programs, in case one preempts the other. */
MAP(ts_name_drafts, PERCPU_ARRAY, u32, struct name_draft, 2, 0);
KEYLESS_MAP(ts_io_names, RINGBUF, 0, PAGE_BYTES);

INLINE struct file *file_at(u32 fd)
{
	const struct fdtable *table = bpf_get_current_task_btf()->files->fdt;
	struct file *file = NULL;

	if (fd < table->max_fds)
		bpf_probe_read_kernel(&file, sizeof(file), as_number(table->fd) + fd * sizeof(file));
	return file;
}

/*
 * libbpf looks up the kernel types of a function that is not inlined even if no program that calls
 * it is loaded. So the walk gets its offsets from the caller, and costs a run without --io nothing.
 */
struct path_walk {
	struct name_draft *draft;
	char *dentry, *mount;
	u32 parent, name, root, outer_mount, mount_point;
};

INLINE char *pointer_at(const char *address)
{
	char *pointer = NULL;

	bpf_probe_read_kernel(&pointer, sizeof(pointer), address);
	return pointer;
}

/* Appends one part of a path. Until the draft is finished, its `hash` counts its bytes. */
INLINE void add_part(struct name_draft *draft, const void *part)
{
	long size = bpf_probe_read_kernel_str(draft->text + draft->head.hash % TS_PATH_BYTES, PART_BYTES, part);

	draft->head.hash += size > 0 ? size : 0;
}

static long step_towards_root(u32 iteration, struct path_walk *walk)
{
	char *dentry = walk->dentry, *mount = walk->mount;

	if (dentry == pointer_at(mount + walk->root)) {
		walk->dentry = pointer_at(mount + walk->mount_point);
		walk->mount = pointer_at(mount + walk->outer_mount);
		walk->draft->head.is_cut = walk->mount != mount;
		return !walk->draft->head.is_cut;
	}
	walk->dentry = pointer_at(dentry + walk->parent);
	if (walk->dentry == dentry || walk->draft->head.hash >= TS_PATH_BYTES)
		return 1;
	add_part(walk->draft, pointer_at(dentry + walk->name));
	return 0;
}

INLINE void describe_path(struct name_draft *draft, u32 kind, struct dentry *dentry, struct vfsmount *mount)
{
	u32 inner = FIELD_OFFSET(struct mount, mnt);
	struct path_walk walk = {
		draft,
		(char *)dentry,
		(char *)mount - inner,
		FIELD_OFFSET(struct dentry, d_parent),
		FIELD_OFFSET(struct dentry, d_name.name),
		inner + FIELD_OFFSET(struct vfsmount, mnt_root),
		FIELD_OFFSET(struct mount, mnt_parent),
		FIELD_OFFSET(struct mount, mnt_mountpoint),
	};

	draft->head = (struct ts_io_name){0, kind, 1};
	bpf_loop(TS_PATH_BYTES, step_towards_root, &walk, 0);
}

/* Whether a socket is connected to the collector, by the start of its peer's abstract address. */
INLINE int leads_to_collector(struct unix_sock *socket)
{
	if (!FIELD_EXISTS(socket->peer))
		return 0;
	struct unix_sock *peer = KERNEL_READ(socket, peer);
	struct unix_address *address = KERNEL_READ(peer, addr);
	u64 start = 0;

	bpf_probe_read_kernel(&start, sizeof(start), address->name[0].sun_path);
	return start == 0x706d617375617400; /* "\0tausamp" */
}

/* Drafts a socket's name. Returns 0 if the socket is the profiler's own. */
INLINE int describe_socket(struct name_draft *draft, struct socket *socket)
{
	struct sock_common *common = KERNEL_READ(socket, sk);
	struct ts_io_socket found = {KERNEL_READ(common, skc_family), KERNEL_READ(socket, type), {0}};

	if (found.family == AF_INET)
		bpf_probe_read_kernel(found.peer, sizeof(u32), &common->skc_daddr);
	else if (found.family == AF_INET6 && FIELD_EXISTS(common->skc_v6_daddr))
		bpf_probe_read_kernel(found.peer, sizeof(found.peer), &common->skc_v6_daddr);
	draft->head = (struct ts_io_name){sizeof(found), TS_IO_SOCKET, 0};
	__builtin_memcpy(draft->text, &found, sizeof(found));
	return found.family != AF_UNIX || !leads_to_collector((void *)common);
}

static long hash_word(u32 index, struct name_draft **draft)
{
	u64 offset = index * sizeof(u64);

	OPAQUE(offset);
	if (offset > TS_PATH_BYTES + PART_BYTES)
		return 1;
	(*draft)->head.hash = mix((*draft)->head.hash, *(u64 *)((*draft)->text + offset));
	return 0;
}

/* Returns the draft's name, or TS_IO_OTHER_FILES if it is new and there is no room for it. */
INLINE u64 send_name(struct name_draft *draft, u32 most_names)
{
	struct ts_io_state *state = element(&ts_io_state, 0);
	u64 size = draft->head.hash;
	u8 is_sent = 1;

	OPAQUE(size);
	if (!state || size > TS_PATH_BYTES + PART_BYTES)
		return TS_IO_OTHER_FILES;
	bpf_probe_read_kernel(draft->text + size, sizeof(u64), NULL); /* which fails, and so writes zeros */
	draft->head.hash = mix(draft->head.kind, size << 8);
	bpf_loop(size / sizeof(u64) + 1, hash_word, &draft, 0);
	u64 name = draft->head.hash |= 1ULL << 63;

	if (bpf_map_lookup_elem(&ts_sent_names, &name))
		return name;
	if (state->names_sent >= most_names ||
	    bpf_ringbuf_output(&ts_io_names, draft, sizeof(draft->head) + size, BPF_RB_NO_WAKEUP))
		return TS_IO_OTHER_FILES;
	if (!bpf_map_update_elem(&ts_sent_names, &name, &is_sent, BPF_NOEXIST))
		__sync_fetch_and_add(&state->names_sent, 1);
	return name;
}

INLINE int is_terminal(struct inode *inode)
{
	u32 major = KERNEL_READ(inode, i_rdev) >> 20;

	return major == 4 || major == 5 || major == 136;
}

INLINE void name_file(struct open_file *result, struct file *file, struct name_draft *draft)
{
	struct inode *inode = KERNEL_READ(file, f_inode);
	struct dentry *dentry = KERNEL_READ(file, f_path.dentry), *parent = KERNEL_READ(dentry, d_parent);
	struct vfsmount *mount = KERNEL_READ(file, f_path.mnt);
	u32 type = FILE_TYPE(KERNEL_READ(inode, i_mode));

	if (parent != dentry || dentry == KERNEL_READ(mount, mnt_root)) {
		result->is_stream = type == CHARACTER_DEVICE && is_terminal(inode);
		describe_path(draft, TS_IO_PATH, dentry, mount);
		result->name = send_name(draft, TS_MAX_IO_FILES);
		if (result->name != TS_IO_OTHER_FILES)
			return;
		describe_path(draft, TS_IO_FOLDER, parent, mount);
	} else if (type == SOCKET) {
		if (!describe_socket(draft, KERNEL_READ(file, private_data)))
			return;
	} else {
		result->is_stream = type == FIFO;
		draft->head = (struct ts_io_name){0, type == FIFO ? TS_IO_PIPE : TS_IO_ANONYMOUS, 0};
		if (type != FIFO)
			add_part(draft, KERNEL_READ(dentry, d_name.name));
	}
	result->name = send_name(draft, TS_MAX_IO_NAMES);
}

/*
 * Returns a descriptor's name. An open file keeps the name that it had at its first transfer, through
 * dup and fork.
 */
INLINE u64 name_of_descriptor(u32 fd, u32 program)
{
	struct file *file = file_at(fd);

	if (!file)
		return TS_IO_NO_NAME;
	struct inode *inode = KERNEL_READ(file, f_inode);
	u64 kind = mix((u64)KERNEL_READ(file, f_op), (u64)KERNEL_READ(file, f_path.dentry) << 16);
	struct open_file found = {mix(kind, KERNEL_READ(inode, i_ino)), TS_IO_NO_NAME, 0};
	const struct open_file *known = bpf_map_lookup_elem(&ts_open_files, &file);
	struct name_draft *draft;

	if (known && known->identity == found.identity) {
		found = *known;
	} else if ((draft = element(&ts_name_drafts, program))) {
		name_file(&found, file, draft);
		bpf_map_update_elem(&ts_open_files, &file, &found, BPF_ANY);
	}
	return found.is_stream && fd <= TS_IO_STDERR - TS_IO_STDIN ? TS_IO_STDIN + fd : found.name;
}

/*
 * Drops a file's cached name: a newly opened file can have the identity of an earlier one, and another
 * name.
 */
INLINE void forget_descriptor(u32 fd)
{
	struct file *file = file_at(fd);

	bpf_map_delete_elem(&ts_open_files, &file);
}
