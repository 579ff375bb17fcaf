/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Brings in the ranks that do not descend from `tausample run`: those on other nodes, and those
 * that a launcher's daemon starts. Such a rank runs the command in the job's launcher environment
 * file, which finds the node's collector and starts the program again. Whatever fails here, the
 * program goes on. See sampler/cluster/launcher_environment.py.
 */
#include "runtime.h"

#include "../../launcher/signal_state.h"
#include "../guest/guest.h"
#include "remote.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#define MOST_WORDS 16
#define MOST_BYTES (1 << 20)
#define MOST_ANCESTORS 32
#define NUMBER_BYTES 24
#define RUNNING_FILE "/proc/self/exe"
#define SCRIPT_WORD 3 /* python -IS -c SCRIPT */

/* The contents of that file: variables for Open MPI, an empty word, and the command. */
struct launcher_env {
	char *words[MOST_WORDS + 1], **command;
};

static char *value_of(char **variables, const char *prefix)
{
	const char *value = NULL;

	while (*variables && !value)
		value = after_prefix(*variables++, prefix);
	return (char *)value;
}

static int hex_digit(char digit)
{
	return digit <= '9' ? digit - '0' : digit - 'A' + 10;
}

static const char *read_field(const char *address, enum field field, char *text, size_t size)
{
	size_t length = 0;

	address = start_of_field(address, field);
	for (; *address && *address != ',' && length + 1 < size; address++) {
		bool is_escape = address[0] == '%' && address[1] && address[2];

		text[length++] = is_escape ? (char)(hex_digit(address[1]) * 16 + hex_digit(address[2]))
					   : *address;
		address += 2 * is_escape;
	}
	text[length] = 0;
	return text;
}

static long number_in(const char *text)
{
	unsigned long number = 0;

	while (text && *text >= '0' && *text <= '9')
		number = number * 10 + (unsigned long)(*text++ - '0');
	return (long)number;
}

static bool is_this_pid(const char *text)
{
	return number_in(text) && number_in(text) == system_call(SYS_getpid, 0, 0, 0, 0, 0);
}

static bool is_of_this_host(const char *address)
{
	struct utsname machine;
	char host[sizeof(machine.nodename)];

	return system_call(SYS_uname, (long)&machine, 0, 0, 0, 0) ||
	       is_same_text(machine.nodename, read_field(address, HOST, host, sizeof(host)));
}

/*
 * A batch script is a Slurm task too, but is in no step. It is left out: it may run long after `run
 * -- sbatch`.
 */
static bool is_task_of_srun(char **variables)
{
	return value_of(variables, "SLURM_STEP_NUM_TASKS=") &&
	       is_this_pid(value_of(variables, "SLURM_TASK_PID="));
}

/* The variables are those of sampler/system/ranks.py, but for Slurm's, and that of --rank-env. */
static bool has_rank(char **variables)
{
	static const char names[][22] = {"OMPI_COMM_WORLD_RANK=", "PMIX_RANK=",   "PMI_RANK=",      "PMI_ID=",
					 "PALS_RANKID=",          "ALPS_APP_PE=", "FLUX_TASK_RANK="};
	const char *users = value_of(variables, "TAUSAMPLE_RANK_VARIABLE=");

	for (; *variables; variables++) {
		const char *rest = users ? after_prefix(*variables, users) : NULL;

		if (rest && *rest == '=')
			return true;
		for (size_t index = 0; index < COUNT_OF(names); index++)
			if (after_prefix(*variables, names[index]))
				return true;
	}
	return false;
}

/* A file's contents, followed by nulls. If it could not be read, `size` is not positive. */
struct contents {
	char *text;
	long size;
};

static void release(struct contents file)
{
	if (file.text)
		unmap_memory(file.text, MOST_BYTES + 1);
}

/* `must_be_own` is for a launcher environment, which holds a command to run. */
static struct contents read_file(const char *path, bool must_be_own)
{
	long fd = system_call(SYS_open, (long)path, O_RDONLY | O_CLOEXEC | O_NONBLOCK, 0, 0, 0);
	struct contents contents = {NULL, 0};
	struct stat file;

