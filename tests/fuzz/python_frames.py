"""A Python process's memory, through the C walk; and descriptions of code, through the decoder."""

import dataclasses
import struct

from support.python_memory import SIZE, Memory

from tausample.symbolize.python import descriptions, qualified_names
from tausample.symbolize.python.layouts import LAYOUTS, version_number

_LAYOUTS = list(LAYOUTS.values())
SOURCE_WORDS = ("def ", "class ", "@", '"""', "'", "\\\n", "(", ")", "#", "\t", "\f")


def _check(place):
    assert 0 <= place.line < 1 << 31 and b"\0" not in (place.function + place.file).encode()


def memory_seeds():
    """The layout's index, and then each word that is not zero, after its own index."""
    seeds = []
    for index, layout in enumerate(_LAYOUTS):
        words = enumerate(memoryview(Memory(layout).data).cast("Q"))
        seeds.append(bytes([index]) + b"".join(struct.pack("<HQ", *w) for w in words if w[1]))
    return seeds


def memory(data):
    image = Memory(_LAYOUTS[sum(data[:1]) % len(_LAYOUTS)])
    words = memoryview(image.data).cast("Q")
    for index, word in struct.iter_unpack("<HQ", data[1 : 1 + (len(data) - 1) // 10 * 10]):
        words[index % (SIZE // 8)] = word
    for place in image.places() or ():
        _check(place)


def description_seeds():
    code = dataclasses.dataclass.__code__
    name, file = "größe".encode("latin-1"), "网格.py".encode("utf-16-le")
    sizes = len(name), len(file), len(code.co_linetable)
    return [
        descriptions.HEADER.pack(0, 7, *sizes, version_number(minor), 1, 2, 0)
        + name
        + file
        + code.co_linetable
        for minor in (9, 10, 11)
    ]


def description(data):
    codes, header = descriptions.Codes(), descriptions.HEADER
    codes.learn(data)
    if len(data) < header.size or header.size + sum(header.unpack_from(data)[2:5]) > len(data):
        return
    key = descriptions.key_of(data)
    codes.learn(struct.pack("Q", key) + data[8:])
    if code := codes.get(key):
        for instruction in (100, 0, 6, (1 << 32) - 1, 40):
            _check(code.place_of(instruction))


def source(data):
    qualified_names.definitions_in(data.decode(errors="replace"))
