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
#define MOST_BYTES (1 << 20)
#define NUMBER_BYTES 24
#define OWN_FILE "/proc/self/exe"
#define SCRIPT_WORD 3 /* python -IS -c SCRIPT */

/* The fields of runtime.Address. */
enum field { NAME, HOST, PID, INVITATION };

/* Variables for Open MPI, an empty word, and the command. */
struct invitation {
	char *words[MOST_WORDS + 1], **command;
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

static bool is_of_this_host(const char *address)
{
	struct utsname machine;
	char host[sizeof(machine.nodename)];

	return system_call(SYS_uname, (long)&machine, 0, 0, 0, 0) ||
	       is_same(machine.nodename, read_field(address, HOST, host, sizeof(host)));
}

/* A batch script is a task too, but no step: it may run long after `run -- sbatch`. */
static bool is_task_of_srun(char **variables)
{
	return value_of(variables, "SLURM_STEP_NUM_TASKS=") &&
	       is_own_pid(value_of(variables, "SLURM_TASK_PID="));
}

static bool is_beyond_its_collector(const char *address, char **variables)
{
	char text[NUMBER_BYTES];

	if (!*read_field(address, HOST, text, sizeof(text)))
		return true;
	if (is_task_of_srun(variables))
		return !is_own_pid(read_field(address, PID, text, sizeof(text))) || !is_of_this_host(address);
	return (value_of(variables, "MPI_LOCALNRANKS=") || value_of(variables, "OMPI_COMM_WORLD_RANK=")) &&
	       !is_of_this_host(address);
}

/* Only a file of the user's own: an invitation holds a command. Nulls follow the text. */
static char *read_file(const char *path, long *size)
{
	long fd = system_call(SYS_open, (long)path, O_RDONLY | O_CLOEXEC | O_NONBLOCK, 0, 0, 0);
	char *text = NULL;
	struct stat file;

	if (fd < 0)
		return NULL;
	if (!system_call(SYS_fstat, fd, (long)&file, 0, 0, 0) &&
	    file.st_uid == system_call(SYS_geteuid, 0, 0, 0, 0, 0))
		text = map_memory(MOST_BYTES + 1, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	*size = text ? system_call(SYS_read, fd, (long)text, MOST_BYTES, 0, 0) : -1;
	system_call(SYS_close, fd, 0, 0, 0, 0);
	return *size < 0 ? NULL : text;
}

static char *after_word(char *word)
{
	while (*word++)
		;
	return word;
}

static bool read_invitation(const char *path, struct invitation *invitation)
{
	long size;
	char *text = read_file(path, &size), **end = invitation->words;

	invitation->command = NULL;
	for (char *word = text; text && word < text + size; word = after_word(word)) {
		if (end == invitation->words + MOST_WORDS)
			return false;
		*end++ = *word ? word : NULL;
		if (!*word)
			invitation->command = end;
	}
	*end = NULL;
	return invitation->command && end - invitation->command > SCRIPT_WORD;
}

/* A launcher's daemon that has joined may still give its ranks the address that mpirun had. */
static char *parents_entry(const char *invitation)
{
	char path[PATH_MAX], *at = path + NUMBER_BYTES, *text;
	long size;

	__builtin_memcpy(at, "/environ", sizeof("/environ"));
	for (long pid = system_call(SYS_getppid, 0, 0, 0, 0, 0); pid; pid /= 10)
		*--at = (char)('0' + pid % 10);
	at -= sizeof("/proc/") - 1;
	__builtin_memcpy(at, "/proc/", sizeof("/proc/") - 1);
	text = read_file(at, &size);
	for (char *entry = text; text && entry < text + size; entry = after_word(entry)) {
		const char *address = after_prefix(entry, COLLECTOR_VARIABLE);

		if (address && *address != NO_COLLECTOR && is_of_this_host(address) &&
		    is_same(read_field(address, INVITATION, path, sizeof(path)), invitation))
			return entry;
	}
	return NULL;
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

/* By the name that it was started under, unless that is a script's: argv is the interpreter's. */
static const char *program_file(char **variables)
{
	const char *name = (const char *)from_kernel(variables, AT_EXECFN);
	struct stat named, running;

	if (!system_call(SYS_stat, (long)name, (long)&named, 0, 0, 0) &&
	    !system_call(SYS_stat, (long)OWN_FILE, (long)&running, 0, 0, 0) &&
	    named.st_dev == running.st_dev && named.st_ino == running.st_ino)
		return name;
	return OWN_FILE;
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
	long length = system_call(SYS_readlink, (long)OWN_FILE, (long)running, PATH_MAX - 1, 0, 0);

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

/* The new variables replace the one that begins with `dropped`, if that is given. */
static void restart_with(char **added, const char *dropped, char **argv, char **variables)
{
	char *all[length_of(variables) + MOST_WORDS + 1], **end = all;

	for (char **each = variables; *each; each++)
		if (!dropped || !after_prefix(*each, dropped))
			*end++ = *each;
	extend(end, added);
	system_call(SYS_execve, (long)program_file(variables), (long)argv, (long)all, 0, 0);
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
		char *inherited[] = {is_task_of_srun(variables) ? NULL : parents_entry(path), NULL};

		if (inherited[0])
			restart_with(inherited, COLLECTOR_VARIABLE, argv, variables);
		*address = NO_COLLECTOR; /* so that neither Python nor a child tries again */
		if (read_invitation(path, &invitation))
			join(invitation.command, argc, argv, variables);
	} else if (is_mpirun_without_agent(argv[0], variables) && read_invitation(path, &invitation) &&
		   invitation.words[0]) {
		restart_with(invitation.words, NULL, argv, variables);
	}
}
