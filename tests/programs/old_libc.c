/*
 * Says which C library it has, and whether it has Open MPI's launch agent. Built as a library, it
 * only says that it has started, which a program that is started anew too late would say twice.
 */
#include <gnu/libc-version.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef LIBRARY
__attribute__((constructor)) static void start(void)
{
	dprintf(STDOUT_FILENO, "started\n");
}
#else
int main(int argc, char **argv)
{
	const char *agent = getenv("PRTE_MCA_prte_launch_agent") ? "agent" : "no agent";

	printf("%s, %s, %s\n", gnu_get_libc_version(), agent, argv[argc - 1]);
}
#endif
