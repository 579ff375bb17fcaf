/* Does what each line of its input says, and answers "done" and the command. Exits with 7. */
#include "spin.h"
#include <TAU.h>
#include <dlfcn.h>
#include <linux/bpf.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static volatile long steps;
static pthread_barrier_t all_started;
static pthread_attr_t small_stack;

KEEP void step(void)
{
	steps++;
}

static void timed(const char *name)
{
	TAU_START(name);
	step();
	TAU_STOP(name);
}

static void *live(void *unused)
{
	prctl(PR_SET_NAME, "live");
	timed("live");
	pthread_barrier_wait(&all_started);
	for (;;)
		pause();
}

static void *brief(void *name)
{
	prctl(PR_SET_NAME, name);
	timed(name);
	return NULL;
}

static pthread_t start(void *(*work)(void *), char *name)
{
	pthread_t thread;

	if (pthread_create(&thread, &small_stack, work, name))
		exit(1);
	return thread;
}

static void fork_one(int stays)
{
	int ready[2], status = 0;
	char byte;

	if (pipe(ready))
		exit(1);
	if (!fork()) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		timed("child");
		close(ready[1]);
		while (stays)
			pause();
		_exit(0);
	}
	close(ready[1]);
	if (read(ready[0], &byte, 1) || (!stays && (wait(&status) < 0 || status)))
		exit(1);
	close(ready[0]);
}

/* The kernel runs no sample's program while it copies the value of a BPF map. */
static void copy_map_values(double seconds)
{
	static char value[1 << 20];
	unsigned key = 0;
	union bpf_attr map = {.map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = sizeof(value),
			      .max_entries = 1}, entry;

	memset(&entry, 0, sizeof(entry));
	entry.map_fd = syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map));
	entry.key = (size_t)&key, entry.value = (size_t)value;
	REPEAT_FOR(seconds)
	if (syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &entry, sizeof(entry)))
		exit(1);
}

static void load(long number)
{
	char path[32];

	sprintf(path, "./lib%ld.so", number);
	void *library = dlopen(path, RTLD_NOW);

	if (!library)
		exit(1);
	dlclose(library);
}

static void caught(int number)
{
	if (write(1, "caught\n", 7) < 0)
		exit(1);
}

int main(void)
{
	struct pollfd input = {0, POLLIN};
	char line[64], command[64];
	long count;

	setbuf(stdin, NULL);
	setbuf(stdout, NULL);
	pthread_attr_init(&small_stack);
	pthread_attr_setstacksize(&small_stack, 64 << 10);
	while (fgets(line, sizeof(line), stdin) && sscanf(line, "%s %ld", command, &count) == 2) {
#define ON(name) if (!strcmp(command, name))
#define EACH(name) ON(name) for (long turn = 0; turn < count; turn++)
		ON("live") pthread_barrier_init(&all_started, NULL, count + 1);
		EACH("live") start(live, NULL);
		ON("live") pthread_barrier_wait(&all_started);
		EACH("short") pthread_join(start(brief, "short"), NULL);
		ON("churn") /* until the next line */
			while (!usleep(300) && !poll(&input, 1, 0))
				pthread_join(start(brief, "churn"), NULL);
		EACH("fork") fork_one(0);
		EACH("stay") fork_one(1);
		EACH("load") load(turn), usleep(1000);
		EACH("call") timed("call");
		EACH("tick") timed("tick"), usleep(10000);
		ON("spin") spin(count / 1e3);
		ON("copy") copy_map_values(count / 1e3);
		ON("kill") kill(count, SIGKILL);
		ON("catch") sigaction(count, &(struct sigaction){.sa_handler = caught, .sa_flags = SA_RESTART | SA_RESETHAND}, NULL);
		ON("clock") printf("%f\n", cpu_seconds());
		printf("done %s\n", command);
	}
	return 7;
}
