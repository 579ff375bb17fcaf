"""What the backends' Python code knows about x86-64."""

import re

MACHINE = "x86_64"
SYS_PERF_EVENT_OPEN = 298
SYS_BPF = 321
SYS_FSOPEN, SYS_FSCONFIG, SYS_FSMOUNT = 430, 431, 432
SYS_FSTATFS = 138

# A function of three instructions: push, which under a uprobe the kernel emulates; pop; and ret,
# which the kernel steps over.
EMPTY_FUNCTION, EMULATED_AT, STEPPED_AT = b"\x55\x5d\xc3", 0, 2
# Raw events with this bit count the core's other hardware thread too.
ANY_THREAD = 1 << 21

# The interrupts that are not a device's (asm/irq_vectors.h). Each has a pair of tracepoints.
INTERRUPT_VECTORS = {
    0xEC: "local_timer",
    0xF4: "deferred_error_apic",
    0xF6: "irq_work",
    0xF7: "x86_platform_ipi",
    0xF9: "threshold_apic",
    0xFA: "thermal_apic",
    0xFB: "call_function_single",
    0xFC: "call_function",
    0xFD: "reschedule",
    0xFE: "error_apic",
    0xFF: "spurious_apic",
}
INTERRUPT_TRACEPOINTS = tuple(INTERRUPT_VECTORS.values())

# The words of struct pt_regs. A probe point's operand is an index into them.
SAVED_REGISTERS = (
    "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10",
    "r9", "r8", "rax", "rcx", "rdx", "rsi", "rdi",
)  # fmt: skip
_STACK_POINTER_WORD = 19

# perf's bit for each register in DWARF's order, then for the pc (asm/perf_regs.h).
PERF_REGISTER_BITS = (0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8)


def saved_register(name: str) -> int | None:
    """Returns the index in struct pt_regs of a register, or of the one that it is part of.

    For example, %edi gives the index of %rdi. An unknown name gives None.
    """
    if match := re.fullmatch(r"(r\d+)[dwb]?|[re]?([abcd])[xl]|[re]?(si|di|bp|sp)l?", name):
        whole = match[1] or (f"r{match[2]}x" if match[2] else f"r{match[3]}")
        if whole in SAVED_REGISTERS:
            return SAVED_REGISTERS.index(whole)
        return _STACK_POINTER_WORD if whole == "rsp" else None
    return None
