"""The structure of an ELF file. It is read with pread, so a file cut meanwhile cannot crash us."""

import functools
import os
import struct
import zlib
from typing import NamedTuple

from tausample.catalog import binaries
from tausample.catalog.notes import Note
from tausample.linux import special_files

# Limits what a damaged size field or a compression bomb can make us allocate.
MAX_SECTION_BYTES = 1 << 30
PT_LOAD, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 3, 4, 0x6474E550
SHT_SYMTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 4, 7, 8, 11
SHT_SYMTAB_SHNDX = 18
# From the first on, a section's number is no index. The second says that the index is elsewhere.
SHN_LORESERVE, SHN_XINDEX = 0xFF00, 0xFFFF
# The fields that we use of Elf64_Ehdr, Elf64_Phdr and Elf64_Shdr (elf(5)).
_HEADER = struct.Struct("<24xQQQ8xH2xHH")
_SEGMENT = struct.Struct("<IIQQ8xQ16x")
_SECTION = struct.Struct("<IIQQQQI20x")
_SHF_EXECINSTR, _SHF_COMPRESSED, _PF_X = 0x4, 0x800, 0x1
_NT_GNU_BUILD_ID = 3
_PACKED_PREFIX = ".zdebug_"  # GNU's way of compressing, from before SHF_COMPRESSED
_MAX_NOTE_BYTES = 1 << 16
_MAX_SECTIONS = 1 << 18


class ElfError(Exception):
    """The file is no ELF file that we can read, or is damaged. `problem` says which."""

    def __init__(self, problem: Note) -> None:
        super().__init__(problem)
        self.problem = problem


class Section(NamedTuple):
    """A section header of an ELF file."""

    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _SHF_EXECINSTR)

    @property
    def is_compressed(self) -> bool:
        return bool(self.flags & _SHF_COMPRESSED) or self.name.startswith(_PACKED_PREFIX)


class Segment(NamedTuple):
    """A program header of an ELF file."""

    type: int
    is_code: bool
    offset: int
    address: int
    size: int  # in the file


def decode(text: bytes) -> str:
    """Decodes UTF-8. Other bytes become \\xNN, which every output can hold."""
    return text.decode("utf-8", "backslashreplace")


class ElfFile:
    """A 64-bit ELF file. Addresses are the file's own (ELF virtual addresses).

    The caller keeps `fd` open, and closes it. Damage that can be worked around is added to
    `problems`.
    """

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.size = os.fstat(fd).st_size
        self.problems: list[Note] = []
        if os.pread(fd, 6, 0) != b"\x7fELF\x02\x01":
            raise ElfError(binaries.NOT_ELF())
        self.entry, segments_at, sections_at, *counts = _HEADER.unpack(self.read(0, _HEADER.size))
        self._section_table = (sections_at, *counts[1:])
        headers = _SEGMENT.iter_unpack(self.read(segments_at, counts[0] * _SEGMENT.size))
        self.segments = [
            Segment(kind, bool(flags & _PF_X), *rest) for kind, flags, *rest in headers
        ]
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]

    def read(self, offset: int, size: int) -> bytes:
        fits = size <= MAX_SECTION_BYTES and offset + size <= self.size
        data = os.pread(self.fd, size, offset) if fits else b""
        if len(data) != size:
            raise ElfError(binaries.DAMAGED())
        return data

    @functools.cached_property
    def sections(self) -> list[Section]:
        """The section headers. Empty if their table is gone or damaged, as a program needs none."""
        offset, count, names_index = self._section_table
        if not offset:
            return []
        try:
            # What the file's header has no room for is in the first section's.
            *_, large_count, large_index = _SECTION.unpack(self.read(offset, _SECTION.size))
            count = count or large_count
            names_index = large_index if names_index == SHN_XINDEX else names_index
            if count > _MAX_SECTIONS:
                self.problems.append(binaries.TOO_MANY_SECTIONS(limit=_MAX_SECTIONS))
                return []
            headers = list(_SECTION.iter_unpack(self.read(offset, count * _SECTION.size)))
            names = self.read(*headers[names_index][4:6])
        except (ElfError, IndexError):
            self.problems.append(binaries.SECTION_TABLE_DAMAGED())
            return []
        return [
            Section(decode(names[name : name + 256].partition(b"\0")[0]), *rest)
            for name, *rest in headers
        ]

    def section(self, name: str) -> Section | None:
        """The section of that name, if its contents are in this file."""
        names = name, name.replace(".debug_", _PACKED_PREFIX)
        found = (s for s in self.sections if s.name in names and s.type != SHT_NOBITS and s.size)
        return next(found, None)

    def contents(self, section: Section) -> bytes:
        """Returns a section's bytes, decompressed. Raises ElfError if they are damaged."""
        data = self.read(section.offset, section.size)
        if section.flags & _SHF_COMPRESSED:
            return _decompress(data, "<I4xQ8x")
        if section.name.startswith(_PACKED_PREFIX) and data.startswith(b"ZLIB"):
            return _decompress(data, ">4sQ")
        return data

    def named_contents(self, name: str) -> bytes:
        """Returns the bytes of the section with a name; none if it is missing or damaged."""
        section = self.section(name)
        try:
            return self.contents(section) if section else b""
        except ElfError:
            self.problems.append(binaries.SECTION_DAMAGED(section=name))
            return b""

    @functools.cached_property
    def build_id(self) -> str | None:
        notes = [(s.offset, s.size) for s in self.segments if s.type == PT_NOTE]
        found = self._build_id_in(notes)
        # In a separate debug file the segments no longer say where the notes are.
        return found or self._build_id_in(
            [(s.offset, s.size) for s in self.sections if s.type == SHT_NOTE]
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
        """Returns the bytes that are loaded at an address, up to their segment's end at most."""
        segment = self.segment_at(address)
        if segment is None:
            raise ElfError(binaries.ADDRESS_OUTSIDE())
        rest = segment.address + segment.size - address
        return self.read(address - segment.address + segment.offset, min(size or rest, rest))

    def load_bias(self, start: int, end: int, file_offset: int) -> int | None:
        """Returns what an executable mapping adds to the file's addresses."""
        for segment in sorted(self.loads, key=lambda segment: not segment.is_code):
            if -segment.size < segment.offset - file_offset < end - start:
                return start - file_offset + segment.offset - segment.address
        return None


def _decompress(data: bytes, header: str) -> bytes:
    import zstandard

    try:
        (kind, size), packed = struct.unpack_from(header, data), data[struct.calcsize(header) :]
        if not 0 < size <= MAX_SECTION_BYTES:
            raise ElfError(binaries.COMPRESSED_TOO_LARGE())
        if kind in (1, b"ZLIB"):
            return zlib.decompressobj().decompress(packed, size)
        reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        return reader.read(size)
    except (struct.error, zlib.error, zstandard.ZstdError) as error:
        raise ElfError(binaries.COMPRESSED_DAMAGED()) from error


def memory_file(contents: bytes) -> int:
    """Returns the descriptor of a memory file with these contents, for an image in no file."""
    fd = special_files.memfd_create("tausample")
    with open(fd, "wb", closefd=False) as file:
        file.write(contents)
    return fd
