/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Covers the ranks that do not descend from `tausample run`: those on other nodes, and srun's.
 * Such a rank runs the command in the job's invitation, which finds the node's collector and starts
 * the program again. Whatever fails here, the program goes on. See sampler/cluster/invitation.py.
 */
#include "runtime.h"
#include "remote.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define MOST_WORDS 16
#define SCRIPT_WORD 3 /* python -IS -c SCRIPT */

/* The fields of runtime.Address. */
enum field { NAME, HOST, PID, INVITATION };

/* Variables for Open MPI, an empty word, and the command. */
struct invitation {
	char *words[MOST_WORDS + 1], **command, **end;
};

static char *value_of(char **variables, const char *prefix)
{
	const char *value = NULL;

	while (*variables && !value)
		value = after_prefix(*variables++, prefix);
	return (char *)value;
}

static bool is_same(const char *one, const char *other)
{
	const char *rest = after_prefix(one, other);

	return rest && !*rest;
}

static int hex_digit(char digit)
{
	return digit <= '9' ? digit - '0' : digit - 'A' + 10;
}

static const char *read_field(const char *address, enum field field, char *text, size_t size)
{
	size_t length = 0;

	while (*address && field)
		field -= *address++ == ',';
	for (; *address && *address != ',' && length + 1 < size; address++) {
		bool is_escape = address[0] == '%' && address[1] && address[2];

		text[length++] = is_escape ? (char)(hex_digit(address[1]) * 16 + hex_digit(address[2]))
					   : *address;
		address += 2 * is_escape;
	}
	text[length] = 0;
	return text;
}

static bool is_own_pid(const char *text)
{
	unsigned long number = 0;

	while (text && *text >= '0' && *text <= '9')
		number = number * 10 + (unsigned long)(*text++ - '0');
	return number && (long)number == system_call(SYS_getpid, 0, 0, 0, 0, 0);
}

static bool is_beyond_its_collector(const char *address, char **variables)
{
	struct utsname machine;
	char text[sizeof(machine.nodename)];

	if (!*read_field(address, HOST, text, sizeof(text)))
		return true;
	/* A batch script is a task too, but no step: it may run long after `run -- sbatch`. */
	bool is_task = value_of(variables, "SLURM_STEP_NUM_TASKS=") &&
		       is_own_pid(value_of(variables, "SLURM_TASK_PID="));

	if ((is_task || value_of(variables, "MPI_LOCALNRANKS=") ||
	     value_of(variables, "OMPI_COMM_WORLD_RANK=")) &&
	    !system_call(SYS_uname, (long)&machine, 0, 0, 0, 0) && !is_same(machine.nodename, text))
		return true;
	return is_task && !is_own_pid(read_field(address, PID, text, sizeof(text)));
}

