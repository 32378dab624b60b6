"""`torch.ops.bitwarp.vlc_encode` and its form with no sync."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, new_vector
from bitwarp.ops.register import unknown_size
from bitwarp.ops.status import BAD_DATA, blank_status
from bitwarp.ops.steps import TOTALS_STATE, Prepare, RunningTotals
from bitwarp.ops.tensors import aligned, ceil_div, from_bytes
from bitwarp.ops.vlc.guesses import ClearSpare, new_buffer, trimmed
from bitwarp.ops.vlc.tuning import SAMPLED_FROM, SAMPLED_TILES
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
    stream = lengths.new_empty(unknown_size())
    return stream, *new_index(symbols.shape[0], symbols)


@encode_op.steps
class _EncodeStream(Steps):
    def __init__(self, symbols: Tensor, *book: Tensor, max_length: int) -> None:
        fits_table = symbols.dtype == torch.uint8 and max_length <= SHORT_CODE.value
        self._max_length = max_length
        self._count, self._totals = Launch(encode.count_bits, BYTES=fits_table), RunningTotals()
        self._prepare, self._clear_spare = Prepare(), ClearSpare(8)
        self._pack = Launch(encode.pack_stream, BYTES=fits_table)
        self._pack_again = self._pack.variant("with no posts")

    def allocate(self, symbols: Tensor, *book: Tensor) -> tuple:
        return None, new_vector(symbols, ceil_div(symbols.numel(), _TILE) + 1, torch.int64), None

    def fill(self, status: Pointer, bits: Pointer, out: tuple, symbols: Tensor, *book: Tensor) -> tuple:
        """The form that syncs only counts here: all the tiles, or of many just one in every `stride`."""
        (stream, starts, ends), symbols, count = out, aligned(symbols), symbols.numel()
        tiles, stride = starts.numel() - 1, 1
        if not count:
            for zeros in starts, status, *([] if bits is None else [bits]):
                zeros.zero_()
        elif bits is None:
            self._write_in_one_pass(status, (target := aligned(stream), starts, ends), symbols, book)
            if target is not stream:
                stream.copy_(target)
        else:
            stride = max(1, tiles // SAMPLED_TILES) if symbols.nbytes >= SAMPLED_FROM else 1
            state, counted = new_vector(symbols, TOTALS_STATE, torch.int64), tiles // stride
            self._count(counted, symbols, book, starts, state, count, book[1].numel(), stride)
            self._totals(starts, counted + 1, state, bits, status)
        if bits is None:
            return ()
        return symbols, book, new_vector(symbols, ceil_div(count, _SEGMENT), torch.int16), stride  # meanwhile

    def conclude(self, box: Mailbox, found: Sequence[int], out: Sequence[Any], state: tuple) -> EncodedParts:
        (symbols, book, ends, stride), starts = state, out[1]
        tiles, size = starts.numel() - 1, ceil_div(found[0], 8)
        if stride > 1:
            stream, status = new_buffer(symbols, size * tiles / (tiles // stride)), blank_status(symbols)
            self._write_in_one_pass(status, (stream, starts, ends), symbols, book)
            self._clear_spare(stream, starts, tiles, box.numbers)
            found, statuses = box.read_with(status)
            if statuses[0] & BAD_DATA:
                raise ValueError(self.explain(state, symbols, *book))
            if (size := found[0]) <= stream.numel():
                return trimmed(stream, size), starts, ends
            del stream  # before its like is allocated
        result = new_vector(symbols, size, torch.uint8), starts, ends
        if tiles:
            self._pack_again(tiles, symbols, book, result, None, None, symbols.numel(), book[1].numel(), size)
        return result

    def explain(self, state: Any, symbols: Tensor, codewords: Tensor, lengths: Tensor) -> str | None:
        return _find_missing(symbols, lengths, self._max_length)

    def _write_in_one_pass(self, status: Pointer, out: EncodedParts, symbols: Tensor, book: tuple) -> None:
        tiles = out[1].numel() - 1
        self._prepare(posts := new_vector(symbols, tiles + 1, torch.int64), tiles + 1, status)
        self._pack(tiles, symbols, book, out, posts, status, symbols.numel(), book[1].numel(), out[0].numel())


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
