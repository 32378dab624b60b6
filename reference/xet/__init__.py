"""The chunks and the file hash of Xet, the storage behind the Hugging Face Hub.

The rules and the keys are those of the Internet-Draft draft-denis-xet, but for the empty file, where this
follows Xet's own client.
"""

import itertools
import struct
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

from bitwarp.reference import blake3

MIN_SIZE, MAX_SIZE, WINDOW, MASK_BITS = 8 << 10, 128 << 10, 64, 16
CHUNK_KEY = bytes.fromhex("6697f5775b9550de3135cbaca597181c9de421109beb2b58b4d0b04b93adf229")
NODE_KEY = bytes.fromhex("017ec5c7a5472996fd946666b48a02e65ddd536f37c76dd2f86352e64a53713f")
FILE_KEY = bytes(32)

_ROWS = resources.files(__name__).joinpath("gear.txt").read_text("ascii").splitlines()
GEAR = tuple(int(word, 16) for row in _ROWS if row[0] != "#" for word in row.split())

Node = tuple[bytes, int]
"""A hash, and the number of the file's bytes under it."""


def chunk(data: bytes) -> list[int]:
    """A chunk ends with the first byte from `MIN_SIZE` on that clears the gear hash's top bits."""
    return cut(data, GEAR, 2**64 - 1)


def cut(data: Any, gear: Any, all_bits: int) -> list[int]:
    """`chunk`'s loop. numba compiles it too, with signed integers, in which `all_bits` is -1."""
    ends, start, value = [], 0, 0
    for end, byte in enumerate(data, 1):
        value = (2 * value + gear[byte]) & all_bits
        is_hit = value >> 64 - MASK_BITS == 0
        if (is_hit and end - start >= MIN_SIZE) or end - start == MAX_SIZE or end == len(data):
            ends.append(end)
            start = end
    return ends


def as_text(digest: bytes) -> str:
    return "".join(f"{word:016x}" for word in struct.unpack("<4Q", digest))


def _line_of(node: Node) -> bytes:
    return f"{as_text(node[0])} : {node[1]}\n".encode()


def file_hash(data: bytes) -> str:
    bounds = itertools.pairwise([0, *chunk(data)])
    nodes = [(_keyed(data[start:end], CHUNK_KEY), end - start) for start, end in bounds]
    return as_text(_keyed(root_of(nodes), FILE_KEY) if nodes else bytes(32))


def root_of(nodes: Sequence[Node]) -> bytes:
    while len(nodes) > 1:
        nodes = [
            (_keyed(b"".join(map(_line_of, group)), NODE_KEY), sum(size for _, size in group))
            for group in _groups(nodes)
        ]
    return nodes[0][0]


def _groups(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    group = []
    for number, node in enumerate(nodes, 1):
        group.append(node)
        if (len(group) >= 3 and node[0][24] % 4 == 0) or len(group) == 9 or number == len(nodes):
            yield group
            group = []


def _keyed(data: bytes, key: bytes) -> bytes:
    return blake3.digest(data, struct.unpack("<8I", key))
