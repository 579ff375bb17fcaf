"""Gives modules, frames and stacks their ids in the recording."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tausample import runtime
from tausample.backend.events import KernelFunction
from tausample.columns.tables import Array
from tausample.recording import schema
from tausample.recording.schema import FrameKind, ModuleKind
from tausample.recording.writer import Writer
from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.files import MappedFile
from tausample.scopes import Scope
from tausample.symbolize.unwind.native import GUESSED

EMPTY_STACK = _NO_FRAME = 0
_OVERHEAD = "[probe overhead]"


def _forwards(file: MappedFile, address: int) -> bool:
    """Returns whether an address is in a wrapper, between the program and a library function."""
    section = file.binary and file.binary.elf.section(runtime.FORWARDING_SECTION)
    return bool(section and 0 <= address - section.address < section.size)


class Stacks:
    """The recording's modules, frames and stacks. A stack is its caller's stack and one frame."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._module_count = 0
        self._binaries: dict[int, MappedFile] = {}  # by module
        self._frames: dict[tuple[int, int, bool, FrameKind], int] = {}
        self._stacks: dict[int, int] = {}
        self.nowhere = MappedFile(ModuleKind.UNKNOWN, "UNKNOWN")
        self._overhead = MappedFile(ModuleKind.OVERHEAD, _OVERHEAD)
        self._overhead_frame = 0
        self._overhead_stacks: set[int] = set()
        self._frames_of_kernel_time: set[int] = set()
        self._is_kernel_time = bytearray([True])  # by stack; the empty one stands for `[kernel]`
        self._notes: dict[str, MappedFile] = {}
        self._kernel_modules: dict[str, MappedFile] = {}
        self._kernel_frames: dict[KernelFunction, int] = {}
        self._python_modules: dict[str, MappedFile] = {}
        self._python_lines: dict[tuple[str, str, int], int] = {}  # to a serial number
        # Symbolization empties these two: frames whose names are known, and those still to name.
        self.known_names: dict[int, list[Scope]] = {}
        self.unnamed: dict[MappedFile, dict[int, int]] = defaultdict(dict)  # frame to address

    def _module(self, file: MappedFile) -> int:
        if file.module is None:
            self._module_count += 1
            record = schema.Module(self._module_count, ModuleKind(file.kind), file.path)
            record.build_id = file.binary.elf.build_id if file.binary else None
            if file.binary and file.stat and file.kind == ModuleKind.FILE:
                record.size, record.modified = file.stat.st_size, file.stat.st_mtime_ns
                self._binaries[record.id] = file
            self._writer.define(record)
            file.module = record.id
        return file.module

    def frame_in(
        self, file: MappedFile, address: int, guessed: bool = False, kind: FrameKind | None = None
    ) -> int:
        """Returns the frame for one of a file's own addresses."""
        key = (self._module(file), address, guessed, kind or schema.frame_kind(file.kind))
        if key not in self._frames:
            frame = self._frames[key] = len(self._frames) + 1
            self._writer.add_row("frames", (frame, *key))
            if key[-1] in (FrameKind.KERNEL, FrameKind.FAULTS):
                self._frames_of_kernel_time.add(frame)
            if file.kind in (ModuleKind.OVERHEAD, ModuleKind.NOTE):
                self.known_names[frame] = [Scope("function", file.path, None, 0)]
            elif file.kind not in (ModuleKind.KERNEL, ModuleKind.PYTHON):
                self.unnamed[file][frame] = address
        return self._frames[key]

    def user_frame(self, space: AddressSpace, walked: int) -> int:
        """Returns the frame for a run-time address, which may have the walkers' bit GUESSED."""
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

    def faulting_frame(self, space: AddressSpace, address: int) -> int:
        """Returns the frame for the page faults at a run-time address.

        Code that is in no file, and the profiler's own, have only their usual frame.
        """
        mapping = address_space.find(space.mappings, address)
        is_in_file = mapping and schema.frame_kind(mapping.file.kind) == FrameKind.NATIVE
        if not (mapping and is_in_file) or runtime.is_ours(mapping.file.path):
            return self.user_frame(space, address)
        return self.frame_in(mapping.file, mapping.own_address(address), kind=FrameKind.FAULTS)

    def overhead_frame(self) -> int:
        """Returns the frame for the runtime, the kernel's handling of probes, and all they call."""
        self._overhead_frame = self._overhead_frame or self.frame_in(self._overhead, 0)
        return self._overhead_frame

    def note_frame(self, text: str) -> int:
        """Returns a frame that stands for no code, and is shown as `text`."""
        if text not in self._notes:
            self._notes[text] = MappedFile(ModuleKind.NOTE, text)
        return self.frame_in(self._notes[text], 0)

    def unsampled_frame(self, text: str) -> int:
        """Returns a note's frame that stands for time in the kernel."""
        self._frames_of_kernel_time.add(frame := self.note_frame(text))
        return frame

    def kernel_frame(self, function: KernelFunction) -> int:
        if function not in self._kernel_frames:
            module = self._kernel_modules.setdefault(
                function.module, MappedFile(ModuleKind.KERNEL, function.module)
            )
            frame = self._kernel_frames[function] = self.frame_in(module, len(self._kernel_frames))
            self.known_names[frame] = [Scope("function", function.name, None, 0)]
        return self._kernel_frames[function]

    def python_frame(self, function: str, file: str, line: int, is_estimate: bool = False) -> int:
        """Returns the frame for a line of Python. `function` is the qualified name.

        An estimate was read from outside, at another moment than the rest of its stack.
        """
        if file not in self._python_modules:
            self._python_modules[file] = MappedFile(ModuleKind.PYTHON, file)
        number = self._python_lines.setdefault((function, file, line), len(self._python_lines))
        count = len(self._frames)
        frame = self.frame_in(self._python_modules[file], number, is_estimate)
        if frame > count:
            self.known_names[frame] = [Scope("function", function, file, line)]
        return frame

    def push(self, caller: int, frame: int) -> int:
        """Returns the stack `caller` with one more frame. Nothing goes below the overhead frame."""
        if frame == _NO_FRAME or caller in self._overhead_stacks:
            return caller
        stack = self._stacks.get(caller << 32 | frame)
        if stack is None:
            stack = self._stacks[caller << 32 | frame] = len(self._stacks) + 1
            self._writer.add_row("stacks", (stack, caller, frame))
            self._is_kernel_time.append(frame in self._frames_of_kernel_time)
            if frame == self._overhead_frame:
                self._overhead_stacks.add(stack)
        return stack

    def are_in_kernel(self, stacks: Array) -> Array:
        """Marks the stacks whose samples stand for time in the kernel."""
        marks: Array = np.frombuffer(self._is_kernel_time, bool)[stacks]
        return marks

    def user_stack(self, space: AddressSpace, innermost_first: Sequence[int]) -> int:
        """Returns the stack for a list of run-time addresses."""
        stack = EMPTY_STACK
        for walked in reversed(innermost_first):
            stack = self.push(stack, self.user_frame(space, walked))
        return stack

    def by_innermost_address(self, counts: Array) -> Iterator[tuple[MappedFile, int, int]]:
        """Sums counts, which are by stack, at the innermost frames that are a binary's code.

        Yields the binary, the address and the sum.
        """
        keys = np.fromiter(self._stacks, np.int64, len(self._stacks))[: max(len(counts) - 1, 0)]
        sums = np.bincount(keys & 0xFFFFFFFF, counts[1 : len(keys) + 1])
        frames = list(self._frames)
        for frame in np.flatnonzero(sums).tolist():
            module, address, _, kind = frames[frame - 1]
            if kind == FrameKind.NATIVE and module in self._binaries:
                yield self._binaries[module], address, int(sums[frame])
