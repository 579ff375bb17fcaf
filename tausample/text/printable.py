"""Small helpers that make names, counts and lists fit to be shown."""

import re
from collections.abc import Sequence

# Controls, and the stand-ins that Python uses for a path's undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def printable(text: str) -> str:
    """The text as one line that cannot steer a terminal: control characters are escaped."""

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\x{code & 0xFF:02x}" if code < 0x100 or code >= 0xDC80 else f"\\u{code:04x}"

    return _UNPRINTABLE.sub(escape, text)


def counted(count: int, one: str, many: str | None = None) -> str:
    """A count with its noun, as in `3 ranks`. `many` is a plural that is not made with s."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """The first `most` names, and how many more there are."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def encodable(path: str) -> str:
    """A path's undecodable bytes as \\xNN, so that pandas and its writers can hold it."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
