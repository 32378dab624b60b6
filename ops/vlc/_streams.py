"""`encode` and `decode`, and the value that passes between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from bitwarp.ops._checks import INTEGERS, check_buffer, check_dtype, check_int, check_tensor, check_type
from bitwarp.ops._results import moved, register_result
from bitwarp.ops._tensors import Device, as_device
from bitwarp.ops.vlc._codebook import Codebook, book_on
from bitwarp.ops.vlc._decode import decode_into_op, decode_op
from bitwarp.ops.vlc._encode import encode_into_op, encode_op, index_sizes, new_index


@dataclass(frozen=True, eq=False)
class Encoded:
    """A bitstream, and the index that lets it be decoded in parallel."""

    stream: Tensor
    """uint8: the codewords end to end, most significant bit first, padded with zeros to a whole byte."""
    tile_starts: Tensor
    """int64: the bit at which each run of 32,768 symbols starts, then the total."""
    segment_ends: Tensor
    """int16: the low 16 bits of the position at which each run of 256 symbols ends."""
    num_symbols: int
    dtype: torch.dtype
    """The dtype of the symbols."""

    @property
    def nbits(self) -> int:
        """The length of the stream before padding. Reading it syncs."""
        return int(self.tile_starts[-1])

    def to(self, device: torch.device | str | int) -> Self:
        """The same stream and index on another device."""
        return moved(self, device)

    @classmethod
    def empty(
        cls, num_symbols: int, capacity: int, *, dtype: torch.dtype = torch.uint8, device: Device = None
    ) -> Self:
        """Buffers for `encode_into`, with room for a stream of `capacity` bytes."""
        num_symbols = check_int("num_symbols", num_symbols, 0)
        stream = torch.empty(check_int("capacity", capacity, 0), dtype=torch.uint8, device=as_device(device))
        return cls(
            stream, *new_index(num_symbols, stream), num_symbols, check_dtype("dtype", dtype, INTEGERS)
        )


register_result(
    Encoded, "bitwarp.vlc.Encoded", ["stream", "tile_starts", "segment_ends"], ["num_symbols", "dtype"]
)


def encode(symbols: Tensor, book: Codebook) -> Encoded:
    """Replace each symbol by its codeword. It syncs once, for the size of the stream.

    Args:
        symbols: One-dimensional integers, each with a codeword in `book`. uint8 is by far the fastest.

    Example:
        >>> book = Codebook([0b0, 0b10, 0b11], [1, 2, 2])
        >>> e = encode(torch.tensor([2, 0, 1], dtype=torch.uint8), book)
        >>> f"{e.stream.item():08b}", e.nbits, decode(e, book).tolist()
        ('11010000', 5, [2, 0, 1])
    """
    check_tensor("symbols", symbols, INTEGERS, ndim=1)
    book = book_on(symbols.device, book, may_copy=True)
    stream, starts, ends = encode_op(symbols, book.codewords, book.lengths, book.max_length)
    return Encoded(stream, starts, ends, symbols.shape[0], symbols.dtype)


def encode_into(out: Encoded, symbols: Tensor, book: Codebook) -> Tensor:
    """`encode` with no sync, into buffers from `Encoded.empty`. It fills the start of `out.stream`.

    Returns a `Status` tensor: `BAD_DATA` for a symbol with no codeword, and `OVERFLOW` if the stream doesn't
    fit. `out.nbits` is its length even then.
    """
    _check_encoded("out", out)
    check_tensor("symbols", symbols, [out.dtype], ndim=1, device=out.stream.device)
    if symbols.shape[0] != out.num_symbols:
        raise ValueError(f"symbols must number out.num_symbols = {out.num_symbols}, got {len(symbols)}")
    buffers = {"stream": out.stream, "tile_starts": out.tile_starts, "segment_ends": out.segment_ends}
    for name, buffer in buffers.items():
        check_buffer(f"out.{name}", buffer, buffer.dtype, symbols.device)
    book = book_on(symbols.device, book, may_copy=False)
    return encode_into_op(symbols, book.codewords, book.lengths, book.max_length, *buffers.values())


def decode(
    encoded: Encoded, book: Codebook, start: int = 0, stop: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The symbols from `start` to `stop`, by default all. It syncs once, to check that they decoded.

    The check is that each run of 256 symbols ends where the index says. That catches a cut stream, but it
    is no checksum: a flipped bit, or another codebook with the same lengths, may go unnoticed.
    """
    _check_encoded("encoded", encoded)
    start = check_int("start", start, 0, encoded.num_symbols)
    stop = encoded.num_symbols if stop is None else check_int("stop", stop, start, encoded.num_symbols)
    if out is None:
        out = encoded.stream.new_empty(stop - start, dtype=encoded.dtype)
    check_buffer("out", out, encoded.dtype, encoded.stream.device, [stop - start])
    _decode(decode_op, out, encoded, book_on(out.device, book, may_copy=True), start)
    return out


def decode_into(out: Tensor, encoded: Encoded, book: Codebook, start: int = 0) -> Tensor:
    """`decode` with no sync, of `len(out)` symbols. Returns a `Status` tensor, `BAD_DATA` or zero."""
    _check_encoded("encoded", encoded)
    check_buffer("out", out, encoded.dtype, encoded.stream.device)
    check_int("len(out)", len(out), 0, encoded.num_symbols)
    start = check_int("start", start, 0, encoded.num_symbols - len(out))
    return _decode(decode_into_op, out, encoded, book_on(out.device, book, may_copy=False), start)


def _decode(op: Callable, out: Tensor, encoded: Encoded, book: Codebook, start: int) -> Tensor:
    parts = [encoded.stream, encoded.tile_starts, encoded.segment_ends]
    return op(out, parts, [book.codewords, book.lengths], book.max_length, encoded.num_symbols, start)


def _check_encoded(name: str, encoded: Encoded) -> None:
    check_type(name, encoded, Encoded)
    check_tensor(f"{name}.stream", encoded.stream, [torch.uint8], ndim=1)
    check_dtype(f"{name}.dtype", encoded.dtype, INTEGERS)
    starts, ends = index_sizes(check_int(f"{name}.num_symbols", encoded.num_symbols, 0))
    for field, index, dtype, size in (
        ("tile_starts", encoded.tile_starts, torch.int64, starts),
        ("segment_ends", encoded.segment_ends, torch.int16, ends),
    ):
        check_tensor(f"{name}.{field}", index, [dtype], ndim=1, device=encoded.stream.device)
        if index.shape[0] != size:
            raise ValueError(f"{name}.{field} must have {size} entries, got {len(index)}")
