"""The notes of format version 1, which stored finished sentences."""

import re

from tausample.catalog.notes import Note, NoteKind

_SENTENCE = NoteKind("version1.sentence", "{text}", varying=["text"])


def sentence(text: str, host: str = "") -> Note:
    """Returns a sentence as a note. Those that differ only in numbers and `host` are alike."""
    varying = r"0x[0-9a-f]+|\d+([-.,]\d+)*"
    if host:
        varying = rf"\b{re.escape(host)}\b|{varying}"
    return _SENTENCE(text=text, form=re.sub(varying, "#", text))
