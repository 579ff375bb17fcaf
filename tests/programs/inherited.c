/* Prints the state that a program gets from whoever starts it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void print_status_lines(void)
{
	static const char *names[] = {"SigPnd", "ShdPnd", "SigBlk", "SigIgn", "Umask", "Cpus_allowed:"};
	FILE *status = fopen("/proc/self/status", "r");
	char line[4096];

	while (fgets(line, sizeof(line), status))
		for (size_t index = 0; index < sizeof(names) / sizeof(*names); index++)
			if (!strncmp(line, names[index], strlen(names[index])))
				fputs(line, stdout);
	fclose(status);
}

int main(int argc, char **argv, char **variables)
{
	int death_signal, is_subreaper;
	struct itimerval alarm;
	struct rlimit limit;
	struct stat file;

	for (int fd = 0; fd < 256; fd++)
		if (!fstat(fd, &file))
			printf("descriptor %d type %o flags %o\n", fd, file.st_mode & S_IFMT, fcntl(fd, F_GETFL));
	print_status_lines();
	for (int kind = 0; kind < RLIM_NLIMITS; kind++)
		if (!getrlimit(kind, &limit))
			printf("limit %d %lu %lu\n", kind, limit.rlim_cur, limit.rlim_max);
	getitimer(ITIMER_REAL, &alarm);
	prctl(PR_GET_PDEATHSIG, &death_signal);
	prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
	printf("alarm %d, death signal %d, subreaper %d\n", alarm.it_value.tv_sec > 0, death_signal, is_subreaper);
	printf("nice %d, policy %x\n", getpriority(PRIO_PROCESS, 0), sched_getscheduler(0));
	printf("personality %x, has children %d\n", personality(~0u), waitpid(-1, NULL, WNOHANG) >= 0);
	while (*variables)
		printf("variable %s\n", *variables++);
	return 0;
}