	if (fd < 0)
		return contents;
	if (!must_be_own || (!system_call(SYS_fstat, fd, (long)&file, 0, 0, 0) &&
			     file.st_uid == system_call(SYS_geteuid, 0, 0, 0, 0, 0)))
		contents.text = map_memory(MOST_BYTES + 1, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (contents.text)
		contents.size = system_call(SYS_read, fd, (long)contents.text, MOST_BYTES, 0, 0);
	system_call(SYS_close, fd, 0, 0, 0, 0);
	return contents;
}

/* Reads /proc/PID/NAME. */
static struct contents read_of_process(long pid, const char *name, bool must_be_own)
{
	char path[2 * NUMBER_BYTES], *at = path + NUMBER_BYTES;

	append_text(append_text(at, "/"), name);
	for (; pid; pid /= 10)
		*--at = (char)('0' + pid % 10);
	at -= sizeof("/proc/") - 1;
	__builtin_memcpy(at, "/proc/", sizeof("/proc/") - 1);
	return read_file(at, must_be_own);
}

static char *after_word(char *word)
{
	while (*word++)
		;
	return word;
}

/* Returns a process's parent, or 0 if that is unknown. */
static long parent_of(long pid)
{
	struct contents file = read_of_process(pid, "stat", false);
	long at = file.size, parent;

	while (at > 0 && file.text[at - 1] != ')') /* the name before it may hold any character */
		at--;
	parent = at > 0 ? number_in(file.text + at + sizeof(" S ") - 1) : 0;
	release(file);
	return parent;
}

static bool names_same_collector(const char *address, const char *other)
{
	while (*address && *address != ',' && *address == *other)
		address++, other++;
	return *address == ',' && *other == ',';
}

static bool was_started_with(long pid, const char *address)
{
	struct contents file = read_of_process(pid, "environ", false);
	bool is_found = false;

	for (long at = 0; at < file.size && !is_found; at = after_word(file.text + at) - file.text) {
		const char *other = after_prefix(file.text + at, COLLECTOR_VARIABLE);

		is_found = other && names_same_collector(address, other);
	}
	release(file);
	return is_found;
}

/*
 * Returns whether the address has come by inheritance, so that its collector follows this process.
 * Otherwise a launcher has sent it to a daemon. An orphan is taken to have inherited it.
 */
static bool has_inherited(const char *address)
{
	long root = number_in(start_of_field(address, PID)), pid = system_call(SYS_getppid, 0, 0, 0, 0, 0);

	if (pid <= 1 || root == system_call(SYS_getpid, 0, 0, 0, 0, 0))
		return true;
	for (int count = 0; count < MOST_ANCESTORS && pid > 1; count++, pid = parent_of(pid))
		if (pid == root || was_started_with(pid, address))
			return true;
	return false;
}

static bool is_beyond_its_collector(const char *address, char **variables)
{
	char text[NUMBER_BYTES];

	if (!*read_field(address, HOST, text, sizeof(text)))
		return true;
	if (is_task_of_srun(variables))
		return !is_this_pid(start_of_field(address, PID)) || !is_of_this_host(address);
	return has_rank(variables) && !(is_of_this_host(address) && has_inherited(address));
}

static bool read_launcher_env(const char *path, struct launcher_env *launcher_env)
{
	struct contents file = read_file(path, true);
	char *text = file.text, **end = launcher_env->words;

	launcher_env->command = NULL;
	for (char *word = text; text && word < text + file.size; word = after_word(word)) {
		if (end == launcher_env->words + MOST_WORDS)
			return false;
		*end++ = *word ? word : NULL;
		if (!*word)
			launcher_env->command = end;
	}
	*end = NULL;
	return launcher_env->command && end - launcher_env->command > SCRIPT_WORD;
}

/*
 * Returns the parent's COLLECTOR_VARIABLE, if that names this job's collector on this host. A
 * launcher's daemon that has joined may still give its ranks the address that mpirun had.
 */
static char *parents_entry(const char *launcher_env)
{
	struct contents file = read_of_process(system_call(SYS_getppid, 0, 0, 0, 0, 0), "environ", true);
	char path[PATH_MAX], *text = file.text;

	for (char *entry = text; text && entry < text + file.size; entry = after_word(entry)) {
		const char *address = after_prefix(entry, COLLECTOR_VARIABLE);

		if (address && *address != NO_COLLECTOR && is_of_this_host(address) &&
		    is_same_text(read_field(address, LAUNCHER_ENVIRONMENT, path, sizeof(path)), launcher_env))
			return entry;
	}
	release(file);
	return NULL;
}

static size_t length_of(char **words)
{
	size_t length = 0;

	while (words[length])
		length++;
	return length;
}

/* Copies `words` to `list`, and returns where the closing null is. */
static char **extend(char **list, char **words)
{
	while ((*list = *words++))
		list++;
	return list;
}

/* Returns a value of the kernel's auxiliary vector, which follows the environment. */
static unsigned long from_kernel(char **variables, unsigned long type)
{
	Elf64_auxv_t *entry = (Elf64_auxv_t *)(variables + length_of(variables) + 1);

	while (entry->a_type != AT_NULL && entry->a_type != type)
		entry++;
	return entry->a_type == type ? entry->a_un.a_val : 0;
}

/*
 * Returns a path by which to start the program again: the name that it was started under, unless
 * that is a script's, because argv is then the interpreter's.
 */
static const char *program_file(char **variables)
{
	const char *name = (const char *)from_kernel(variables, AT_EXECFN);
	struct stat named, running;

	if (!system_call(SYS_stat, (long)name, (long)&named, 0, 0, 0) &&
	    !system_call(SYS_stat, (long)RUNNING_FILE, (long)&running, 0, 0, 0) &&
	    named.st_dev == running.st_dev && named.st_ino == running.st_ino)
		return name;
	return RUNNING_FILE;
}

/*
 * Tries Python in a child. After exec it would be too late to find that this node lacks Python's
 * libraries.
 */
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
	char state[INHERITED_BYTES], *added[] = {state, NULL}, *all[length_of(variables) + 2];
	long length = system_call(SYS_readlink, (long)RUNNING_FILE, (long)running, PATH_MAX - 1, 0, 0);
	unsigned long blocked;

