"""Compiles the C parts into the package. Run it directly to rebuild them in a checkout."""

import importlib.util
import os
import shlex
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent / "tausample"
BPF_OBJECT = PACKAGE / "bpf/tausample.bpf.o"
UNWINDER = PACKAGE / "symbolize/unwind/libtausample_unwind.so"
RUNTIME = PACKAGE / "runtime/libtausample.so"


def _bpf_command() -> list[str]:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        sys.exit("The BPF programs are compiled by the ziglang package, which is not installed.")
    zig = Path(spec.origin).parent
    headers = zig / "lib/libc/include"
    return [
        *(sys.executable, "-m", "ziglang", "clang", "-target", "bpfel", "-mcpu=v3", "-O2", "-g"),
        *("-nostdinc", "-isystem", f"{headers}/any-linux-any"),
        *("-isystem", f"{headers}/x86-linux-any"),
        f"-ffile-prefix-map={PACKAGE.parent}=.",
        *("-c", f"{PACKAGE}/bpf/programs/tausample.bpf.c"),
        *("-o", str(BPF_OBJECT)),
    ]


def _library_command(output: Path, *flags: str) -> list[str]:
    return [
        *shlex.split(os.environ.get("CC", "gcc")),
        *("-std=gnu11", "-O2", "-g", "-fPIC", "-shared", f"-ffile-prefix-map={PACKAGE.parent}=."),
        *flags,
        *sorted(str(source) for source in output.parent.glob("*.c")),
        *("-o", str(output)),
    ]


def build(warnings_are_errors: bool = False) -> list[Path]:
    """Returns the files that it made."""
    warnings = ["-Wall", "-Wextra", "-Wno-unused-parameter"]
    if warnings_are_errors:
        warnings.append("-Werror")
    # The runtime starts first, so that calls from other libraries' constructors are timed too.
    runtime_flags = ("-nostdlib", "-ffreestanding", "-fno-stack-protector", "-Wl,-z,initfirst")
    for command in (
        _bpf_command(),
        _library_command(UNWINDER),
        _library_command(RUNTIME, *runtime_flags, "-Wl,-z,now"),
    ):
        subprocess.run([*command, *warnings], check=True)
    return [BPF_OBJECT, UNWINDER, RUNTIME]


if __name__ == "__main__":
    try:
        build(warnings_are_errors=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
