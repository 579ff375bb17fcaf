"""Changes an input in ways that know its form, so that most results get past the first check."""

import copy
import json
import math
import re
import struct
import zlib

import msgspec
import numpy as np

from tausample.errors import TausampleError
from tausample.recording import chunks

INTEGERS = (
    *(0, 1, 2, 3, 7, -1, -2, 255, 10**9, -(10**9), 10**12),
    *((1 << bits) - less for bits in (31, 32, 55, 62, 63, 64) for less in (0, 1)),
    *(-(1 << 55), -(1 << 63)),
)
FLOATS = (0.0, -1.0, 0.5, 5e-324, 1e-9, 1e18, 1e137, 1e308, -1e308, math.inf, -math.inf, math.nan)
TEXTS = (
    *("", " ", "0", "3-1", "0-999999999", "\0", "a\nb", "\x1b[2J", "\udc80", "\ud800", "é"),
    *("²", "(", "<", "{0}", "%s", " => ", "/", "/dev/zero", "..", "x" * 5000),
)
_NUMBERS = (*map(str, INTEGERS + FLOATS), "1e999", "9" * 5000, "٣", "1_0", "0x1", "1,5", "")
_FRAMING = struct.Struct("<4s4sII")


def of_bytes(data, chance):
    start = chance.randrange(len(data) + 1)
    end, other = start + chance.choice((0, 1, 1, 2, 4, 8, 40)), chance.randrange(len(data) + 1)
    patches = (
        *(chance.randbytes(end - start), bytes(end - start), b"\xff" * (end - start)),
        *(bytes([chance.randrange(0x30)]), data[other : other + 12], b""),
    )
    return data[:start] + chance.choice(patches) + data[end:]


def of_text(data, chance, words=()):
    """`words` are those of the grammar."""
    text = data.decode(errors="surrogateescape")
    way = chance.randrange(10)
    pattern = re.compile(r"\b\d[\d.]*" if way < 3 else r"(?m)^.*\n" if way < 5 else r"\b\w+|\W")
    part, other = (pattern.search(text, chance.randrange(len(text) + 1)) for _ in range(2))
    if not (part and other):
        return of_bytes(data, chance)
    word = chance.choice([*words, other[0], chance.choice(TEXTS).replace("\ud800", "")])
    if way < 3:
        new = chance.choice([*_NUMBERS, *[other[0]] * 20])
    elif way < 9:
        new = chance.choice(("", other[0], word, part[0] + word, word + part[0]))
    else:  # long runs show what takes more than linear time, and what recurses
        run = chance.choice((word, text[part.start() :][: chance.randrange(1, 12)]))[:20] or " "
        new = part[0] + run * (chance.choice((60, 400, 3000, 30_000)) // len(run))
    return (text[: part.start()] + new + text[part.end() :]).encode(errors="surrogateescape")


def _slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def _change_a_value(document, chance):
    """As a rule to another of its type."""
    if not (slots := list(_slots(document))):
        return
    (owner, key), others = chance.choice(slots), [each[at] for each, at in slots]
    value = owner[key]
    if chance.random() < 0.2:
        value = chance.choice((None, True, 1, 0.5, "", [], {}))
    alike = [each for each in others if type(each) is type(value)]
    if isinstance(value, bytes):
        owner[key] = of_bytes(value, chance)
    elif chance.random() < 0.1:
        del owner[key]
    else:
        odd = {int: INTEGERS, float: FLOATS, str: TEXTS, bool: (True, False)}.get(type(value))
        odd = odd or (type(value)(),)
        owner[key] = copy.deepcopy(chance.choice(alike if alike and chance.random() < 0.4 else odd))


def of_message(data, chance):
    """For MessagePack."""
    try:
        message = msgspec.msgpack.decode(data)
        _change_a_value(message, chance)
        return msgspec.msgpack.encode(message)
    except (ValueError, TypeError, OverflowError, RecursionError):
        return of_bytes(data, chance)


def _change_a_table(named, chance):
    table = named[name := chance.choice(list(named))]
    if not table:
        return
    key = chance.choice(list(table))
    column = table[key] = table[key].copy()
    way = chance.randrange(12)
    if way == 0:
        table.pop(key) if chance.random() < 0.7 else named.pop(name)
    elif way == 1:
        rows = [chance.randrange(len(column)) for _ in range(len(column) * chance.randrange(3))]
        named[name] = {key: each[rows] for key, each in table.items()}
    elif len(column):
        rows = slice(None) if way == 2 else chance.randrange(len(column))
        if way < 6:
            column[rows] = chance.choice([*column, 0, 1, 2, 3])
        elif column.dtype.kind == "f":
            column[rows] = chance.choice(FLOATS)
        else:
            column = table[key] = column.astype(np.int64)
            column[rows] = np.uint64(chance.choice(INTEGERS) % (1 << 64)).view(np.int64)


def sealed(kind, payload):
    packed = zlib.compress(payload)
    checksum = zlib.crc32(packed, zlib.crc32(kind))
    return _FRAMING.pack(b"\x89TSC", kind, len(packed), checksum) + packed


def with_text(kind, text):
    """A chunk that no writer would make."""
    text = text.encode()
    return sealed(kind, len(text).to_bytes(4, "little") + text)


def _of_chunk(chunk, chance):
    try:
        document, named = chunk.decode(chunks.Allowance(None))
    except (TausampleError, *chunks.MALFORMED):  # an earlier mutation's doing
        return b""
    if chance.random() < 0.06:
        return sealed(chunk.kind, of_bytes(zlib.decompress(chunk.raw[_FRAMING.size :]), chance))
    if named and chance.random() < (0.8 if len(json.dumps(document)) < 99 else 0.3):
        _change_a_table(named, chance)
    else:
        _change_a_value(document, chance)
    return chunks.encode(chunk.kind, document, **named)


def of_chunks(data, chance):
    """Reaches past the checksums and the compression."""
    found = [chunk for _, chunk in chunks.intact(data, 0)]
    way = chance.randrange(20)
    if not found or way == 0:
        return of_bytes(data, chance)
    raws = [chunk.raw for chunk in found]
    (at,) = chance.choices(range(len(raws)), [len(each) ** 0.5 for each in raws])
    if way == 1:
        del raws[at]
    elif way == 2:
        raws.insert(chance.randrange(len(raws) + 1), raws[at])
    else:
        raws[at] = _of_chunk(found[at], chance)
    return data[: len(chunks.PREAMBLE)] + b"".join(raws)
