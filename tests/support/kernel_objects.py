"""What a recording has put into the kernel, and into a program's code."""

import contextlib
import ctypes
import re
import subprocess
from pathlib import Path


def kernel_objects(pid):
    found = set()
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):  # the collector opens and closes others
            text = info.read_text()
            found |= set(re.findall(r"^(prog|map|link)_id:\s+(\d+)", text, re.MULTILINE))
    return found


def all_kernel_objects():
    libbpf, found = ctypes.CDLL("libbpf.so.1"), set()
    for kind in ("prog", "map", "link"):
        number = ctypes.c_uint32()
        while not getattr(libbpf, f"bpf_{kind}_get_next_id")(number, ctypes.byref(number)):
            found.add((kind, str(number.value)))
    return found


def code_of(pid, program, function):
    """The first bytes of a function, as the process sees them."""
    symbols = subprocess.check_output(["nm", program], text=True)
    base = int(Path(f"/proc/{pid}/maps").read_text().split("-")[0], 16)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(base + int(re.search(rf"(\w+) [tT] {function}\n", symbols)[1], 16))
        return memory.read(8)
