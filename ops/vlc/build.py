"""Building codes: `torch.ops.bitwarp.vlc_codebook`, its form with no sync, and `vlc_byte_code`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Scratch, new_vector
from bitwarp.ops.register import op
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import ceil_div
from bitwarp.ops.vlc.histogram import CountBytes
from bitwarp.reference.vlc import codebook as reference
from bitwarp.triton_kernels.vlc import byte_code, codebook, format

MAX_ALPHABET = 1 << codebook.SYMBOL_BITS.value
MAX_COUNT = codebook.MAX_COUNT.value
BYTE_VALUES, BYTE_CODE_BITS = format.BYTE_VALUES.value, byte_code.MOST_BITS.value


@syncing("vlc_codebook", mutates=["codewords", "lengths"])
def codebook_op(counts: Tensor, codewords: Tensor, lengths: Tensor, *, max_length: int) -> None:
    if problem := _find_problem(counts.tolist(), max_length):
        raise ValueError(problem)
    lengths.copy_(codewords.new_tensor(reference.code_lengths(counts.tolist(), max_length)))
    codewords.copy_(codewords.new_tensor(reference.canonical_codewords(lengths.tolist())))


@op("vlc_byte_code")
def byte_code_op(symbols: Tensor, *, max_length: int) -> tuple[Tensor, Tensor]:
    """The codewords and lengths for uint8 symbols, with a `max_length` of 8 to `BYTE_CODE_BITS`."""
    codewords, lengths = _new_byte_code(symbols)
    codebook_op(symbols.bincount(minlength=BYTE_VALUES), codewords, lengths, max_length=max_length)
    return codewords, lengths


@byte_code_op.fake
def _new_byte_code(symbols: Tensor, **options: int) -> tuple[Tensor, Tensor]:
    return symbols.new_empty(BYTE_VALUES, dtype=torch.int64), symbols.new_empty(BYTE_VALUES)


@byte_code_op.planner
def _(symbols: Tensor, *, max_length: int) -> Callable:
    count, build = CountBytes(), _byte_code_launch()

    def run(symbols: Tensor) -> tuple[Tensor, Tensor]:
        counts, copies = count(symbols, None)
        book = new_vector(symbols, BYTE_VALUES, torch.int64), new_vector(symbols, BYTE_VALUES, torch.uint8)
        build(1, counts, *book, None, copies, BYTE_VALUES, max_length)
        return book

    return run


def _byte_code_launch() -> Launch:
    return Launch(byte_code.build_byte_code, num_warps=BYTE_VALUES // 32)


@codebook_op.steps
class _Build(Steps):
    def __init__(self, *tensors: Tensor, max_length: int) -> None:
        self._max_length, self._for_bytes = max_length, _byte_code_launch()
        self._scratch, self._prepare = Scratch(torch.int64, torch.int64, torch.int32), Prepare()
        self._sort, self._merge = Launch(codebook.sort_symbols), Launch(codebook.package_merge, num_warps=8)
        self._number = Launch(codebook.number_codewords)

    def explain(self, state: Any, counts: Tensor, *book: Tensor) -> str | None:
        return _find_problem(counts.tolist(), self._max_length)

    def fill(
        self, status: Tensor, found: Any, buffers: tuple, counts: Tensor, codewords: Tensor, lengths: Tensor
    ) -> None:
        counts, size, max_length = counts.long().contiguous(), counts.numel(), self._max_length
        if size <= BYTE_VALUES and max_length <= BYTE_CODE_BITS:
            return self._for_bytes(1, counts, codewords, lengths, status, 1, size, max_length)
        leaves, weights, leaves_upto = self._scratch(counts, size, 3 * size, max_length * 2 * size)
        blocks = ceil_div(size, codebook.ROWS.value)
        self._prepare(status=status)
        self._sort(blocks, counts, leaves, status, size)
        self._merge(1, leaves, weights, leaves_upto, lengths, status, size, max_length)
        self._number(blocks, lengths, codewords, size)


def _find_problem(counts: list[int], max_length: int) -> str | None:
    for symbol, count in enumerate(counts):
        if not 0 <= count <= MAX_COUNT:
            return f"counts must be from 0 to {MAX_COUNT}, got counts[{symbol}] = {count}"
    used = sum(count > 0 for count in counts)
    if used > 1 << max_length:
        return f"max_length must be at least {(used - 1).bit_length()} for {used} symbols, got {max_length}"
    return None