/* It holds a command, so it must be the user's own. */
static bool read_invitation(const char *path, struct invitation *invitation)
{
	long fd = system_call(SYS_open, (long)path, O_RDONLY | O_CLOEXEC | O_NONBLOCK, 0, 0, 0);
	long start = -1;
	struct stat file;

	if (fd < 0)
		return false;
	if (!system_call(SYS_fstat, fd, (long)&file, 0, 0, 0) &&
	    file.st_uid == system_call(SYS_geteuid, 0, 0, 0, 0, 0))
		start = system_call(SYS_mmap, 0, file.st_size + 1, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (start > 0 && system_call(SYS_read, fd, start, file.st_size, 0, 0) != file.st_size)
		start = -1;
	system_call(SYS_close, fd, 0, 0, 0, 0);
	if (start < 0)
		return false;
	invitation->command = NULL;
	invitation->end = invitation->words;
	for (char *at = (char *)start; at < (char *)start + file.st_size; at++) {
		if (invitation->end == invitation->words + MOST_WORDS)
			return false;
		*invitation->end++ = *at ? at : NULL;
		if (!*at)
			invitation->command = invitation->end;
		while (*at)
			at++;
	}
	*invitation->end = NULL;
	return invitation->command && invitation->end - invitation->command > SCRIPT_WORD;
}

static size_t length_of(char **words)
{
	size_t length = 0;

	while (words[length])
		length++;
	return length;
}

/* Returns where the closing null is. */
static char **extend(char **list, char **words)
{
	while ((*list = *words++))
		list++;
	return list;
}

/* The kernel's auxiliary vector follows the environment. */
static unsigned long from_kernel(char **variables, unsigned long type)
{
	Elf64_auxv_t *entry = (Elf64_auxv_t *)(variables + length_of(variables) + 1);

	while (entry->a_type != AT_NULL && entry->a_type != type)
		entry++;
	return entry->a_type == type ? entry->a_un.a_val : 0;
}

/* After exec it would be too late to find that this node lacks Python's libraries. */
static bool can_start(char **command, char **variables)
{
	char *trial[] = {command[0], command[1], command[2], "", NULL};
	long child = system_call(SYS_fork, 0, 0, 0, 0, 0), result;
	int status = 0;

	if (!child) {
		system_call(SYS_execve, (long)trial[0], (long)trial, (long)variables, 0, 0);
		system_call(SYS_exit, 127, 0, 0, 0, 0);
	}
	if (child < 0)
		return false;
	do
		result = system_call(SYS_wait4, child, (long)&status, 0, 0, 0);
	while (result == -EINTR);
	return !status;
}

static void join(char **command, int argc, char **argv, char **variables)
{
	char running[PATH_MAX], *words[MOST_WORDS + 3 + argc];
	char *program[] = {running, (char *)from_kernel(variables, AT_EXECFN), NULL};
	long length = system_call(SYS_readlink, (long)"/proc/self/exe", (long)running, PATH_MAX - 1, 0, 0);

	if (length <= 0 || !program[1] || !can_start(command, variables))
		return;
	running[length] = 0;
	extend(extend(extend(words, command), program), argv);
	system_call(SYS_execve, (long)words[0], (long)words, (long)variables, 0, 0);
}

/* An mpirun in a script: `run` itself sees to one that is its command. */
static bool is_mpirun_without_agent(const char *name, char **variables)
{
	static const char mpiruns[][9] = {"mpirun", "mpiexec", "orterun", "prterun", "oshrun", "shmemrun"};

	for (const char *at = name; *at;)
		if (*at++ == '/')
			name = at;
	for (size_t index = 0; index < COUNT_OF(mpiruns); index++)
		if (after_prefix(name, mpiruns[index]))
			return !value_of(variables, "OMPI_MCA_orte_launch_agent=") &&
			       !value_of(variables, "PRTE_MCA_prte_launch_agent=");
	return false;
}

static void restart_with(char **added, char **argv, char **variables)
{
	char *all[length_of(variables) + MOST_WORDS + 1];

	extend(extend(all, variables), added);
	system_call(SYS_execve, (long)from_kernel(variables, AT_EXECFN), (long)argv, (long)all, 0, 0);
}

void follow_launcher(int argc, char **argv, char **variables)
{
	char *address = value_of(variables, COLLECTOR_VARIABLE), path[PATH_MAX];
	struct invitation invitation;

	if (!address || *address == NO_COLLECTOR || argc < 1 ||
	    !*read_field(address, INVITATION, path, sizeof(path)))
		return;
	/* Without a base, the loader was run by name, and its own arguments are gone. */
	if (!from_kernel(variables, AT_BASE))
		return;
	if (is_beyond_its_collector(address, variables)) {
		*address = NO_COLLECTOR; /* so that neither Python nor a child tries again */
		if (read_invitation(path, &invitation))
			join(invitation.command, argc, argv, variables);
	} else if (is_mpirun_without_agent(argv[0], variables) && read_invitation(path, &invitation) &&
		   invitation.words[0]) {
		restart_with(invitation.words, argv, variables);
	}
}