	if (length <= 0 || !program[1])
		return;
	running[length] = 0;
	blocked = block_ctrl_c();
	if (can_start(command, variables)) {
		describe_signals(state, blocked);
		extend(extend(all, variables), added);
		extend(extend(extend(words, command), program), argv);
		system_call(SYS_execve, (long)words[0], (long)words, (long)all, 0, 0);
	}
	system_call(SYS_rt_sigprocmask, SIG_SETMASK, (long)&blocked, 0, sizeof(blocked), 0);
}

/* Recognises an mpirun that a script has started. `run` itself prepares an mpirun that is its command. */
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

/* If the job has deleted the recording, the collector writes it again on seeing mpirun start. */
static bool await_launcher_env(const char *path, struct launcher_env *launcher_env)
{
	for (int tries = 0; tries < 200 && system_call(SYS_access, (long)path, F_OK, 0, 0, 0); tries++)
		system_call(SYS_poll, 0, 0, 10, 0, 0);
	return read_launcher_env(path, launcher_env);
}

void follow_launcher(int argc, char **argv, char **variables)
{
	char *address = value_of(variables, COLLECTOR_VARIABLE), path[PATH_MAX];
	struct launcher_env launcher_env;

	if (!address || *address == NO_COLLECTOR || argc < 1 ||
	    !*read_field(address, LAUNCHER_ENVIRONMENT, path, sizeof(path)))
		return;
	/* Without a base, the loader was run by name, and its own arguments are gone. */
	if (!from_kernel(variables, AT_BASE))
		return;
	if (is_beyond_its_collector(address, variables)) {
		char *inherited[] = {is_task_of_srun(variables) ? NULL : parents_entry(path), NULL};

		if (inherited[0])
			restart_with(inherited, COLLECTOR_VARIABLE, argv, variables);
		*address = NO_COLLECTOR; /* so that neither Python nor a child tries again */
		if (read_launcher_env(path, &launcher_env))
			join(launcher_env.command, argc, argv, variables);
	} else if (is_mpirun_without_agent(argv[0], variables) && await_launcher_env(path, &launcher_env) &&
		   launcher_env.words[0]) {
		restart_with(launcher_env.words, NULL, argv, variables);
	}
}
