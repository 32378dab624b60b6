"""The blob format, version 1. docs/blob-format.md is its specification."""

import itertools
import math
import operator
import struct
from collections import Counter
from typing import NamedTuple

from bitwarp.reference.vlc import codebook, stream
from bitwarp.reference.vlc.stream import END_MODULUS, SEGMENT, TILE

MAGIC, VERSION = b"BWVC", 1
MAX_DIMENSIONS = 64
MAX_CODE_LENGTH = 11
RECORD = struct.Struct("<QQ")

# Magic, version, width, dimensions, blob size, checksum, data size, dtype name.
_FIXED = struct.Struct("<4sHBBQQQ32s")
_LENGTHS_SIZE = 128
MAX_HEADER_SIZE = _FIXED.size + 8 * MAX_DIMENSIONS + _LENGTHS_SIZE

_RUN, _GROUP_SEGMENTS = 16, 8
_GROUP = _GROUP_SEGMENTS * SEGMENT
_KEY_FACTOR, _END_FACTOR = 0x9E3779B1, 0x9E3779B97F4A7C15


class BlobError(ValueError):
    """Its message continues a sentence that begins with the blob's name."""


def pad(size: int) -> int:
    return (size + 15) // 16 * 16


class Contents(NamedTuple):
    """What a blob holds. The data's `size` bytes are elements of `width` bytes, whose last is coded."""

    dtype: str
    shape: tuple[int, ...]
    width: int
    size: int

    @property
    def header_size(self) -> int:
        return _FIXED.size + pad(8 * len(self.shape)) + _LENGTHS_SIZE

    @property
    def tiles(self) -> int:
        return -(-self.size // (self.width * TILE))

    @property
    def tiles_offset(self) -> int:
        return self.header_size + RECORD.size * self.tiles

    @property
    def largest_blob(self) -> int:
        return self.tiles_offset + self.width * pad(self.size // self.width)

    @property
    def smallest_blob(self) -> int:
        return self.tiles_offset + 16 * self.tiles + (self.width - 1) * pad(self.size // self.width)

    def describe(self, blob_size: int = 0, header_sum: int = 0) -> bytes:
        """The header up to the code lengths."""
        fields = (
            MAGIC,
            VERSION,
            self.width,
            len(self.shape),
            blob_size,
            header_sum,
            self.size,
            self.dtype.encode(),
        )
        return _padded(_FIXED.pack(*fields) + struct.pack(f"<{len(self.shape)}Q", *self.shape))


def key(index: int) -> int:
    """Odd, and different for every index below 2^31."""
    mixed = (2 * index + 1) * _KEY_FACTOR % 2**32
    return mixed ^ (mixed >> 16 & 0xFFFE)


_HEADER_KEYS = [key(index) for index in range(MAX_HEADER_SIZE // 4)]


def checksum(data: bytes) -> int:
    words = struct.unpack(f"<{len(data) // 4}I", data)
    keys = _HEADER_KEYS if len(data) <= MAX_HEADER_SIZE else map(key, range(len(words)))
    return sum(map(operator.mul, words, keys)) % 2**64


def tile_checksum(tile: bytes, end: int, header: bytes) -> int:
    """It ties the tile to its place, and to the header whose code it is in."""
    return (checksum(tile) + end * _END_FACTOR + int.from_bytes(header[16:24], "little")) % 2**64


def compress(data: bytes, contents: Contents) -> bytes:
    *raw, symbols = _swap_top_bits([data[i :: contents.width] for i in range(contents.width)])
    counts = Counter(symbols)
    lengths = codebook.code_lengths([counts[symbol] for symbol in range(256)], MAX_CODE_LENGTH)
    tiles = []
    for first in range(0, len(symbols), TILE):
        head = _head(symbols[first : first + TILE], lengths)
        tiles.append(b"".join(map(_padded, [head, *(plane[first : first + TILE] for plane in raw)])))
    bounds = list(itertools.accumulate(map(len, tiles), initial=contents.tiles_offset))
    nibbles = bytes(low | high << 4 for low, high in zip(lengths[::2], lengths[1::2], strict=True))
    header = contents.describe(bounds[-1], checksum(contents.describe(bounds[-1]) + nibbles)) + nibbles
    records = [
        RECORD.pack(end, tile_checksum(tile, end, header))
        for tile, end in zip(tiles, bounds[1:], strict=True)
    ]
    return b"".join([header, *records, *tiles])


def read_header(start: bytes, available: int) -> tuple[Contents, int]:
    """The contents and the size of a blob, checked as far as its `start` and its `available` bytes allow."""
    if not MAGIC.startswith(start[:4]):
        raise BlobError(f"is not a bitwarp blob: it starts with {start[:4]!r}, not {MAGIC!r}")
    if available < _FIXED.size:
        raise BlobError(f"is cut short: {available} bytes are too few for a header")
    _, version, width, dimensions, blob_size, header_sum, size, dtype = _FIXED.unpack_from(start)
    if version != VERSION:
        raise BlobError(f"has format version {version}, and this bitwarp reads version {VERSION} only")
    header_size = _FIXED.size + pad(8 * dimensions) + _LENGTHS_SIZE
    if dimensions <= MAX_DIMENSIONS and available < header_size:
        raise BlobError(f"is cut short: {available} bytes are too few for its header")
    if dimensions > MAX_DIMENSIONS or checksum(start[:16] + bytes(8) + start[24:header_size]) != header_sum:
        raise BlobError("is damaged: its header doesn't match its checksum")
    if available < blob_size:
        raise BlobError(f"is cut short: it has {available} of its {blob_size} bytes")

    shape = struct.unpack_from(f"<{dimensions}Q", start, _FIXED.size)
    contents = Contents(dtype.rstrip(b"\0").decode("latin-1"), shape, width, size)
    possible = width in (1, 2, 4, 8) and size % width == 0 and math.prod(filter(None, shape)) < 2**63
    if not (possible and contents.smallest_blob <= blob_size <= contents.largest_blob):
        raise BlobError(
            f"is invalid: {blob_size} bytes can't hold the {size} of shape {shape} that it claims"
        )
    return contents, blob_size


def decompress(blob: bytes) -> bytes:
    contents, blob_size = read_header(blob[:MAX_HEADER_SIZE], len(blob))
    nibbles = blob[contents.header_size - _LENGTHS_SIZE : contents.header_size]
    lengths = [length for byte in nibbles for length in (byte & 15, byte >> 4)]
    if max(lengths) > MAX_CODE_LENGTH or sum(2**-length for length in lengths if length) > 1:
        raise BlobError("is invalid: no prefix code has its code lengths")

    data, start = bytearray(contents.size), contents.tiles_offset
    for tile, (end, tile_sum) in enumerate(RECORD.iter_unpack(blob[contents.header_size : start])):
        if not start < end <= blob_size or end % 16 or tile_checksum(blob[start:end], end, blob) != tile_sum:
            raise BlobError(f"is damaged: tile {tile} doesn't match its checksum")
        first, count = tile * TILE * contents.width, min(TILE, contents.size // contents.width - tile * TILE)
        raw_start = end - (contents.width - 1) * pad(count)
        symbols = _read_head(blob[start : max(start, raw_start)], count, lengths)
        if symbols is None:
            raise BlobError(f"is invalid: tile {tile} doesn't decode")
        raw = [blob[at : at + count] for at in range(raw_start, end, pad(count))]
        for i, plane in enumerate(_swap_top_bits([*raw, symbols])):
            data[first + i : first + count * contents.width : contents.width] = plane
        start = end
    if start != blob_size:
        raise BlobError("is invalid: its tiles don't fill it")
    return bytes(data)


def _padded(data: bytes) -> bytes:
    return data.ljust(pad(len(data)), b"\0")


def _swap_top_bits(planes: list[bytes]) -> list[bytes]:
    """Exchange the top bits of the last two planes: the sign, and a bit of the exponent."""
    if len(planes) == 1:
        return planes
    differences = [(low ^ high) & 0x80 for low, high in zip(planes[-2], planes[-1], strict=True)]
    return [*planes[:-2], *(bytes(map(int.__xor__, plane, differences)) for plane in planes[-2:])]


def _deal(count: int) -> list[list[int]]:
    """The positions of each segment's symbols. Each group is dealt out to its segments a run at a time."""
    segments: list[list[int]] = [[] for _ in range(0, count, _GROUP) for _ in range(_GROUP_SEGMENTS)]
    for at in range(0, count, _RUN):
        segments[at // _GROUP * _GROUP_SEGMENTS + at // _RUN % _GROUP_SEGMENTS] += range(
            at, min(at + _RUN, count)
        )
    return segments


def _head(symbols: bytes, lengths: list[int]) -> bytes:
    """A tile's last plane in its smallest form: constant, stored or coded."""
    if len(set(symbols)) == 1:
        return symbols[:16]
    segments = [[symbols[at] for at in segment] for segment in _deal(len(symbols))]
    ends = itertools.accumulate(sum(lengths[symbol] for symbol in segment) for segment in segments)
    index = struct.pack(f"<{len(segments)}H", *(end % END_MODULUS for end in ends))
    bits = stream.encode(list(itertools.chain(*segments)), codebook.canonical_codewords(lengths), lengths)
    return min(_padded(symbols), index + _padded(bits), key=len)


def _read_head(head: bytes, count: int, lengths: list[int]) -> bytes | None:
    """Its size tells which form it has."""
    if len(head) in (16, pad(count)):
        return (head * (pad(count) // len(head)))[:count]
    places = _deal(count)
    if not 2 * len(places) < len(head) < pad(count):
        return None
    segments = list(zip(map(len, places), struct.unpack_from(f"<{len(places)}H", head), strict=True))
    dealt = stream.decode_segments(
        head[2 * len(places) :], 0, segments, codebook.canonical_codewords(lengths), lengths
    )
    if dealt is None:
        return None
    return bytes(symbol for _, symbol in sorted(zip(itertools.chain(*places), dealt, strict=True)))
