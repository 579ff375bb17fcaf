/*
 * Enters a sandbox that kills for the calls with which the runtime would reach its collector. Then
 * it runs its arguments, or else forks a child that uses OpenMP and a timer.
 */
#include <TAU.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KILL_FOR(call) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

int main(int argc, char **argv)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		KILL_FOR(SYS_socket), KILL_FOR(SYS_connect), KILL_FOR(SYS_getpid), KILL_FOR(SYS_mremap),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof(rules) / sizeof(rules[0]), rules};
	int status, threads = 0;

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		return 99;
	if (argc > 1)
		return execvp(argv[1], argv + 1);
	if (!fork()) {
		TAU_START("sandboxed");
#pragma omp parallel num_threads(2) reduction(+ : threads)
		threads++;
		TAU_STOP("sandboxed");
		return threads;
	}
	wait(&status);
	printf("status %d\n", status);
}
