"""`torch.ops.bitwarp.vlc_encode` and its form with no sync."""

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, copy_what_fits, fake_status, new_status, read_if_ok, status_of
from bitwarp.ops._tensors import aligned, ceil_div, from_bytes
from bitwarp.reference.vlc import stream as reference
from bitwarp.triton_kernels.vlc import encode
from bitwarp.triton_kernels.vlc.writer import SHORT_CODE

BookParts = tuple[Tensor, Tensor]  # the codewords and their lengths
EncodedParts = tuple[Tensor, Tensor, Tensor]  # the stream, the tiles' starts and the segments' ends


def index_sizes(num_symbols: int) -> tuple[int, int]:
    """The lengths of `tile_starts` and `segment_ends`."""
    return ceil_div(num_symbols, reference.TILE) + 1, ceil_div(num_symbols, reference.SEGMENT)


def new_index(num_symbols: int, like: Tensor) -> tuple[Tensor, Tensor]:
    starts, ends = index_sizes(num_symbols)
    return like.new_empty(starts, dtype=torch.int64), like.new_empty(ends, dtype=torch.int16)


@op("vlc_encode", syncs=True)
def encode_op(
    symbols: Tensor, codewords: Tensor, lengths: Tensor, max_length: int
) -> tuple[Tensor, Tensor, Tensor]:
    book = codewords, lengths
    if len(symbols) == 0 or not runs_kernels(symbols):
        if problem := _find_missing(symbols, lengths, max_length):
            raise ValueError(problem)
        return _run_reference(symbols, book)

    symbols, status = aligned(symbols), new_status(symbols)
    starts, ends = new_index(len(symbols), symbols)
    _count(symbols, book, max_length, starts, status)
    nbits = read_if_ok(starts[-1], status)
    if nbits is None:
        raise ValueError(_find_missing(symbols, lengths, max_length))
    out = lengths.new_empty(ceil_div(nbits, 8)), starts, ends
    _pack(symbols, book, max_length, out, status)
    return out


@fake(encode_op)
def _(symbols: Tensor, codewords: Tensor, lengths: Tensor, max_length: int) -> EncodedParts:
    stream = lengths.new_empty(torch.library.get_ctx().new_dynamic_size())
    return stream, *new_index(symbols.shape[0], symbols)


@op("vlc_encode_into", mutates=["stream", "starts", "ends"])
def encode_into_op(
    symbols: Tensor,
    codewords: Tensor,
    lengths: Tensor,
    max_length: int,
    stream: Tensor,
    starts: Tensor,
    ends: Tensor,
) -> Tensor:
    book = codewords, lengths
    if len(symbols) == 0:
        starts.zero_()
        return new_status(symbols)
    if not runs_kernels(symbols):
        if _find_missing(symbols, lengths, max_length):
            return status_of(Status.BAD_DATA, symbols)
        return copy_what_fits((stream, starts, ends), _run_reference(symbols, book))

    symbols, target, status = aligned(symbols), aligned(stream), new_status(symbols)
    _count(symbols, book, max_length, starts, status)
    _pack(symbols, book, max_length, (target, starts, ends), status)
    stream.copy_(target)  # nothing to do, unless the stream is misaligned
    return status


fake(encode_into_op)(fake_status)


def _run_reference(symbols: Tensor, book: BookParts) -> EncodedParts:
    values, codewords, lengths = symbols.tolist(), book[0].tolist(), book[1].tolist()
    starts, ends = map(book[0].new_tensor, reference.index(values, lengths))
    return from_bytes(reference.encode(values, codewords, lengths), symbols.device), starts, ends.short()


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


def _fits_table(symbols: Tensor, max_length: int) -> bool:
    return symbols.dtype == torch.uint8 and max_length <= SHORT_CODE.value


def _count(symbols: Tensor, book: BookParts, max_length: int, starts: Tensor, status: Tensor) -> None:
    sizes, fits_table = (symbols.numel(), book[1].numel()), _fits_table(symbols, max_length)
    launch(encode.count_bits, starts.numel() - 1, symbols, book, starts, status, *sizes, BYTES=fits_table)
    starts.cumsum_(0)


def _pack(symbols: Tensor, book: BookParts, max_length: int, out: EncodedParts, status: Tensor) -> None:
    sizes, fits_table = (symbols.numel(), book[1].numel(), out[0].numel()), _fits_table(symbols, max_length)
    launch(encode.pack, out[1].numel() - 1, symbols, book, out, status, *sizes, BYTES=fits_table)
