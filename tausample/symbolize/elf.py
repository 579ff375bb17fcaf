"""The structure of an ELF file. It is read with pread, so a file cut meanwhile cannot crash us."""

import functools
import io
import os
import struct
import zlib
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.structs import ELFStructs

# Limits what a damaged size field or a compression bomb can make us allocate.
MAX_SECTION_BYTES = 1 << 30
_SHF_EXECINSTR, _SHF_COMPRESSED, _PF_X = 0x4, 0x800, 0x1
_NT_GNU_BUILD_ID = 3
_MAX_NOTE_BYTES = 1 << 16


class ElfError(Exception):
    """The file is no ELF file that we can read, or is damaged."""


class Section(NamedTuple):
    name: str
    type: str | int
    flags: int
    address: int
    offset: int
    size: int
    link: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _SHF_EXECINSTR)


class Segment(NamedTuple):
    type: str | int
    is_code: bool
    offset: int
    address: int
    size: int  # in the file


@functools.cache
def _structs() -> ELFStructs:
    structs = ELFStructs(little_endian=True, elfclass=64)
    structs.create_basic_structs()
    structs.create_advanced_structs(e_machine="EM_X86_64")
    return structs


def decode(text: bytes) -> str:
    """Bytes that are not UTF-8 become \\xNN, which every output can hold."""
    return text.decode("utf-8", "backslashreplace")


class ElfFile:
    """Borrows a descriptor. Addresses are the file's own (ELF virtual addresses)."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.size = os.fstat(fd).st_size
        self.problems: list[str] = []
        if os.pread(fd, 6, 0) != b"\x7fELF\x02\x01":
            raise ElfError("not a 64-bit ELF file")
        (self._header,) = self._parse(_structs().Elf_Ehdr, 0, 1)
        self.entry: int = self._header.e_entry
        headers = self._parse(_structs().Elf_Phdr, self._header.e_phoff, self._header.e_phnum)
        self.segments = [
            Segment(h.p_type, bool(h.p_flags & _PF_X), h.p_offset, h.p_vaddr, h.p_filesz)
            for h in headers
        ]
        self.loads = [segment for segment in self.segments if segment.type == "PT_LOAD"]

    def _parse(self, layout: Any, offset: int, count: int) -> list[Any]:
        stream = io.BytesIO(self.read(offset, count * layout.sizeof()))
        try:
            return [layout.parse_stream(stream) for _ in range(count)]
        except (ConstructError, ELFError) as error:
            raise ElfError("its headers are damaged") from error

    def read(self, offset: int, size: int) -> bytes:
        fits = size <= MAX_SECTION_BYTES and offset + size <= self.size
        data = os.pread(self.fd, size, offset) if fits else b""
        if len(data) != size:
            raise ElfError("it is cut short or damaged")
        return data

    @functools.cached_property
    def sections(self) -> list[Section]:
        """Empty if the table is gone or damaged: a program runs without it."""
        header, layout = self._header, _structs().Elf_Shdr
        if not header.e_shoff:
            return []
        try:
            headers = self._parse(layout, header.e_shoff, header.e_shnum)
            table = headers[header.e_shstrndx]
            names = self.read(table.sh_offset, table.sh_size)
        except (ElfError, IndexError):
            self.problems.append("its section table is cut short or damaged")
            return []
        return [
            Section(
                decode(names[h.sh_name : h.sh_name + 256].partition(b"\0")[0]),
                *(h.sh_type, h.sh_flags, h.sh_addr, h.sh_offset, h.sh_size, h.sh_link),
            )
            for h in headers
        ]

    def section(self, name: str) -> Section | None:
        """The section of that name, if its contents are in this file."""
        found = (s for s in self.sections if s.name == name and s.type != "SHT_NOBITS" and s.size)
        return next(found, None)

    def contents(self, section: Section) -> bytes:
        data = self.read(section.offset, section.size)
        return _decompress(data) if section.flags & _SHF_COMPRESSED else data

    def named_contents(self, name: str) -> bytes:
        """Empty if the section is missing or damaged."""
        section = self.section(name)
        try:
            return self.contents(section) if section else b""
        except ElfError:
            self.problems.append(f"its {name} section is cut short or damaged")
            return b""

    @functools.cached_property
    def build_id(self) -> str | None:
        notes = [(s.offset, s.size) for s in self.segments if s.type == "PT_NOTE"]
        found = self._build_id_in(notes)
        # In a separate debug file the segments no longer say where the notes are.
        return found or self._build_id_in(
            [(s.offset, s.size) for s in self.sections if s.type == "SHT_NOTE"]
        )

    def _build_id_in(self, places: list[tuple[int, int]]) -> str | None:
        for offset, length in places:
            notes = os.pread(self.fd, min(length, _MAX_NOTE_BYTES), min(offset, self.size))
            while len(notes) >= 16:
                name_size, size, kind, name = struct.unpack_from("III4s", notes)
                if (name_size, kind, name) == (4, _NT_GNU_BUILD_ID, b"GNU\0"):
                    return notes[16 : 16 + min(size, 64)].hex() or None
                notes = notes[12 + (name_size + 3) // 4 * 4 + (size + 3) // 4 * 4 :]
        return None

    def address_of(self, file_offset: int) -> int | None:
        for segment in self.loads:
            if 0 <= file_offset - segment.offset < segment.size:
                return file_offset - segment.offset + segment.address
        return None

    def offset_of(self, address: int) -> int | None:
        segment = self.segment_at(address)
        return address - segment.address + segment.offset if segment else None

    def segment_at(self, address: int) -> Segment | None:
        return next((s for s in self.loads if 0 <= address - s.address < s.size), None)

    def bytes_at(self, address: int, size: int | None = None) -> bytes:
        """Loaded contents, up to the end of their segment at most."""
        segment = self.segment_at(address)
        if segment is None:
            raise ElfError("an address in it lies outside its segments")
        rest = segment.address + segment.size - address
        return self.read(address - segment.address + segment.offset, min(size or rest, rest))

    def load_bias(self, start: int, end: int, file_offset: int) -> int | None:
        """What an executable mapping adds to the file's addresses."""
        for segment in sorted(self.loads, key=lambda segment: not segment.is_code):
            if -segment.size < segment.offset - file_offset < end - start:
                return start - file_offset + segment.offset - segment.address
        return None


def _decompress(data: bytes) -> bytes:
    import zstandard

    try:
        kind, _, size, _ = struct.unpack_from("IIQQ", data)
        if not 0 < size <= MAX_SECTION_BYTES:
            raise ElfError("a compressed section is too large")
        if kind == 1:
            return zlib.decompressobj().decompress(data[24:], size)
        reader = zstandard.ZstdDecompressor().stream_reader(data[24:], read_across_frames=True)
        return reader.read(size)
    except (struct.error, zlib.error, zstandard.ZstdError) as error:
        raise ElfError("a compressed section is damaged") from error


def memory_file(contents: bytes) -> int:
    """A descriptor for an image that is in no file."""
    fd = os.memfd_create("tausample")
    with open(fd, "wb", closefd=False) as file:
        file.write(contents)
    return fd
