"""`torch.ops.bitwarp.vlc_histogram` and its form with no sync."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_nothing, fake_status, new_status
from bitwarp.ops._tensors import aligned, ceil_div
from bitwarp.triton_kernels.vlc import histogram
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, TILE


@op("vlc_histogram", mutates=["out"], syncs=True)
def histogram_op(symbols: Tensor, out: Tensor) -> None:
    if _count(symbols, out):
        least, greatest = map(int, symbols.long().aminmax())
        raise ValueError(f"symbols must be from 0 to {len(out) - 1}, got {least if least < 0 else greatest}")


@op("vlc_histogram_into", mutates=["out"])
def histogram_into_op(symbols: Tensor, out: Tensor) -> Tensor:
    return _count(symbols, out)


fake(histogram_op)(fake_nothing)
fake(histogram_into_op)(fake_status)


def new_byte_counts(books: int, tiles: int, like: Tensor) -> Tensor:
    """Zeroed counts for each book, in enough copies that few tiles share one."""
    return like.new_zeros(
        size=(books, min(1 + tiles // books // 64, 32), BYTE_VALUES.value), dtype=torch.int64
    )


def _count(symbols: Tensor, out: Tensor) -> Tensor:
    size, alphabet, status = symbols.numel(), out.numel(), new_status(out)
    tiles = ceil_div(size, TILE.value)
    if not runs_kernels(symbols):
        counts = (symbols.long().clamp(-1, alphabet) + 1).bincount(minlength=alphabet + 2)
        out.copy_(counts[1:-1])
        status.fill_(Status.BAD_DATA if counts[0] + counts[-1] else Status.OK)
    elif symbols.dtype == torch.uint8 and alphabet == BYTE_VALUES.value:
        (copies,) = new_byte_counts(1, tiles, out)
        launch(histogram.count_bytes, tiles, aligned(symbols), copies, size, copies.shape[0])
        torch.sum(copies, 0, out=out)
    else:
        launch(histogram.count_any, tiles, symbols.contiguous(), out.zero_(), status, size, alphabet)
    return status
