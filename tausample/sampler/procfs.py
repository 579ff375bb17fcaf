"""What /proc and /sys say about a process and the machine. A process may vanish at any time."""

import os
import platform
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tausample.bpf.events import Mapped
from tausample.ranges import numbers_in
from tausample.symbolize.elf import decode


def read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def fields(path: str) -> dict[str, str]:
    """The first `name: value` line for each name."""
    lines = (line.partition(":") for line in reversed(decode(read(path)).split("\n")))
    return {name.strip(): value.strip() for name, _, value in lines}


def executable(tid: int) -> str:
    try:
        return os.readlink(f"/proc/{tid}/exe").removesuffix(" (deleted)")
    except OSError:
        return "unknown"


def executable_mappings(pid: int, tid: int, moment: int) -> list[Mapped]:
    """Through a thread, because the main one may have exited."""
    mappings = []
    for line in read(f"/proc/{tid}/maps").split(b"\n")[:-1]:
        span, permissions, offset, device, inode, *path = line.split(None, 5)
        if b"x" not in permissions:
            continue
        start, end = (int(part, 16) for part in span.split(b"-"))
        major, minor = (int(part, 16) for part in device.split(b":"))
        identity = os.makedev(major, minor), int(inode)
        name = b"".join(path).replace(b"\\012", b"\n")
        mappings.append(Mapped(moment, pid, tid, start, end, int(offset, 16), *identity, name))
    return mappings


def cpu_time(pid: int, tid: int) -> int:
    """In nanoseconds; 0 if the thread is gone."""
    if exact := read(f"/proc/{pid}/task/{tid}/schedstat"):
        return int(exact.split()[0])
    ticks = _stat(f"/proc/{pid}/task/{tid}/stat")[11:13]
    return sum(map(int, ticks)) * 1_000_000_000 // os.sysconf("SC_CLK_TCK")


def run_queue_time(pid: int, tid: int) -> int | None:
    """How long it has waited for a CPU, in nanoseconds."""
    words = read(f"/proc/{pid}/task/{tid}/schedstat").split()
    return int(words[1]) if words else None


def is_blocked(tid: int) -> bool:
    return state(tid) not in ("", "R", "Z")


def state(tid: int) -> str:
    """The letter that `ps` shows; none if the thread is gone."""
    return b"".join(_stat(f"/proc/{tid}/stat")[:1]).decode()


class Blocked(NamedTuple):
    system_call: int  # negative outside one
    sp: int
    pc: int


def blocked_at(tid: int) -> Blocked | None:
    """None for a running thread, and without the right to trace it."""
    words = read(f"/proc/{tid}/syscall").split()
    return Blocked(int(words[0]), int(words[-2], 16), int(words[-1], 16)) if words[2:] else None


def blocked_stack_pointer(tid: int) -> int | None:
    return place.sp if (place := blocked_at(tid)) else None


def is_closed_to_us(tid: int) -> bool:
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


def tids(pid: int) -> list[int]:
    """The main thread comes first."""
    return sorted(_numbers_in(f"/proc/{pid}/task"), key=lambda tid: tid != pid)


def live_thread(pid: int) -> int | None:
    """One through which to read the process, whose main thread may have exited."""
    return next(filter(is_running, tids(pid)), None)


def arguments(tid: int) -> list[str]:
    """Empty for a kernel thread, and in the middle of an exec."""
    text = decode(read(f"/proc/{tid}/cmdline"))
    return text.rstrip("\0").split("\0") if text else []


def environment(tid: int) -> dict[str, str]:
    entries = (entry.partition("=") for entry in decode(read(f"/proc/{tid}/environ")).split("\0"))
    return {name: value for name, _, value in entries}


def is_running(tid: int) -> bool:
    flags, is_exiting = _stat(f"/proc/{tid}/stat")[6:7], 0x4
    return bool(flags) and not int(flags[0]) & is_exiting


def start_time(pid: int) -> float:
    """In seconds since the epoch; now, if the process is gone."""
    ticks = _stat(f"/proc/{pid}/stat")[19:20]
    since_boot = time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time() - (since_boot - int(ticks[0]) / os.sysconf("SC_CLK_TCK") if ticks else 0)


def is_clock_shifted() -> bool:
    """Whether our time namespace gives CLOCK_MONOTONIC an offset."""
    lines = map(bytes.split, read("/proc/self/timens_offsets").splitlines())
    return any(clock == b"monotonic" and any(map(int, offset)) for clock, *offset in lines)


def _stat(path: str) -> list[bytes]:
    """The fields after the name, which may hold anything."""
    return read(path).rpartition(b")")[2].split()


def _numbers_in(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return []


def outer_tids(pid: int) -> dict[int, int]:
    """For a process in another PID namespace: our id for each thread, by its own."""
    ids = (fields(f"/proc/{tid}/status").get("NSpid", "") for tid in tids(pid))
    return {int(each.split()[-1]): int(each.split()[0]) for each in ids if each}


def _listed_children(pid: int) -> list[int]:
    lists = (read(f"/proc/{pid}/task/{tid}/children") for tid in tids(pid))
    return sorted(int(child) for each in lists for child in each.split())


def _children_finder() -> Callable[[int], list[int]]:
    """Not every kernel lists them, and then every process has to be read."""
    if os.path.exists("/proc/thread-self/children"):
        return _listed_children
    children = defaultdict(list)
    for pid in pids():
        children[parent(pid)].append(pid)
    return lambda pid: children.pop(pid, [])


def thread_tree(root: int) -> list[tuple[int, int, int]]:
    """The pid, tid and parent pid of each thread at or under a process, parents first."""
    children_of, processes = _children_finder(), [(root, 0)] * bool(root)
    for pid, _ in processes:
        processes += [(child, pid) for child in children_of(pid) if child != os.getpid()]
    return [(pid, tid, parent) for pid, parent in processes for tid in tids(pid)]


def _cpu_list(text: bytes) -> set[int]:
    return numbers_in(text.decode())


def cores() -> list[int]:
    """For each CPU, the first one of its core."""
    count = max(_cpu_list(read("/sys/devices/system/cpu/online")), default=-1) + 1
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return [min(_cpu_list(read(siblings.format(cpu))), default=cpu) for cpu in range(count)]


def describe_machine() -> dict[str, str]:
    """Under the names that TAU's metadata has."""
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
