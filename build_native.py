"""Compiles the C parts into the package. Run it directly to rebuild them in a checkout."""

import importlib.util
import os
import re
import runpy
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent / "tausample"
BPF_OBJECT = PACKAGE / "bpf/tausample.bpf.o"
UNWINDER = PACKAGE / "symbolize/unwind/libtausample_unwind.so"
RUNTIME = PACKAGE / "runtime/libtausample.so"
WRAPPERS = PACKAGE / "runtime/apis/wrappers.o"
WITH_WRAPPERS = (str(WRAPPERS), f"-Wl,--version-script={WRAPPERS.with_name('versions.map')}")
HEAP_WRAPPERS = PACKAGE / "runtime/libtausample_memory.so"
EMPTY_DEFAULTS = PACKAGE / "runtime/tausample_defaults.o"
LINKED_IN = PACKAGE / "runtime/tausample_linked.o"
SYSCALL_NAMES = PACKAGE / "bpf/syscall_names.txt"
# What generated wrappers need. OpenMP's timers must not start in a second copy of the runtime.
_LINKED_IN_SOURCES = (
    "blocks clock connection events exports forwarding generated_wrappers heap kokkos loaded names "
    "rows timer_stack timers trace wrapped x86_64"
)
# Pairs of words that are stored singly and loaded as a vector stall the processor.
_RUNTIME_FLAGS = ("-nostdlib", "-ffreestanding", "-fno-stack-protector", "-fno-tree-slp-vectorize")
_EXPORTED = re.compile(r"^(?:EXPORT\([^,]+, |NEEDLESS\(|UNSUPPORTED\()(\w+)", re.MULTILINE)


def _headers() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        sys.exit("The BPF programs are compiled by the ziglang package, which is not installed.")
    return Path(spec.origin).parent / "lib/libc/include"


def _syscall_names() -> str:
    header = (_headers() / "x86-linux-any/asm/unistd_64.h").read_text()
    return "".join(f"{n} {name}\n" for name, n in re.findall(r"#define __NR_(\w+) (\d+)", header))


def _bpf_command() -> list[str]:
    headers = _headers()
    return [
        *(sys.executable, "-m", "ziglang", "clang", "-target", "bpfel", "-mcpu=v3", "-O2", "-g"),
        *("-nostdinc", "-isystem", f"{headers}/any-linux-any"),
        *("-isystem", f"{headers}/x86-linux-any"),
        f"-ffile-prefix-map={PACKAGE.parent}=.",
        *("-c", f"{PACKAGE}/bpf/programs/tausample.bpf.c"),
        *("-o", str(BPF_OBJECT)),
    ]


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "gcc"))


def library_command(sources: Path, output: Path, *flags: str) -> list[str]:
    return [
        *_compiler(),
        *("-std=gnu11", "-O2", "-g", "-fPIC", "-shared", f"-ffile-prefix-map={PACKAGE.parent}=."),
        *flags,
        *sorted(str(source) for source in sources.glob("*.c")),
        *("-o", str(output)),
    ]


def _heap_wrappers_command() -> list[str]:
    """With no symbol versions, it loads under musl too. Before glibc 2.34, dlsym is in libdl."""
    flags = (*_RUNTIME_FLAGS, "-fvisibility=hidden", "-ffunction-sections")
    link = "-Wl,-z,now,-z,nodelete,--gc-sections,--no-as-needed,-l:libdl.so.2"
    shared = (str(RUNTIME.with_name(name)) for name in ("own_objects.c", "own_rules.c"))
    return library_command(RUNTIME.parent / "memory", HEAP_WRAPPERS, *flags, link, *shared)


def _empty_defaults() -> str:
    """Assembly that defines TAU's functions weakly, as returning 0."""
    sources = "".join(path.read_text() for path in sorted(RUNTIME.parent.glob("*.c")))
    names = [name for name in _EXPORTED.findall(sources) if "tau" in name.lower()]
    labels = "".join(f".weak {name}\n.type {name},@function\n{name}:\n" for name in names)
    return f'.text\n{labels}xor %eax,%eax\nret\n.section .note.GNU-stack,"",@progbits\n'


def _assemble(text: str, output: Path) -> None:
    command = [*_compiler(), "-c", "-x", "assembler", "-", "-o", str(output)]
    subprocess.run(command, input=text, text=True, check=True)


def _linked_in_command() -> list[str]:
    """Only what two functions need."""
    sources = [str(RUNTIME.with_name(f"{name}.c")) for name in _LINKED_IN_SOURCES.split()]
    return [
        *(*_compiler(), "-std=gnu11", "-O2", "-fPIC", "-r", "-DLINKED_IN", *_RUNTIME_FLAGS),
        *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"),
        *("-Wl,-u,tausample_enter_call,-u,tausample_leave_call", *sources, "-o", str(LINKED_IN)),
    ]


def build(warnings_are_errors: bool = False) -> list[Path]:
    """Returns the files that it made."""
    warnings = ["-Wall", "-Wextra", "-Wno-unused-parameter"]
    if warnings_are_errors:
        warnings.append("-Werror")
    # The runtime starts first, so that calls from other libraries' constructors are timed too.
    runtime_link = (
        f"-Wl,-z,initfirst,-z,now,-z,nodelete,-Bsymbolic-functions,-soname,{RUNTIME.name}"
    )
    _assemble(
        runpy.run_path(str(WRAPPERS.with_name("__init__.py")))["wrappers_assembly"](), WRAPPERS
    )
    commands = (
        _bpf_command(),
        library_command(UNWINDER.parent, UNWINDER),
        library_command(RUNTIME.parent, RUNTIME, *_RUNTIME_FLAGS, runtime_link, *WITH_WRAPPERS),
        _heap_wrappers_command(),
        _linked_in_command(),
    )
    with ThreadPoolExecutor() as side_by_side:
        list(side_by_side.map(subprocess.check_call, ([*each, *warnings] for each in commands)))
    _assemble(_empty_defaults(), EMPTY_DEFAULTS)
    SYSCALL_NAMES.write_text(_syscall_names())
    return [BPF_OBJECT, UNWINDER, RUNTIME, HEAP_WRAPPERS, EMPTY_DEFAULTS, LINKED_IN, SYSCALL_NAMES]


if __name__ == "__main__":
    try:
        build(warnings_are_errors=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
