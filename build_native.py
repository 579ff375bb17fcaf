"""Compiles the C parts into the package. Run it directly to rebuild them in a checkout."""

import importlib.util
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent / "tausample"
BPF_OBJECT = PACKAGE / "bpf/tausample.bpf.o"
UNWINDER = PACKAGE / "symbolize/unwind/libtausample_unwind.so"
PERF_READER = PACKAGE / "sampler/backends/perf/reader/libtausample_perf.so"
RUNTIME = PACKAGE / "runtime"
PRELOADED = RUNTIME / "preload/libtausample.so"
LIBRARY_TO_LINK = RUNTIME / "libtausample.so"
TAU_LIBRARY = RUNTIME / "libtausample_tau.so"
WRAPPER_TABLES = RUNTIME / "apis/wrappers.o"
EMPTY_DEFAULTS = RUNTIME / "tausample_defaults.o"
LINKED_IN = RUNTIME / "tausample_linked.o"
SYSCALL_NAMES = PACKAGE / "bpf/kernel/syscall_names.txt"
# What generated wrappers need. OpenMP's timers must not start in a second copy of the runtime.
_LINKED_IN_SOURCES = (
    "arch/x86_64 core/clock core/connection core/events core/loaded core/names core/object_lock "
    "core/rows core/timer_stack core/timers core/trace guest/mappings guest/proc_files "
    "guest/sandboxes wrappers/forwarding wrappers/generated wrappers/wrapped core/sections features"
)
# Pairs of words that are stored singly and loaded as a vector stall the processor.
_RUNTIME_FLAGS = ("-nostdlib", "-ffreestanding", "-fno-stack-protector", "-fno-tree-slp-vectorize")
_RUNTIME_LINK = f"-Wl,-z,now,-z,nodelete,-Bsymbolic-functions,--version-script={RUNTIME}/hidden.map"
_COLLECTOR_FLAGS = ("-Wl,-Bsymbolic-functions",)
_TAU_FUNCTION = re.compile(r"^(?:TAU_FUNCTION\([^,]+, |NEEDLESS\(|UNSUPPORTED\()(\w+)", re.M)


def _headers() -> Path:
    """Returns the folder of the Linux headers that the ziglang package brings."""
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
        sys.executable, "-m", "ziglang", "clang", "-target", "bpfel", "-mcpu=v3", "-O2", "-g",
        "-nostdinc", "-isystem", f"{headers}/any-linux-any", "-isystem", f"{headers}/x86-linux-any",
        f"-ffile-prefix-map={PACKAGE.parent}=.",
        "-c", f"{PACKAGE}/bpf/programs/tausample.bpf.c", "-o", str(BPF_OBJECT),
    ]  # fmt: skip


def _compiler() -> list[str]:
    """Returns the C compiler's command.

    CC is not read: in a cluster's shell it names MPI's wrapper, which would link the runtime with
    libmpi and so load that into every process.
    """
    return shlex.split(os.environ.get("TAUSAMPLE_CC", "gcc" if shutil.which("gcc") else "cc"))


def _compile_command(*words: str | Path) -> list[str]:
    flags = ("-std=gnu11", "-O2", "-fPIC", f"-ffile-prefix-map={PACKAGE.parent}=.")
    return [*_compiler(), *flags, *map(str, words)]


def library_command(inputs: Iterable[Path], output: Path, *flags: str) -> list[str]:
    return _compile_command("-g", "-shared", *flags, *inputs, "-o", output)


def runtime_sources() -> list[Path]:
    return sorted(set(RUNTIME.rglob("*.c")) - set(RUNTIME.glob("link/*.c")))


def unwinder_sources() -> list[Path]:
    """Returns the sources of the collector's walkers, of native and of Python frames."""
    return sorted([*UNWINDER.parent.glob("*.c"), *PACKAGE.glob("symbolize/python/*.c")])


def perf_reader_sources() -> list[Path]:
    """Returns the sources of the readers of rings and of Python frames, and of their walkers."""
    walkers = [UNWINDER.with_name(name) for name in ("walk.c", "batch.c", "loops.c")]
    walkers.append(PACKAGE / "symbolize/python/reader.c")
    return sorted(PERF_READER.parents[1].glob("*/*.c")) + walkers


def _tau_functions() -> list[str]:
    return _TAU_FUNCTION.findall("".join(path.read_text() for path in runtime_sources()))


def _tau_library_command() -> list[str]:
    listed = "".join(f" each({name})" for name in _tau_functions())
    flags = (f"-DTAU_FUNCTIONS(each)={listed}", f"-Wl,-z,now,-soname,{TAU_LIBRARY.name}")
    return library_command(sorted(RUNTIME.glob("link/*.c")), TAU_LIBRARY, *_RUNTIME_FLAGS, *flags)


