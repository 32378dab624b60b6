"""`torch.ops.bitwarp.vlc_encode` and its form with no sync."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, new_vector
from bitwarp.ops.steps import TOTALS_STATE, RunningTotals
from bitwarp.ops.tensors import aligned, ceil_div, from_bytes
from bitwarp.reference.vlc import stream as reference
from bitwarp.triton_kernels.vlc import encode, format
from bitwarp.triton_kernels.vlc.writer import SHORT_CODE

_TILE, _SEGMENT = format.TILE.value, format.SEGMENT.value

BookParts = tuple[Tensor, Tensor]  # the codewords and their lengths
EncodedParts = tuple[Tensor, Tensor, Tensor]  # the stream, the tiles' starts and the segments' ends


def index_sizes(num_symbols: int) -> tuple[int, int]:
    """The lengths of `tile_starts` and `segment_ends`."""
    return ceil_div(num_symbols, _TILE) + 1, ceil_div(num_symbols, _SEGMENT)


def new_index(num_symbols: int, like: Tensor) -> tuple[Tensor, Tensor]:
    starts, ends = index_sizes(num_symbols)
    return like.new_empty(starts, dtype=torch.int64), like.new_empty(ends, dtype=torch.int16)


@syncing("vlc_encode", buffers=["stream", "starts", "ends"])
def encode_op(symbols: Tensor, codewords: Tensor, lengths: Tensor, *, max_length: int) -> EncodedParts:
    if problem := _find_missing(symbols, lengths, max_length):
        raise ValueError(problem)
    values, sizes = symbols.tolist(), lengths.tolist()
    starts, ends = map(codewords.new_tensor, reference.index(values, sizes))
    return (
        from_bytes(reference.encode(values, codewords.tolist(), sizes), symbols.device),
        starts,
        ends.short(),
    )


@encode_op.fake
def _(symbols: Tensor, codewords: Tensor, lengths: Tensor, *, max_length: int) -> EncodedParts:
    stream = lengths.new_empty(torch.library.get_ctx().new_dynamic_size())
    return stream, *new_index(symbols.shape[0], symbols)


@encode_op.steps
class _EncodeStream(Steps):
    def __init__(self, symbols: Tensor, *book: Tensor, max_length: int) -> None:
        fits_table = symbols.dtype == torch.uint8 and max_length <= SHORT_CODE.value
        self._max_length = max_length
        self._count, self._totals = Launch(encode.count_bits, BYTES=fits_table), RunningTotals()
        self._pack = Launch(encode.pack_stream, BYTES=fits_table)

    def allocate(self, symbols: Tensor, *book: Tensor) -> tuple:
        return None, new_vector(symbols, ceil_div(symbols.numel(), _TILE) + 1, torch.int64), None

    def fill(self, status: Pointer, bits: Pointer, out: tuple, symbols: Tensor, *book: Tensor) -> tuple:
        (stream, starts, ends), symbols, count = out, aligned(symbols), symbols.numel()
        if count:
            state, size = new_vector(symbols, TOTALS_STATE, torch.int64), starts.numel()
            self._count(size - 1, symbols, book, starts, state, count, book[1].numel())
            self._totals(starts, size, state, bits, status)
        else:
            for zeros in starts, status, *([] if bits is None else [bits]):
                zeros.zero_()
        if bits is not None:  # this allocation comes while the kernels run
            return symbols, book, new_vector(symbols, ceil_div(count, _SEGMENT), torch.int16)
        self._write(status, (target := aligned(stream), starts, ends), symbols, book)
        if target is not stream:
            stream.copy_(target)
        return ()

    def conclude(self, box: Mailbox, bits: Sequence[int], out: Sequence[Any], state: tuple) -> EncodedParts:
        symbols, book, ends = state
        result = new_vector(symbols, ceil_div(bits[0], 8), torch.uint8), out[1], ends
        self._write(box.unread, result, symbols, book)  # it fits
        return result

    def explain(self, state: Any, symbols: Tensor, codewords: Tensor, lengths: Tensor) -> str | None:
        return _find_missing(symbols, lengths, self._max_length)

    def _write(self, status: Pointer, out: EncodedParts, symbols: Tensor, book: tuple) -> None:
        if tiles := out[1].numel() - 1:
            self._pack(tiles, symbols, book, out, status, symbols.numel(), book[1].numel(), out[0].numel())


def _find_missing(symbols: Tensor, lengths: Tensor, max_length: int) -> str | None:
    """A message about the first symbol with no codeword, if there is one."""
    coded = torch.nn.functional.pad((lengths > 0) & (lengths <= max_length), (0, 1))
    for first in range(0, len(symbols), 1 << 22):  # in parts, as the indices are eight times the bytes
        part = symbols[first : first + (1 << 22)].long()
        missing = (~coded[part.clamp(-1, len(lengths))]).nonzero()
        if len(missing):
            i = int(missing[0])
            return f"symbols must have codewords in book, but symbols[{first + i}] = {int(part[i])} has none"
    return None
