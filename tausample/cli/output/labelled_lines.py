"""The layout that the run summary and `info` share: a column of labels, and text beside it."""

import datetime
from collections.abc import Iterable, Iterator

from tausample.text.printable import printable

Line = tuple[str, str]  # a label, which is empty if the line continues the one above, and a text
# The label of a line that is not shown. Its text is the code of a check or note that needs none.
COVERED = "covered"


def under_label(label: str, texts: Iterable[str]) -> Iterator[Line]:
    """Yields a line for each text. Only the first has the label."""
    for index, text in enumerate(texts):
        yield "" if index else label, text


def aligned(lines: Iterable[Line], indent: str = "") -> str:
    """Returns the lines as one text, with no newline at its end."""
    return "\n".join(f"{indent}{label:<10} {printable(text)}" for label, text in lines)


def local_time(seconds_since_epoch: float | None) -> str:
    """Returns a date and time in this machine's zone, or "unknown"."""
    if not seconds_since_epoch:
        return "unknown"
    moment = datetime.datetime.fromtimestamp(seconds_since_epoch).astimezone()
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"
