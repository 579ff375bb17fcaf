/*
 * Each rank prints "member PID WORLD RANK" for itself and for two helpers, one forked and one that
 * runs another program, and all wait for the file `go`. WORLD is the first argument. With a second
 * argument, the ranks spawn two further worlds of two ranks each.
 */
#include <mpi.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void announce(pid_t pid, const char *world, int rank)
{
	printf("member %d %s %d\n", pid, world, rank);
	fflush(stdout);
}

static void wait_for_go(void)
{
	alarm(600); /* in case the test has failed */
	while (access("go", F_OK))
		usleep(20000);
}

int main(int argc, char **argv)
{
	char *names[2][2] = {{"first-spawn", NULL}, {"second-spawn", NULL}};
	MPI_Comm parent, children[2];
	pid_t helpers[2];
	int rank;

	if (argc == 1) {
		wait_for_go();
		return 0;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_get_parent(&parent);
	for (int index = 0; index < 2; index++) {
		if (!(helpers[index] = fork())) {
			if (index)
				execl(argv[0], argv[0], NULL);
			wait_for_go();
			_exit(0);
		}
		announce(helpers[index], argv[1], rank);
	}
	for (int index = 0; argc > 2 && index < 2; index++)
		MPI_Comm_spawn(argv[0], names[index], 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
			       &children[index], MPI_ERRCODES_IGNORE);
	announce(getpid(), argv[1], rank);
	wait_for_go();
	for (int index = 0; index < 2; index++)
		waitpid(helpers[index], NULL, 0);
	for (int index = 0; argc > 2 && index < 2; index++)
		MPI_Comm_disconnect(&children[index]);
	if (parent != MPI_COMM_NULL)
		MPI_Comm_disconnect(&parent);
	return MPI_Finalize();
}
