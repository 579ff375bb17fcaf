"""What /proc and /sys say about a process and the machine. A process may vanish at any time."""

import math
import os
import platform
import re
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tausample.backend.events import Mapped
from tausample.symbolize.elf.file import decode
from tausample.text.ranges import numbers_in


def read(path: str) -> bytes:
    """Returns a file's contents; empty if it cannot be read."""
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def read_line(path: str) -> bytes:
    """Returns a file of one short line, at a fraction of the cost of `read`."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 2048)
        finally:
            os.close(fd)
    except OSError:
        return b""


def fields(path: str) -> dict[str, str]:
    """Returns the values of a file's `name: value` lines. The first line of a name counts."""
    lines = (line.partition(":") for line in reversed(decode(read(path)).split("\n")))
    return {name.strip(): value.strip() for name, _, value in lines}


def executable(tid: int) -> str:
    """Returns the path of a process's program, or "unknown"."""
    try:
        return os.readlink(f"/proc/{tid}/exe").removesuffix(" (deleted)")
    except OSError:
        return "unknown"


def executable_mappings(pid: int, tid: int, moment: int) -> list[Mapped]:
    """Returns a process's mappings of code, read through a thread that is still alive."""
    return [mapped for mapped, _ in mappings(pid, tid, moment, permission=b"x")]


def mappings(
    pid: int, tid: int, moment: int, permission: bytes = b""
) -> list[tuple[Mapped, bytes]]:
    """Returns a process's mappings in the order of addresses, with permissions such as r-xp."""
    found = []
    for line in read(f"/proc/{tid}/maps").split(b"\n")[:-1]:
        span, permissions, offset, device, inode, *path = line.split(None, 5)
        if permission not in permissions:
            continue
        start, end = (int(part, 16) for part in span.split(b"-"))
        major, minor = (int(part, 16) for part in device.split(b":"))
        name = b"".join(path).replace(b"\\012", b"\n")
        mapped = Mapped(
            time=moment,
            pid=pid,
            tid=tid,
            start=start,
            end=end,
            offset=int(offset, 16),
            device=os.makedev(major, minor),
            inode=int(inode),
            path=name,
        )
        found.append((mapped, permissions))
    return found


def cpu_time(pid: int, tid: int) -> int:
    """Returns a thread's CPU time in nanoseconds; 0 if it is gone."""
    if exact := read(f"/proc/{pid}/task/{tid}/schedstat"):
        return int(exact.split()[0])
    ticks = _stat(f"/proc/{pid}/task/{tid}/stat")[11:13]
    return sum(map(int, ticks)) * 1_000_000_000 // os.sysconf("SC_CLK_TCK")


def run_queue_time(pid: int, tid: int) -> int | None:
    """Returns the nanoseconds that a thread has waited for a CPU; None if that is unknown."""
    words = read(f"/proc/{pid}/task/{tid}/schedstat").split()
    return int(words[1]) if words else None


def minor_faults(pid: int, tid: int) -> int | None:
    """Returns a thread's page faults that needed no I/O; None if it is gone."""
    count = _stat(f"/proc/{pid}/task/{tid}/stat")[7:8]
    return int(count[0]) if count else None


def peak_kilobytes(pid: int, tid: int) -> int | None:
    """Returns the most that a thread's process has had resident; None if it is exiting or gone."""
    found = re.search(rb"\nVmHWM:\s*(\d+)", read(f"/proc/{pid}/task/{tid}/status"))
    return int(found[1]) if found else None


