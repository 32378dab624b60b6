"""What a blob holds, and the sizes and the header that follow from that. See docs/blob-format.md."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._tensors import ceil_div
from bitwarp.triton_kernels.vlc import format

# Magic, version, width, dimensions, blob size, checksum, data size, dtype name.
FIXED = struct.Struct("<4sHBBQQQ32s")

_TILE, _RECORD_SIZE, _LENGTHS_SIZE = format.TILE.value, format.RECORD_SIZE.value, format.LENGTHS_SIZE.value
_QUANTIZED = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
NAMES = {
    dtype: str(dtype).removeprefix("torch.").encode()
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and dtype not in _QUANTIZED
}
# Floats are split into planes. Anything else is coded as plain bytes.
WIDTHS = {
    dtype: dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize if dtype.is_floating_point else 1
    for dtype in NAMES
}


def pad(size: int) -> int:
    return (size + 15) // 16 * 16


def header_size(dimensions: int) -> int:
    return FIXED.size + pad(8 * dimensions) + _LENGTHS_SIZE


class Contents(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    width: int
    elements: int
    """Of `width` bytes each."""
    tiles: int
    header_size: int
    tiles_offset: int

    @property
    def size(self) -> int:
        return self.elements * self.width

    @property
    def largest_blob(self) -> int:
        return self.tiles_offset + self.width * pad(self.elements)

    @property
    def smallest_blob(self) -> int:
        return self.tiles_offset + 16 * self.tiles + (self.width - 1) * pad(self.elements)

    def describe(self) -> bytes:
        """The header up to the code lengths, with zeros for the blob's size and the checksum."""
        shape, name = self.shape, NAMES[self.dtype]
        fixed = FIXED.pack(format.MAGIC, format.VERSION, self.width, len(shape), 0, 0, self.size, name)
        return fixed + struct.pack(f"<{len(shape)}Q{len(shape) % 2 * 8}x", *shape)


def contents_with(dtype: torch.dtype, shape: tuple[int, ...], width: int, size: int) -> Contents:
    elements, header = size // width, header_size(len(shape))
    tiles = ceil_div(elements, _TILE)
    return Contents(dtype, shape, width, elements, tiles, header, header + _RECORD_SIZE * tiles)


def contents_of(tensor: Tensor) -> Contents:
    dtype = tensor.dtype
    return contents_with(dtype, tuple(tensor.shape), WIDTHS[dtype], tensor.numel() * tensor.element_size())
