"""`torch.ops.bitwarp.vlc_codebook` and its form with no sync."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, fake_nothing, fake_status, new_status
from bitwarp.ops._tensors import ceil_div
from bitwarp.reference.vlc import codebook as reference
from bitwarp.triton_kernels.vlc import codebook

MAX_ALPHABET = 1 << codebook.SYMBOL_BITS.value
MAX_COUNT = codebook.MAX_COUNT.value


@op("vlc_codebook", mutates=["codewords", "lengths"], syncs=True)
def codebook_op(counts: Tensor, codewords: Tensor, lengths: Tensor, max_length: int) -> None:
    if _build(counts, codewords, lengths, max_length):
        raise ValueError(_find_problem(counts.tolist(), max_length))


@op("vlc_codebook_into", mutates=["codewords", "lengths"])
def codebook_into_op(counts: Tensor, codewords: Tensor, lengths: Tensor, max_length: int) -> Tensor:
    return _build(counts, codewords, lengths, max_length)


fake(codebook_op)(fake_nothing)
fake(codebook_into_op)(fake_status)


def _build(counts: Tensor, codewords: Tensor, lengths: Tensor, max_length: int) -> Tensor:
    counts, status = counts.long().contiguous(), new_status(counts)
    if runs_kernels(counts):
        build_codes(counts[None], codewords, lengths, status, max_length)
    elif _find_problem(counts.tolist(), max_length):
        status.fill_(Status.BAD_DATA)
    else:
        lengths.copy_(counts.new_tensor(reference.code_lengths(counts.tolist(), max_length)))
        codewords.copy_(counts.new_tensor(reference.canonical_codewords(lengths.tolist())))
    return status


def build_codes(counts: Tensor, codewords: Tensor, lengths: Tensor, status: Tensor, max_length: int) -> None:
    """Fill in the optimal canonical code for each row of counts."""
    books, size = counts.shape
    leaves, weights = torch.empty_like(counts), counts.new_empty(size=(books, 3 * size))
    leaves_upto = status.new_empty(size=(books, max_length, 2 * size))
    by_rows = books, ceil_div(size, codebook.ROWS.value)
    launch(codebook.sort_symbols, by_rows, counts, leaves, status, size)
    scratch = leaves, weights, leaves_upto
    launch(codebook.package_merge, books, *scratch, lengths, status, size, max_length, num_warps=8)
    launch(codebook.number_codewords, by_rows, lengths, codewords, size)


def _find_problem(counts: list[int], max_length: int) -> str | None:
    for symbol, count in enumerate(counts):
        if not 0 <= count <= MAX_COUNT:
            return f"counts must be from 0 to {MAX_COUNT}, got counts[{symbol}] = {count}"
    used = sum(count > 0 for count in counts)
    if used > 1 << max_length:
        return f"max_length must be at least {(used - 1).bit_length()} for {used} symbols, got {max_length}"
    return None
