/*
 * Enters a sandbox that kills for every system call that OpenMP's threads do not need, and then
 * opens a region. With "later" it has opened one before. With "unseen" it enters without the C
 * library, and opening a file merely fails.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ANSWER(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(call) ANSWER(call, SECCOMP_RET_ALLOW)

static int team_of(int size)
{
	int threads = 0;

#pragma omp parallel num_threads(size) reduction(+ : threads)
	{
		/* Long enough for a sample, which is all that can show an untimed region. */
		for (volatile int step = 0; step < 50000000; step++)
			;
		threads++;
	}
	return threads;
}

int main(int argc, char **argv)
{
	int is_unseen = !strcmp(argv[1], "unseen");
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		ALLOW(write), ALLOW(exit), ALLOW(exit_group), ALLOW(futex), ALLOW(brk), ALLOW(mmap), ALLOW(munmap),
		ALLOW(mprotect), ALLOW(clone), ALLOW(clone3), ALLOW(rt_sigprocmask), ALLOW(rt_sigaction),
		ALLOW(set_robust_list), ALLOW(rseq), ALLOW(newfstatat), ALLOW(fstat), ALLOW(getrandom),
		ANSWER(openat, is_unseen ? SECCOMP_RET_ERRNO | EPERM : SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	struct sock_fprog filter = {sizeof(rules) / sizeof(rules[0]), rules};
	long result = SYS_seccomp;

	if (!strcmp(argv[1], "later"))
		team_of(2);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	if (is_unseen)
		__asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(&filter) : "rcx", "r11", "memory");
	else if (!strcmp(argv[1], "later"))
		result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter);
	else
		result = prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
	printf("%ld %d\n", result, team_of(3));
}
