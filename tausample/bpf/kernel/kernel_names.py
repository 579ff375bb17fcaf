"""Names for the kernel's numbers: system calls and interrupts."""

import functools
import re
from pathlib import Path

from tausample.bpf.layouts import CLASS_SHIFT, KernelClass
from tausample.linux import x86_64
from tausample.linux.softirqs import SOFTIRQS


@functools.cache
def _system_calls() -> dict[int, str]:
    lines = Path(__file__).with_name("syscall_names.txt").read_text().splitlines()
    return {int(number): name for number, name in map(str.split, lines)}


def system_call(number: int) -> str:
    """Returns a system call's name, or its number if it is unknown."""
    return _system_calls().get(number, str(number))


def _device(irq: int) -> str:
    try:
        return Path(f"/sys/kernel/irq/{irq}/actions").read_text().strip()
    except OSError:
        return ""


def split_timer(timer: int) -> tuple[KernelClass, int]:
    """Returns a kernel timer's class, and its number within that class."""
    return KernelClass(timer >> CLASS_SHIFT), timer & 0xFFFF


def fixed_name(kind: KernelClass, number: int) -> str:
    """Returns the name of a timer whose number is the kernel's own, such as a system call's."""
    if kind == KernelClass.SYSCALL:
        return f"sys_{system_call(number)}"
    if kind == KernelClass.OTHER_SYSCALL:
        return f"sys32_{number}"
    if kind == KernelClass.IRQ:  # a device's queues are numbered, and differ between nodes
        return f"irq_{re.sub(r'[^A-Za-z_-]+', '', _device(number)) or number}"
    if kind == KernelClass.VECTOR:
        return f"irq_{x86_64.INTERRUPT_VECTORS.get(number, f'vector_{number}')}"
    if kind == KernelClass.SOFTIRQ:
        return f"softirq_{SOFTIRQS[number] if number < len(SOFTIRQS) else number}"
    return "page_fault"
