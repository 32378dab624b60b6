"""`torch.ops.bitwarp.vlc_histogram` and `vlc_codebook_into`."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_status, new_status, status_of
from bitwarp.ops._tensors import aligned, ceil_div
from bitwarp.reference.vlc import codebook as reference
from bitwarp.triton_kernels.vlc import codebook, histogram
from bitwarp.triton_kernels.vlc.tile import BYTE_VALUES, TILE

MAX_ALPHABET = 1 << codebook.SYMBOL_BITS.value
MAX_COUNT = codebook.MAX_COUNT.value


@op("vlc_histogram")
def histogram_op(symbols: Tensor, alphabet: int) -> Tensor:
    """Count the symbols. It syncs to check their range, unless they are bytes and all fit."""
    if symbols.dtype == torch.uint8 and alphabet >= BYTE_VALUES.value and runs_kernels(symbols):
        counts = symbols.new_zeros(alphabet, dtype=torch.int64)
        launch(
            histogram.count_bytes, ceil_div(len(symbols), TILE.value), aligned(symbols), counts, len(symbols)
        )
        return counts
    if not symbols.dtype.is_signed and symbols.dtype != torch.uint8:
        symbols = symbols.long()  # torch has few operators for these
    for extreme in map(int, symbols.aminmax() if len(symbols) else ()):
        if not 0 <= extreme < alphabet:
            raise ValueError(f"symbols must be from 0 to {alphabet - 1}, got {extreme}")
    return symbols.bincount(minlength=alphabet)


@fake(histogram_op)
def _(symbols: Tensor, alphabet: int) -> Tensor:
    return symbols.new_empty(alphabet, dtype=torch.int64)


@op("vlc_codebook_into", mutates=["codewords", "lengths"])
def codebook_into_op(
    counts: Tensor, codewords: Tensor, lengths: Tensor, max_length: int, check: bool
) -> Tensor:
    """With `check`, it syncs and raises in place of reporting."""
    counts = counts.long().contiguous()
    if runs_kernels(counts):
        status = new_status(counts)
        find_lengths(counts[None], lengths, status, max_length)
        launch(
            codebook.number_codewords,
            (1, ceil_div(len(counts), codebook.ROWS.value)),
            lengths,
            codewords,
            len(counts),
        )
    elif _find_problem(counts.tolist(), max_length):
        status = status_of(Status.BAD_DATA, counts)
    else:
        status = new_status(counts)
        lengths.copy_(counts.new_tensor(reference.code_lengths(counts.tolist(), max_length)))
        codewords.copy_(counts.new_tensor(reference.canonical_codewords(lengths.tolist())))
    if check and status:
        raise ValueError(_find_problem(counts.tolist(), max_length))
    return status


fake(codebook_into_op)(fake_status)


def find_lengths(counts: Tensor, lengths: Tensor, status: Tensor, max_length: int) -> None:
    """Fill in the optimal code lengths for each row of counts."""
    books, size = counts.shape
    leaves, weights = torch.empty_like(counts), counts.new_empty((books, 3 * size))
    leaves_upto = counts.new_empty((books, max_length, 2 * size), dtype=torch.int32)
    launch(codebook.sort_symbols, (books, ceil_div(size, codebook.ROWS.value)), counts, leaves, status, size)
    launch(
        codebook.package_merge,
        books,
        leaves,
        weights,
        leaves_upto,
        lengths,
        status,
        size,
        max_length,
        num_warps=8,
    )


def _find_problem(counts: list[int], max_length: int) -> str | None:
    for symbol, count in enumerate(counts):
        if not 0 <= count <= MAX_COUNT:
            return f"counts must be from 0 to {MAX_COUNT}, got counts[{symbol}] = {count}"
    used = sum(count > 0 for count in counts)
    if used > 1 << max_length:
        return f"max_length must be at least {(used - 1).bit_length()} for {used} symbols, got {max_length}"
    return None
