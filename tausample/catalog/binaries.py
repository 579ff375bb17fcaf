"""Notes on why a binary's names, lines or unwind data are incomplete.

They are a module's `problems`. Each is worded as a clause, which readers put after the path.
"""

from tausample.catalog.notes import NoteKind

# The module of code that lies in no file, such as a JIT compiler's.
GENERATED_CODE = "[generated code]"

# The file as a whole.
NOT_ELF = NoteKind("binaries.not_elf", "not a 64-bit ELF file")
DAMAGED = NoteKind("binaries.damaged", "it is cut short or damaged")
UNREADABLE = NoteKind("binaries.unreadable", "it could not be read ({reason})")
READER_FAILED = NoteKind("binaries.reader_failed", "it could not be read")
GONE = NoteKind("binaries.gone", "it was gone before it could be opened")
NO_DESCRIPTOR = NoteKind(
    "binaries.no_descriptor", "it could not be held open, for lack of descriptors (ulimit -n)"
)
OVERWRITTEN_IN_USE = NoteKind("binaries.overwritten_in_use", "it was overwritten while in use")
OVERWRITTEN = NoteKind(
    "binaries.overwritten",
    "it was overwritten during the recording, so its addresses have no names",
)
OTHER_BUILD = NoteKind("binaries.other_build", "it is a mismatch: not the build that ran")
ABSENT = NoteKind("binaries.absent", "it is not on this machine")

# Its ELF structure.
TOO_MANY_SECTIONS = NoteKind("binaries.too_many_sections", "it has more than {limit:,} sections")
SECTION_TABLE_DAMAGED = NoteKind(
    "binaries.section_table_damaged", "its section table is cut short or damaged"
)
SECTION_DAMAGED = NoteKind(
    "binaries.section_damaged", "its {section} section is cut short or damaged"
)
ADDRESS_OUTSIDE = NoteKind("binaries.address_outside", "an address in it lies outside its segments")
COMPRESSED_TOO_LARGE = NoteKind(
    "binaries.compressed_too_large", "a compressed section is too large"
)
COMPRESSED_DAMAGED = NoteKind("binaries.compressed_damaged", "a compressed section is damaged")
SYMBOLS_DAMAGED = NoteKind(
    "binaries.symbols_damaged", "a symbol table in it is cut short or damaged"
)

# Its unwind data.
UNWIND_DATA_DAMAGED = NoteKind(
    "binaries.unwind_data_damaged", "its unwind data is cut short or damaged"
)
UNWIND_ENTRIES_DAMAGED = NoteKind(
    "binaries.unwind_entries_damaged", "{count} of its unwind entries are damaged"
)

# Its debug information.
DWARF_DAMAGED = NoteKind("binaries.dwarf_damaged", "its debug information is damaged")
DWARF_READER_FAILED = NoteKind(
    "binaries.dwarf_reader_failed", "its debug information is damaged or too large to read"
)
DWO_MISSING = NoteKind("binaries.dwo_missing", "{file} is missing, and with it the inlined frames")
TOOL_MISSING = NoteKind(
    "binaries.tool_missing", "its DWARF is {form}, so inlined frames need {tool} (from {package})"
)
DISCARDED_CODE = NoteKind(
    "binaries.discarded_code", "discarded code overlaps its DWARF, so lines are left out"
)


def _server_given_up(failure: str) -> str:
    return (
        f"debuginfod server {{server}} {failure}, and was not asked again, so names and lines may "
        "be missing; check DEBUGINFOD_URLS"
    )


# Downloads of its debug file.
SERVER_INVALID = NoteKind("binaries.server_invalid", _server_given_up("has no valid URL"))
SERVER_SILENT = NoteKind(
    "binaries.server_silent", _server_given_up("did not answer in {seconds} s")
)
SERVER_UNREACHABLE = NoteKind(
    "binaries.server_unreachable", _server_given_up("could not be reached ({reason})")
)
DOWNLOAD_NOT_SAVED = NoteKind(
    "binaries.download_not_saved", "a debug file from {server} was not saved in {folder} ({reason})"
)