def _empty_defaults() -> str:
    """Assembly that defines TAU's functions weakly, as returning 0."""
    labels = "".join(
        f".weak {name}\n.type {name},@function\n{name}:\n" for name in _tau_functions()
    )
    return f'.text\n{labels}xor %eax,%eax\nret\n.section .note.GNU-stack,"",@progbits\n'


def _assemble(text: str, output: Path) -> None:
    command = [*_compiler(), "-c", "-x", "assembler", "-", "-o", str(output)]
    subprocess.run(command, input=text, text=True, check=True)


def _linked_in_command() -> list[str]:
    """Returns the command for the runtime that is linked into static programs.

    It keeps only what the two functions that generated wrappers call need.
    """
    return _compile_command(
        "-r",
        "-DLINKED_IN",
        *_RUNTIME_FLAGS,
        "-ffunction-sections",
        "-fdata-sections",
        "-Wl,--gc-sections,-u,tausample_enter_call,-u,tausample_leave_call",
        *(RUNTIME / f"{name}.c" for name in _LINKED_IN_SOURCES.split()),
        "-o",
        LINKED_IN,
    )


def _link_runtime(objects: list[Path]) -> None:
    """Links the runtime twice: once to be preloaded, and once for programs to link."""
    PRELOADED.parent.mkdir(exist_ok=True)
    flags = (*_RUNTIME_FLAGS, _RUNTIME_LINK)
    # It starts first, so that calls from other libraries' constructors are timed too.
    subprocess.check_call(library_command(objects, PRELOADED, *flags, "-Wl,-z,initfirst"))
    naming = f"-Wl,-soname,{LIBRARY_TO_LINK.name},-rpath,$ORIGIN,--no-as-needed"
    subprocess.check_call(library_command([*objects, TAU_LIBRARY], LIBRARY_TO_LINK, *flags, naming))


def build_launcher(output: Path, *flags: str) -> None:
    """Makes the `tausample` command, which is installed as a script and not in the package.

    The compiler does not link it, because a wrapper such as mpicc would add shared libraries.
    """
    source, compiled = PACKAGE / "launcher/launcher.c", output.with_suffix(".o")
    flags += ("-std=gnu11", "-O2", "-ffreestanding", "-fno-stack-protector", "-U_FORTIFY_SOURCE")
    subprocess.run([*_compiler(), *flags, "-c", source, "-o", compiled], check=True)
    linker = (sys.executable, "-m", "ziglang", "ld.lld")
    subprocess.run([*linker, "-static", "--strip-all", compiled, "-o", output], check=True)
    compiled.unlink()


def build(warnings_are_errors: bool = False) -> list[Path]:
    """Builds all the native parts in the package's folder, and returns the files that it made."""
    warnings = ["-Wall", "-Wextra", "-Wno-unused-parameter"]
    if warnings_are_errors:
        warnings.append("-Werror")
    _assemble(runpy.run_path(str(RUNTIME / "apis/__init__.py"))["wrapper_tables"](), WRAPPER_TABLES)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as workers:
        objects = {path: Path(folder, f"{n}.o") for n, path in enumerate(runtime_sources())}
        commands = [
            _bpf_command(),
            library_command(unwinder_sources(), UNWINDER, *_COLLECTOR_FLAGS),
            library_command(perf_reader_sources(), PERF_READER, *_COLLECTOR_FLAGS),
            _linked_in_command(),
            _tau_library_command(),
        ]
        for source, output in objects.items():
            commands.append(_compile_command("-g", *_RUNTIME_FLAGS, "-c", source, "-o", output))
        list(workers.map(subprocess.check_call, ([*each, *warnings] for each in commands)))
        _link_runtime([*objects.values(), WRAPPER_TABLES])
    _assemble(_empty_defaults(), EMPTY_DEFAULTS)
    SYSCALL_NAMES.write_text(_syscall_names())
    libraries = [UNWINDER, PERF_READER, PRELOADED, LIBRARY_TO_LINK, TAU_LIBRARY]
    return [BPF_OBJECT, *libraries, EMPTY_DEFAULTS, LINKED_IN, SYSCALL_NAMES]


if __name__ == "__main__":
    # The viewer's pages need plotly's script. An installation gets it from hatch_build.py.
    runpy.run_path(str(PACKAGE.parent / "build_plotly.py"), run_name="__main__")
    try:
        build(warnings_are_errors=True)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
