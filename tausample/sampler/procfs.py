"""What /proc and /sys say about a process and the machine. A process may vanish at any time."""

import os
import platform
from pathlib import Path

from tausample.bpf.events import Mapped
from tausample.symbolize.elf import decode


def read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def fields(path: str) -> dict[str, str]:
    """The first `name: value` line for each name."""
    lines = (line.partition(":") for line in reversed(decode(read(path)).splitlines()))
    return {name.strip(): value.strip() for name, _, value in lines}


def executable(tid: int) -> str:
    try:
        return os.readlink(f"/proc/{tid}/exe").removesuffix(" (deleted)")
    except OSError:
        return "unknown"


def executable_mappings(pid: int, tid: int, time: int) -> list[Mapped]:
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
        mappings.append(Mapped(time, pid, tid, start, end, int(offset, 16), *identity, name))
    return mappings


def _cpu_list(text: bytes) -> set[int]:
    spans = (part.split(b"-") for part in text.strip().split(b",") if part)
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def usable_cpus(pid: int) -> list[int]:
    """The cpuset's CPUs. Affinity is no bound: a launcher sets its ranks' as it likes."""
    online = _cpu_list(read("/sys/devices/system/cpu/online")) or set(range(os.cpu_count() or 1))
    cpuset = os.fsdecode(read(f"/proc/{pid}/cpuset").strip())
    allowed = _cpu_list(
        read(f"/sys/fs/cgroup{cpuset}/cpuset.cpus.effective")
        or read(f"/sys/fs/cgroup/cpuset{cpuset}/cpuset.effective_cpus")
    )
    return sorted(online & allowed if cpuset and online & allowed else online)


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
