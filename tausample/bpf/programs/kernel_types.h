/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* The kernel fields that the programs read. libbpf finds their offsets at load time. */
#pragma once

#include "helpers.h"

#define PF_EXITING 0x4
#define TASK_STOPPED 0x4
#define TASK_TRACED 0x8

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
	int nr;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	u32 i_rdev;
	long long i_size;
};

struct file {
	unsigned int f_mode;
	void *f_op, *private_data;
	struct inode *f_inode;
	struct path f_path;
};

struct mm_struct {
	unsigned long start_code, end_code, start_stack, arg_start, arg_end, env_start, env_end;
	struct file *exe_file;
};

struct sched_entity {
	u64 sum_exec_runtime;
};

struct thread_struct {
	unsigned long fsbase;
};

struct uprobe_task {
	unsigned long vaddr, xol_vaddr;
};

struct cpumask {
	unsigned long bits[1];
};

struct thread_info {
	u32 status;
};

typedef struct {
	unsigned long sig[1];
} sigset_t;

struct list_head {
	struct list_head *prev;
};

struct sigpending {
	struct list_head list;
	sigset_t signal;
};

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
	int nr_threads;
	struct sigpending shared_pending;
	int group_exit_code;
	unsigned int flags;
	void *oom_mm;
	unsigned long maxrss;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int flags, __state, on_cpu;
	unsigned int in_iowait : 1;
	int pagefault_disabled;
	unsigned long atomic_flags;
	const struct cred *real_cred;
	struct task_exec_state *exec_state;
	struct cpumask cpus_mask;
	int pid, tgid, exit_code;
	sigset_t blocked;
	struct sigpending pending;
	struct signal_struct *signal;
	struct files_struct *files;
	unsigned long sas_ss_sp, sas_ss_size;
	char comm[16];
	struct sched_entity se;
	struct thread_struct thread;
	struct mm_struct *mm;
	struct pid *thread_pid;
	struct uprobe_task *utask;
	struct task_struct *group_leader, *real_parent;
};

struct bpf_iter__task {
	struct task_struct *task;
};

#pragma clang attribute pop

#define FIELD_EXISTS(field) __builtin_preserve_field_info(field, 2)
/* The kinds of information are the field's offset and size, and the shifts that isolate it. */
#define BIT_FIELD(base, field)                                                                   \
	({                                                                                       \
		u64 bits = 0;                                                                    \
		bpf_probe_read_kernel(&bits, __builtin_preserve_field_info(base->field, 1),      \
				      (char *)base + __builtin_preserve_field_info(base->field, 0)); \
		bits << __builtin_preserve_field_info(base->field, 4) >>                         \
			__builtin_preserve_field_info(base->field, 5);                           \
	})
#define FIELD_OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
/*
 * For a pointer whose type the verifier does not know. Gives 0 if it cannot be read.
 * It also keeps loading quick: for a plain read of a pointer in a task, the verifier of Linux 6.18
 * searches all the kernel's types several times, and does so on every path that leads there.
 */
#define KERNEL_READ(base, field)                                            \
	({                                                                  \
		__typeof_unqual__(base->field) value;                       \
		bpf_probe_read_kernel(&value, sizeof(value), &base->field); \
		value;                                                      \
	})
#define KERNEL_SIZEOF(type) __builtin_preserve_type_info(*(type *)0, 1)
