/* The program of tests/captures. It computes, waits, writes, forks, execs and crashes, and prints
 * a ledger of what its own clocks say: one "NAME VALUE" a line, with times in nanoseconds.
 *
 * It uses no C library, so that its binaries are small enough to be stored with the batches.
 * With -DHELPER it is the program that the child execs, which has other code at the same addresses.
 */
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/sched.h>
#include <sys/syscall.h>
#include <time.h>

#define KEEP __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline))
#define MILLISECOND 1000000L

INLINE long system_call(long number, long first, long second, long third)
{
	register long fourth __asm__("r10") = 0;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(first), "S"(second), "d"(third), "r"(fourth)
			 : "rcx", "r11", "memory");
	return number;
}

INLINE long read_clock(int clock)
{
	struct timespec now;

	system_call(SYS_clock_gettime, clock, (long)&now, 0);
	return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

static KEEP void report(const char *name, long value)
{
	char line[64], *end = line;
	long unit = 1;

	while (*name)
		*end++ = *name++;
	*end++ = ' ';
	while (value / unit >= 10)
		unit *= 10;
	for (; unit; unit /= 10)
		*end++ = '0' + value / unit % 10;
	*end++ = '\n';
	system_call(SYS_write, 1, (long)line, end - line);
}

/* Defines a function that uses CPU time in its own code, and reports how much. */
#define BUSY_FUNCTION(name, milliseconds)                                          \
	static KEEP void name(void)                                                \
	{                                                                          \
		long start = read_clock(CLOCK_THREAD_CPUTIME_ID), used = 0;        \
                                                                                   \
		while (used < milliseconds * MILLISECOND) {                        \
			for (long turn = 0; turn < 1000000; turn++)                \
				__asm__ volatile("" : "+r"(turn));                 \
			used = read_clock(CLOCK_THREAD_CPUTIME_ID) - start;        \
		}                                                                  \
		report(#name ".cpu", used);                                        \
	}

__asm__(".text\n"
	".globl _start\n"
	".type _start, @function\n"
	"_start:\n"
	"	.cfi_startproc\n"
	"	.cfi_undefined rip\n"
	"	call main\n"
	"	mov %eax, %edi\n"
	"	mov $231, %eax\n" /* exit_group */
	"	syscall\n"
	"	.cfi_endproc\n"
	".size _start, . - _start\n");

#ifdef HELPER

BUSY_FUNCTION(after_exec, 120)

static KEEP void store(volatile int *place)
{
	report("fault.address", (long)place);
	report("fault.line", __LINE__ + 1);
	*place = 1;
}

int main(void)
{
	after_exec();
	store((int *)0x1230);
	return 0;
}

#else

BUSY_FUNCTION(heavy, 30)
BUSY_FUNCTION(light, 10)
BUSY_FUNCTION(in_thread, 150)
BUSY_FUNCTION(before_exec, 80)

static KEEP void step(void)
{
	long start = read_clock(CLOCK_MONOTONIC);

	heavy();
	light();
	report("step.wall", read_clock(CLOCK_MONOTONIC) - start);
}

static KEEP void solve(void)
{
	for (int turn = 0; turn < 10; turn++) {
		step();
		report("step.calls", 1);
	}
}

static KEEP void rest(void)
{
	struct timespec length = { .tv_nsec = 300 * MILLISECOND };
	long start = read_clock(CLOCK_MONOTONIC);

	system_call(SYS_nanosleep, (long)&length, 0, 0);
	report("rest.wall", read_clock(CLOCK_MONOTONIC) - start);
}

static KEEP void save(void)
{
	static char block[1000];
	long fd = system_call(SYS_open, (long)"saved.dat", O_WRONLY | O_CREAT, 0600);

	for (int turn = 0; turn < 5; turn++)
		report("saved.bytes", system_call(SYS_write, fd, (long)block, sizeof block));
}

static volatile int is_thread_alive = 1;

KEEP void worker(void)
{
	system_call(SYS_set_tid_address, (long)&is_thread_alive, 0, 0);
	in_thread();
	system_call(SYS_exit, 0, 0, 0);
}

/* Calls clone, and has the new thread run `worker`. */
void start_thread(long flags, void *stack_end);
__asm__(".text\n"
	".type start_thread, @function\n"
	"start_thread:\n"
	"	.cfi_startproc\n"
	"	mov $56, %eax\n"
	"	syscall\n"
	"	test %eax, %eax\n"
	"	jz 1f\n"
	"	ret\n"
	"1:	.cfi_undefined rip\n"
	"	call worker\n"
	"	.cfi_endproc\n"
	".size start_thread, . - start_thread\n");

static KEEP void run_helper(void)
{
	static char *const arguments[] = { "./helper", 0 };
	long start = read_clock(CLOCK_MONOTONIC), child = system_call(SYS_fork, 0, 0, 0);

	if (!child) {
		before_exec();
		system_call(SYS_execve, (long)arguments[0], (long)arguments, (long)&arguments[1]);
		system_call(SYS_exit, 1, 0, 0);
	}
	system_call(SYS_wait4, child, 0, 0);
	report("run_helper.wall", read_clock(CLOCK_MONOTONIC) - start);
}

int main(void)
{
	static char stack[8192] __attribute__((aligned(16)));
	long start = read_clock(CLOCK_MONOTONIC);

	start_thread(CLONE_VM | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD, stack + sizeof stack);
	solve();
	while (is_thread_alive)
		system_call(SYS_futex, (long)&is_thread_alive, FUTEX_WAIT, 1);
	rest();
	save();
	run_helper();
	report("main.wall", read_clock(CLOCK_MONOTONIC) - start);
	report("main.cpu", read_clock(CLOCK_THREAD_CPUTIME_ID));
	return 0;
}

#endif
