"""How torch's dtypes and tensors appear in a blob's header. See docs/blob-format.md."""

import functools
import math

import torch
from torch import Tensor

from bitwarp.reference.vlc.blob import Contents, contents_with
from bitwarp.reference.vlc.planes import FLOATS, INTEGERS

_LEAST_SPLIT = 16384  # integers. Fewer wouldn't pay for a code for each plane, so they are taken as bytes
# torch is removing these.
_QUANTIZED = [vars(torch).get(name) for name in ("qint8", "quint8", "qint32", "quint4x2", "quint2x4")]
NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and dtype not in _QUANTIZED
}
DTYPES = {name: dtype for dtype, name in NAMES.items()}


def order_of(dtype: torch.dtype) -> int:
    """How elements are ranked, to take their difference from a base."""
    return FLOATS if dtype.is_floating_point or dtype.is_complex else INTEGERS


def widths_of(dtype: torch.dtype) -> tuple[int, ...]:
    """The widths that a blob of this dtype may have. Version 1 wrote the last."""
    if dtype.is_floating_point or dtype.is_complex:
        return (dtype.itemsize >> dtype.is_complex,)
    return (dtype.itemsize, 1) if dtype.itemsize > 1 else (1,)


def contents_of(tensor: Tensor, based: bool = False, width: int = 0) -> Contents:
    """What `compress` makes of it, unless another width is given."""
    return _contents(tensor.dtype, tensor.shape, based, width)


@functools.lru_cache(maxsize=1024)
def _contents(dtype: torch.dtype, shape: torch.Size, based: bool, width: int) -> Contents:
    count = math.prod(shape)
    width = width or widths_of(dtype)[0 if count >= _LEAST_SPLIT else -1]
    return contents_with(NAMES[dtype], shape, width, count * dtype.itemsize, order_of(dtype) if based else 0)
