"""Gives modules, frames and stacks their ids in the recording."""

from collections import defaultdict
from collections.abc import Sequence

from tausample import runtime
from tausample.bpf.events import KernelFunction
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler import address_space
from tausample.sampler.address_space import AddressSpace
from tausample.sampler.files import MappedFile
from tausample.scopes import Scope
from tausample.symbolize.unwind.native import GUESSED

EMPTY_STACK = _NO_FRAME = 0
_OVERHEAD = "[probe overhead]"


def _forwards(file: MappedFile, address: int) -> bool:
    """Whether it lies in a wrapper, which stands between the program and a library's function."""
    section = file.binary and file.binary.elf.section(runtime.FORWARDING_SECTION)
    return bool(section and 0 <= address - section.address < section.size)


class Stacks:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._module_count = 0
        self._frames: dict[tuple[int, int, bool], int] = {}
        self._stacks: dict[int, int] = {}
        self.nowhere = MappedFile("unknown", "UNKNOWN")
        self._overhead = MappedFile("overhead", _OVERHEAD)
        self._overhead_frame = 0
        self._overhead_stacks: set[int] = set()
        self._kernel_modules: dict[str, MappedFile] = {}
        self._kernel_frames: dict[KernelFunction, int] = {}
        # Whoever writes the names takes these two.
        self.kernel_names: dict[int, list[Scope]] = {}
        self.unnamed: dict[MappedFile, dict[int, int]] = defaultdict(dict)  # frame to address

    def _module(self, file: MappedFile) -> int:
        if file.module is None:
            self._module_count += 1
            record = schema.Module(self._module_count, file.kind, file.path)
            record.build_id = file.binary.elf.build_id if file.binary else None
            if file.binary and file.stat and file.kind == "file":
                record.size, record.modified = file.stat.st_size, file.stat.st_mtime_ns
            self._writer.define(record)
            file.module = record.id
        return file.module

    def frame_in(self, file: MappedFile, address: int, guessed: bool = False) -> int:
        key = (self._module(file), address, guessed)
        if key not in self._frames:
            frame = self._frames[key] = len(self._frames) + 1
            self._writer.add_row("frames", (frame, *key))
            if file.kind == "overhead":
                self.kernel_names[frame] = [Scope("function", _OVERHEAD, None, 0)]
            elif file.kind != "kernel":
                self.unnamed[file][frame] = address
        return self._frames[key]

    def user_frame(self, space: AddressSpace, walked: int) -> int:
        """`walked` is a run-time address, with the walkers' mark if it was guessed."""
        frame = space.frames.get(walked)
        if frame is None:
            address, guessed = walked & ~GUESSED, walked >= GUESSED
            mapping = address_space.find(space.mappings, address)
            if mapping is None:
                return self.frame_in(self.nowhere, 0)
            own = mapping.own_address(address)
            if runtime.is_ours(mapping.file.path):
                frame = _NO_FRAME if _forwards(mapping.file, own) else self.overhead_frame()
            else:
                frame = self.frame_in(mapping.file, own, guessed)
            space.frames[walked] = frame
        return frame

    def overhead_frame(self) -> int:
        """Stands for the runtime and the kernel's handling of probes, and all that they call."""
        self._overhead_frame = self._overhead_frame or self.frame_in(self._overhead, 0)
        return self._overhead_frame

    def kernel_frame(self, function: KernelFunction) -> int:
        if function not in self._kernel_frames:
            module = self._kernel_modules.setdefault(
                function.module, MappedFile("kernel", function.module)
            )
            frame = self._kernel_frames[function] = self.frame_in(module, len(self._kernel_frames))
            self.kernel_names[frame] = [Scope("function", function.name, None, 0)]
        return self._kernel_frames[function]

    def push(self, caller: int, frame: int) -> int:
        if frame == _NO_FRAME or caller in self._overhead_stacks:
            return caller
        stack = self._stacks.get(caller << 32 | frame)
        if stack is None:
            stack = self._stacks[caller << 32 | frame] = len(self._stacks) + 1
            self._writer.add_row("stacks", (stack, caller, frame))
            if frame == self._overhead_frame:
                self._overhead_stacks.add(stack)
        return stack

    def user_stack(self, space: AddressSpace, innermost_first: Sequence[int]) -> int:
        stack = EMPTY_STACK
        for walked in reversed(innermost_first):
            stack = self.push(stack, self.user_frame(space, walked))
        return stack
