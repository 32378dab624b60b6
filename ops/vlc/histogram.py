"""`torch.ops.bitwarp.vlc_histogram` and its form with no sync."""

from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, Scratch
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import aligned, ceil_div, contiguous
from bitwarp.ops.vlc.tuning import TILES_PER_COPY
from bitwarp.triton_kernels.vlc import format, histogram

_TILE, _BYTE_VALUES = format.TILE.value, format.BYTE_VALUES.value


@syncing("vlc_histogram", mutates=["out"])
def histogram_op(symbols: Tensor, out: Tensor) -> None:
    counts = (symbols.long().clamp(-1, len(out)) + 1).bincount(minlength=len(out) + 2)
    out.copy_(counts[1:-1])
    if counts[0] + counts[-1]:
        raise ValueError(_explain(symbols, out))


def count_copies(tiles: int) -> int:
    """Of a histogram of bytes: enough that few tiles share one."""
    return min(1 + tiles // TILES_PER_COPY, histogram.MAX_COPIES.value)


class CountBytes:
    def __init__(self) -> None:
        self._scratch, self._prepare = Scratch(torch.int64), Prepare()
        self._count = Launch(histogram.count_bytes)

    def __call__(self, symbols: Tensor, status: Pointer) -> tuple[Pointer, int]:
        """Copies of a histogram, whose sum is that of the symbols, and their number. It clears the status."""
        copies = count_copies(tiles := ceil_div(symbols.numel(), _TILE))
        (counts,) = self._scratch(symbols, copies * _BYTE_VALUES)
        self._prepare(counts, copies * _BYTE_VALUES, status)
        self._count(tiles, aligned(symbols), counts, symbols.numel(), copies)
        return counts, copies


@histogram_op.steps
class _Count(Steps):
    def __init__(self, *tensors: Tensor) -> None:
        self._count_bytes, self._sum = CountBytes(), Launch(histogram.sum_copies)
        self._prepare, self._count_any = Prepare(), Launch(histogram.count_any)

    def explain(self, state: Any, symbols: Tensor, out: Tensor) -> str:
        return _explain(symbols, out)

    def fill(self, status: Tensor, found: Any, buffers: tuple, symbols: Tensor, out: Tensor) -> None:
        size, alphabet = symbols.numel(), out.numel()
        if symbols.dtype == torch.uint8 and alphabet == _BYTE_VALUES:
            counts, copies = self._count_bytes(symbols, status)
            self._sum(1, counts, out, copies)
        else:
            self._prepare(out, alphabet, status)
            self._count_any(ceil_div(size, _TILE), contiguous(symbols), out, status, size, alphabet)


def _explain(symbols: Tensor, out: Tensor) -> str:
    least, greatest = map(int, symbols.long().aminmax())
    return f"symbols must be from 0 to {len(out) - 1}, got {least if least < 0 else greatest}"
