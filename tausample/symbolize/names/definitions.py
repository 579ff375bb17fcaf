"""What DWARF says about a binary's functions as wholes: their files, and where they are inlined."""

import time
from collections.abc import Callable

from tausample.scopes import Scope
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf import demangle
from tausample.symbolize.names.batch import Batch, Request, Task
from tausample.symbolize.names.lines import open_line_table

_SEARCH_SECONDS = 3
_MOST_CALLERS = 3


def _in_child(binary: Binary, task: Task) -> dict[int, list[Scope]]:
    """Runs a task on a binary's DWARF in a child process, where a damaged file does no harm."""
    if not any(file.section(".debug_info") for file in binary.files):
        return {}
    request = Request(0, binary.path, binary.elf.fd, [], binary.search, task=task)
    return Batch([request]).finish()[0].scopes


def source_files(binary: Binary) -> dict[int, str]:
    """Returns the source file of each function, by the function's address."""

    def look_up(binary: Binary) -> dict[int, list[Scope]]:
        with open_line_table(binary) as lines:
            return {
                address: [Scope("function", None, frames[0].file, 0)]
                for address in binary.symbols.addresses.tolist()
                if (frames := lines.frames_at(address))
            }

    return {
        at: scopes[0].file for at, scopes in _in_child(binary, look_up).items() if scopes[0].file
    }


def inlined_into(binary: Binary, word: str, is_meant: Callable[[str], bool]) -> list[str]:
    """Some of the functions that hold an inlined copy of one whose name contains `word`."""

    def search(binary: Binary) -> dict[int, list[Scope]]:
        sections = (
            f.named_contents(name) for f in binary.files for name in (".debug_str", ".debug_info")
        )
        if not any(word.lower().encode() in contents.lower() for contents in sections):
            return {}
        found: dict[int, list[Scope]] = {}
        deadline = time.monotonic() + _SEARCH_SECONDS
        code = [range(s.address, s.address + s.size) for s in binary.elf.sections if s.is_code]
        with open_line_table(binary) as lines:
            # Coarsely first, so that a large program is covered in the time.
            for stride in (256, 32, 4, 1):
                for address in (address for span in code for address in span[::stride]):
                    if time.monotonic() > deadline:
                        return found
                    frames = lines.frames_at(address)
                    if any(each.function and is_meant(each.function) for each in frames[1:]):
                        name = demangle.readable(frames[0].function or "?", frames[0].file)
                        found[address] = [Scope("function", name, None, 0)]
                if found:
                    break
        return found

    callers = {scopes[0].function or "?" for scopes in _in_child(binary, search).values()}
    return sorted(callers)[:_MOST_CALLERS]
