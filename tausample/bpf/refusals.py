"""Explains why the BPF programs did not load.

The causes are tried from the one that is hardest to mend: the kernel, then privilege, then libbpf.
So no advice is given that would only lead to the next refusal.
"""

import errno
import os
import re
from pathlib import Path

from tausample.bpf import libbpf
from tausample.errors import TausampleError
from tausample.linux import distribution, perf_events, privilege

_BTF = Path("/sys/kernel/btf/vmlinux")
_OLDEST_TESTED = (6, 1)
# The newest helpers that the programs call. Distributions port them to older kernels, so the
# kernel's own list in its BTF decides, and not its version.
_NEWEST_HELPERS = ("loop", "task_pt_regs", "get_attach_cookie")


def _is_older_than_tested(release: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_TESTED


def _kernel_refusal() -> TausampleError | None:
    """Returns what the kernel lacks, as far as any user can see that."""
    release = os.uname().release
    try:
        if not _BTF.exists():
            return TausampleError(
                f"Linux {release} shows no BTF here ({_BTF}), which the bpf backend needs.",
                "That takes a kernel with CONFIG_DEBUG_INFO_BTF, and /sys mounted.",
            )
        if not _is_older_than_tested(release):
            return None
        types = _BTF.read_bytes()
    except OSError:
        return None
    for helper in _NEWEST_HELPERS:
        if f"\0BPF_FUNC_{helper}\0".encode() not in types:
            return TausampleError(
                f"Linux {release} lacks bpf_{helper}, which the bpf backend needs.",
                "Only another kernel can help: 6.1 or later, or one with its BPF, as in RHEL 9.5.",
            )
    return None


def _library_cure() -> str:
    system = distribution.current()
    if system.has_only_old_libbpf:
        return f"{system.name} packages only an older one, so it has to be built from source."
    return f"The package is {system.package('libbpf')}."


def _is_library_missing() -> bool:
    try:
        libbpf.library()
    except libbpf.LibraryMissingError:
        return True
    return False


def _has_privilege() -> bool:
    both = privilege.has(privilege.CAP_BPF) and privilege.has(privilege.CAP_PERFMON)
    return both or privilege.has(privilege.CAP_SYS_ADMIN)


def _privilege_refusal() -> TausampleError:
    # Debian's and Ubuntu's levels above 2 close perf events to all but CAP_SYS_ADMIN.
    is_restricted = (perf_events.kernel_setting("perf_event_paranoid") or 0) > 2
    needed = "CAP_SYS_ADMIN" if is_restricted else "CAP_BPF and CAP_PERFMON"
    if privilege.is_root() or _has_privilege():
        cause = "This process may not load BPF programs, although it looks privileged."
        cure = (
            f"A container must be given {needed}, and have no user namespace of its own; "
            "elsewhere, a security module or kernel lockdown forbids them."
        )
    else:
        cause = "This user may not load BPF programs."
        cure = (
            f"Run as root (sudo tausample ...) or with {needed}, "
            "or have the administrator run `tausample daemon`."
        )
    if _is_library_missing():
        cure += f" It also takes libbpf 1.x, which is not installed. {_library_cure()}"
    return TausampleError(cause, cure)


def explain(error: OSError) -> TausampleError:
    """Returns the error to show for a failure to load the programs."""
    if error.errno == errno.EMFILE:
        return perf_events.explain(error)
    if refusal := _kernel_refusal():
        return refusal
    cause = f"The kernel refused the BPF programs ({error.strerror})."
    if error.errno == errno.ENOSYS:
        return TausampleError(cause, "It has no bpf system call, or a seccomp filter hides that.")
    if error.errno == errno.EPERM or not _has_privilege():
        return _privilege_refusal()
    if isinstance(error, libbpf.LibraryMissingError):
        return TausampleError("libbpf 1.x (libbpf.so.1) is not installed.", _library_cure())
    if error.errno == errno.ENOMEM:
        return TausampleError(cause, "Their maps need 100 to 500 MB of the cgroup's memory.")
    if os.environ.get("TAUSAMPLE_DEBUG"):
        os.write(2, "".join(libbpf.warnings).encode())
    cure = "TAUSAMPLE_DEBUG=1 shows libbpf's log."
    if _is_older_than_tested(os.uname().release):
        cure = f"They are written for the BPF of Linux 6.1 and later; {cure}"
    return TausampleError(cause, cure)