def cpus_of_busy_threads(pid: int, most: int) -> list[int]:
    """Returns the CPUs that a process's runnable threads are on, or else that any last ran on.

    Of more than `most` threads, that many are read.
    """
    threads = tids(pid)
    chosen = threads[:: len(threads) // most + 1]
    found = [each for tid in chosen if (each := _stat(f"/proc/{pid}/task/{tid}/stat"))[36:]]
    return [int(each[36]) for each in [each for each in found if each[0] == b"R"] or found]


class Identity(NamedTuple):
    """Whose a process is, and what it is called."""

    uid: int  # 0 for one that is not dumpable
    name: str
    is_kernel_thread: bool


def identity(pid: int) -> Identity | None:
    """Returns a process's identity; None if it is gone or hidden.

    All of it comes from one open file, so it is of one process even if the pid is reused.
    """
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            uid, line = os.fstat(file.fileno()).st_uid, file.read()
    except OSError:
        return None
    head, _, rest = line.rpartition(b")")
    flags, is_kernel_thread = int(rest.split()[6]), 0x200000
    return Identity(uid, decode(head.partition(b"(")[2]), bool(flags & is_kernel_thread))


def is_blocked(tid: int) -> bool:
    return state(tid) not in ("", "R", "Z")


def state(tid: int) -> str:
    """Returns a thread's state, as the letter that `ps` shows; empty if it is gone."""
    return b"".join(_stat(f"/proc/{tid}/stat")[:1]).decode()


class Blocked(NamedTuple):
    """Where a blocked thread is: its system call, stack pointer and program counter."""

    system_call: int  # negative outside one
    sp: int
    pc: int
    first_argument: int = 0


def blocked_at(tid: int) -> Blocked | None:
    """Returns where a thread is blocked; None if it runs, or without the right to trace it."""
    return parse_blocked(read(f"/proc/{tid}/syscall"))


def parse_blocked(line: bytes) -> Blocked | None:
    """Parses the text of /proc/TID/syscall."""
    words = line.split()
    if not words[2:]:
        return None
    argument = int(words[1], 16) if words[3:] else 0
    return Blocked(int(words[0]), int(words[-2], 16), int(words[-1], 16), argument)


def blocked_stack_pointer(tid: int) -> int | None:
    return blocked.sp if (blocked := blocked_at(tid)) else None


def is_closed_to_us(tid: int) -> bool:
    """Returns whether the kernel forbids this process to read another's mappings."""
    try:
        os.close(os.open(f"/proc/{tid}/maps", os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def name(tid: int) -> str:
    return decode(read(f"/proc/{tid}/comm").removesuffix(b"\n"))


def parent(pid: int) -> int:
    return int(b"".join(_stat(f"/proc/{pid}/stat")[1:2]) or 0)


def ancestors(pid: int) -> list[int]:
    found: list[int] = []
    while (pid := parent(pid)) and pid not in found:
        found.append(pid)
    return found


def pids() -> list[int]:
    return _numbers_in("/proc")


def newest_tid() -> int:
    """Returns the id that was last given to a thread or process in our PID namespace."""
    return int(b"".join(read("/proc/loadavg").split()[4:5]) or 0)


def tids(pid: int) -> list[int]:
    """Returns a process's threads, the main one first."""
    return sorted(_numbers_in(f"/proc/{pid}/task"), key=lambda tid: tid != pid)


def live_thread(pid: int) -> int | None:
    """Returns a running thread through which to read a process; its main one may have exited."""
    return next(filter(is_running, tids(pid)), None)


def arguments(tid: int) -> list[str]:
    """Returns a process's command line; empty for a kernel thread, and during an exec."""
    text = decode(read(f"/proc/{tid}/cmdline"))
    return text.rstrip("\0").split("\0") if text else []


def variables_in(block: bytes) -> dict[str, str]:
    """Parses an environment in the form that /proc/PID/environ has."""
    entries = (entry.partition("=") for entry in decode(block).split("\0") if entry)
    return {name: value for name, _, value in entries}


def environment(tid: int) -> dict[str, str]:
    """Returns the environment that a process had at its exec; empty if it cannot be read."""
    return variables_in(read(f"/proc/{tid}/environ"))


def is_running(tid: int) -> bool:
    """Returns whether a thread exists and has not begun to exit. It may be asleep."""
    flags, is_exiting = _stat(f"/proc/{tid}/stat")[6:7], 0x4
    return bool(flags) and not int(flags[0]) & is_exiting


def has_executed(pid: int) -> bool:
    """Returns whether a process has called exec since its fork; False if it is gone."""
    flags, is_only_forked = _stat(f"/proc/{pid}/stat")[6:7], 0x40
    return bool(flags) and not int(flags[0]) & is_only_forked


def start_time(pid: int) -> float:
    """Returns when a process started, in seconds since the epoch; now, if it is gone."""
    ticks = _stat(f"/proc/{pid}/stat")[19:20]
    since_boot = time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time() - (since_boot - int(ticks[0]) / os.sysconf("SC_CLK_TCK") if ticks else 0)


def is_clock_shifted() -> bool:
    """Whether our time namespace gives CLOCK_MONOTONIC an offset."""
    lines = map(bytes.split, read("/proc/self/timens_offsets").splitlines())
    return any(clock == b"monotonic" and any(map(int, offset)) for clock, *offset in lines)


def _stat(path: str) -> list[bytes]:
    """Returns the fields of a stat file that follow the name, which may hold any character."""
    return read(path).rpartition(b")")[2].split()


def _numbers_in(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return []


def own_tid(tid: int) -> int:
    """Returns a thread's id in its own PID namespace."""
    return int(fields(f"/proc/{tid}/status").get("NSpid", str(tid)).split()[-1])


def outer_tids(pid: int) -> dict[int, int]:
    """Maps the thread ids of a process in another PID namespace to those in this namespace."""
    ids = (fields(f"/proc/{tid}/status").get("NSpid", "") for tid in tids(pid))
    return {int(each.split()[-1]): int(each.split()[0]) for each in ids if each}


def _listed_children(pid: int) -> list[int]:
    lists = (read(f"/proc/{pid}/task/{tid}/children") for tid in tids(pid))
    return sorted(int(child) for each in lists for child in each.split())


def _children_finder() -> Callable[[int], list[int]]:
    """Returns a function that lists a process's children.

    Not every kernel lists them in /proc, and then every process has to be read.
    """
    if os.path.exists("/proc/thread-self/children"):
        return _listed_children
    children = defaultdict(list)
    for pid in pids():
        children[parent(pid)].append(pid)
    return lambda pid: children.pop(pid, [])


def thread_tree(root: int) -> list[tuple[int, int, int]]:
    """Returns the pid, tid and parent pid of each thread at or under a process, parents first."""
    children_of, processes = _children_finder(), [(root, 0)] if root else []
    for pid, _ in processes:
        processes += [(child, pid) for child in children_of(pid) if child != os.getpid()]
    return [(pid, tid, parent) for pid, parent in processes for tid in tids(pid)]


def _cpu_list(text: bytes) -> set[int]:
    return numbers_in(text.decode())


def cores() -> list[int]:
    """Returns, for each CPU, the first CPU of its core."""
    count = max(_cpu_list(read("/sys/devices/system/cpu/online")), default=-1) + 1
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return [min(_cpu_list(read(siblings.format(cpu))), default=cpu) for cpu in range(count)]


def describe_machine() -> dict[str, str]:
    """Returns facts about the hardware and the kernel, under TAU's names for such metadata."""
    cpu, system = fields("/proc/cpuinfo"), platform.uname()
    described = {
        "CPU Cores": cpu.get("cpu cores"),
        "CPU MHz": cpu.get("cpu MHz"),
        "CPU Type": cpu.get("model name"),
        "CPU Vendor": cpu.get("vendor_id"),
        "Cache Size": cpu.get("cache size"),
        "Memory Size": fields("/proc/meminfo").get("MemTotal"),
        "OS Machine": system.machine,
        "OS Name": system.system,
        "OS Release": system.release,
        "OS Version": system.version,
    }
    return {name: value for name, value in described.items() if value}


def address_space_limit(pid: int) -> float:
    """Returns a process's `ulimit -v` in bytes; infinite if there is none."""
    found = re.search(rb"Max address space +(\d+)", read(f"/proc/{pid}/limits"))
    return int(found[1]) if found else math.inf
