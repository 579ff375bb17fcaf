/* Becomes the command in its arguments, with all that a program inherits set to something unusual. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void lower_limit(int kind, rlim_t value)
{
	struct rlimit limit;

	getrlimit(kind, &limit);
	limit.rlim_cur = value;
	if (setrlimit(kind, &limit))
		exit(99);
}

int main(int argc, char **argv, char **variables)
{
	int ignored[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGCHLD, SIGXFSZ, SIGUSR1, SIGRTMAX};
	int blocked[] = {SIGINT, SIGUSR2, SIGCHLD, SIGIO, SIGRTMIN}, ends[2], count = 0;
	/* Neither a shell nor Python's os.environ would pass these on as they are. */
	char *all[1024] = {"TWICE=first", "not.a-name=1", "TWICE=second", "NO_VALUE", "BYTES=\xff\xfe"};
	sigset_t mask;

	for (size_t index = 0; index < sizeof(ignored) / sizeof(int); index++)
		signal(ignored[index], SIG_IGN);
	sigemptyset(&mask);
	for (size_t index = 0; index < sizeof(blocked) / sizeof(int); index++)
		sigaddset(&mask, blocked[index]);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	lower_limit(RLIMIT_NOFILE, 300);
	lower_limit(RLIMIT_STACK, 5 << 20);
	lower_limit(RLIMIT_FSIZE, 1 << 30);
	umask(027);
	alarm(3600);
	personality(ADDR_NO_RANDOMIZE);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	sched_setscheduler(0, SCHED_BATCH | SCHED_RESET_ON_FORK, &(struct sched_param){0});
	if (nice(1) < 0 || pipe2(ends, O_NONBLOCK) || dup2(open("/dev/null", O_WRONLY | O_APPEND), 77) < 0)
		return 99;
	close(0);
	while (all[count])
		count++;
	while (*variables && count < 1023)
		all[count++] = *variables++;
	execvpe(argv[1], argv + 1, all);
	return 99;
}
