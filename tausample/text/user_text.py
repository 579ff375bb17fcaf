"""Decodes the text files that people write.

They must be UTF-8, with or without a byte order mark. Any other encoding is refused, never guessed.
"""

import re
from pathlib import Path

from tausample.errors import TausampleError

# Text that is pasted from a web page or a word processor has no-break spaces, typographic quotes
# and invisible characters. Each is read as what it looks like.
_PLAIN = str.maketrans("\t\u00a0\u202f\u201c\u201d\u201e", '   """', "\ufeff\u200b\u00ad\x1a")
# Only as a pair: by itself, the closing one is an apostrophe, which a path may have.
_SINGLE_QUOTES = re.compile("\u2018([^\u2018\u2019\n]*)\u2019")


def not_utf8(path: Path, what: str, before: bytes) -> TausampleError:
    """Returns the error for a file, called a `what`, whose first wrong byte follows `before`."""
    line = len((before + b".").splitlines())
    return TausampleError(
        f"{path}:{line}: the {what} is not UTF-8: it has another encoding, such as UTF-16 or "
        "Windows-1252, or is not text.",
        "Save it as UTF-8, or convert it with `iconv -f ENCODING -t UTF-8`.",
    )


def decode(data: bytes, path: Path, what: str) -> str:
    """Returns a file's text, with "\\n" for every line end. Errors call the file a `what`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path, what, error.object[: error.start]) from error
    # UTF-16 without a byte order mark is valid UTF-8, with a null beside each letter.
    if "\0" in text:
        raise not_utf8(path, what, data.partition(b"\0")[0])
    return _SINGLE_QUOTES.sub(r"'\1'", re.sub(r"\r\n?", "\n", text.translate(_PLAIN)))
