"""Streams of codewords: `Encoded`, and the calls that write, index and read one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from bitwarp._checks import INTEGERS, check_dtype, check_int, check_shape, check_tensor, check_type
from bitwarp._devices import Device, as_device
from bitwarp._results import Movable, register_result
from bitwarp.ops.register import Op
from bitwarp.ops.vlc.build import BYTE_VALUES
from bitwarp.ops.vlc.decode import decode_op, within_dtype
from bitwarp.ops.vlc.encode import new_index
from bitwarp.ops.vlc.index import index_op
from bitwarp.vlc.checks import (
    check_book_size,
    check_encoded,
    check_index_size,
    plan_decode,
    plan_encode,
    plan_encode_into,
    plan_index,
)
from bitwarp.vlc.codebook import Codebook


@dataclass(frozen=True, eq=False)
class Encoded(Movable):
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

    @classmethod
    def from_stream(
        cls, stream: Tensor, book: Codebook, num_symbols: int, *, dtype: torch.dtype | None = None
    ) -> Self:
        """Build the index of a stream that came without one. It syncs once, to check the stream.

        A stream that ends early raises `ValueError`, and so does one with bits that start no codeword.

        Args:
            stream: uint8, the codewords end to end, most significant bit first. Any bits and bytes may follow
                the last symbol. The result holds this tensor, not a copy.
            dtype: That of the symbols. The default is uint8 for a book of up to 256 symbols, and else int32.
                The codeword of a symbol that doesn't fit in it is not valid.

        Example:
            >>> book = Codebook([0b0, 0b10, 0b11], [1, 2, 2])
            >>> e = Encoded.from_stream(torch.tensor([0b11010_111], dtype=torch.uint8), book, 3)
            >>> e.nbits, decode(e, book).tolist()
            (5, [2, 0, 1])
        """
        check_tensor("stream", stream, [torch.uint8], ndim=1)
        check_type("book", book, Codebook)
        total, size = check_int("num_symbols", num_symbols, 0), stream.shape[0]
        if dtype is None:
            dtype = torch.uint8 if len(book) <= BYTE_VALUES else torch.int32
        check_dtype("dtype", dtype, INTEGERS)
        # A false count must not be allocated for. Compiled code may not know the size; the op checks it.
        if not torch.compiler.is_compiling() and total > 8 * size:
            raise ValueError(f"stream ends early: it must hold {total} symbols, but has {8 * size} bits")
        encoded = cls(stream, *new_index(total, stream), total, dtype)
        _index(index_op, encoded, book)
        return encoded


register_result(
    Encoded, "bitwarp.vlc.Encoded", ["stream", "tile_starts", "segment_ends"], ["num_symbols", "dtype"]
)


def encode(symbols: Tensor, book: Codebook) -> Encoded:
    """Replace each symbol by its codeword. It syncs for the size of the stream.

    From 512 MiB of symbols on, the stream may keep up to 2% of spare storage, which holds zeros.

    Args:
        symbols: One-dimensional integers, each with a codeword in `book`. uint8 is by far the fastest.

    Example:
        >>> book = Codebook([0b0, 0b10, 0b11], [1, 2, 2])
        >>> e = encode(torch.tensor([2, 0, 1], dtype=torch.uint8), book)
        >>> f"{e.stream.item():08b}", e.nbits, decode(e, book).tolist()
        ('11010000', 5, [2, 0, 1])
    """
    check_type("book", book, Codebook)
    run = plan_encode(symbols, book.codewords, book._sound_lengths, book.max_length)
    stream, starts, ends = run(symbols, *_code_of(book))
    return Encoded(stream, starts, ends, symbols.shape[0], symbols.dtype)


def encode_into(out: Encoded, symbols: Tensor, book: Codebook) -> Tensor:
    """`encode` with no sync, into buffers from `Encoded.empty`. It fills the start of `out.stream`.

    Returns a `Status` tensor: `BAD_DATA` for a symbol with no codeword, and `OVERFLOW` if the stream doesn't
    fit. `out.nbits` is its length even then.
    """
    check_type("out", out, Encoded)
    check_type("book", book, Codebook)
    buffers = out.stream, out.tile_starts, out.segment_ends
    run = plan_encode_into(symbols, book.codewords, book._sound_lengths, book.max_length, out.dtype, *buffers)
    check_index_size("out", out.tile_starts, out.segment_ends, out.num_symbols)
    if symbols.numel() != out.num_symbols:
        raise ValueError(f"symbols must number out.num_symbols = {out.num_symbols}, got {len(symbols)}")
    return run(symbols, *_code_of(book), *buffers)


def decode(
    encoded: Encoded, book: Codebook, start: int = 0, stop: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The symbols from `start` to `stop`, by default all. It syncs once, to check that they decoded.

    The check is that each run of 256 symbols ends where the index says. That catches a cut stream, but it
    is no checksum: a flipped bit, or another codebook with the same lengths, may go unnoticed.
    """
    check_type("encoded", encoded, Encoded)
    total = check_int("encoded.num_symbols", encoded.num_symbols, 0)
    start = check_int("start", start, 0, total)
    stop = total if stop is None else check_int("stop", stop, start, total)
    if out is None:  # a false size must not be allocated for
        check_encoded("encoded", encoded.stream, encoded.tile_starts, encoded.segment_ends, encoded.dtype)
        check_index_size("encoded", encoded.tile_starts, encoded.segment_ends, total)
        out = encoded.stream.new_empty(stop - start, dtype=encoded.dtype)
    run = _plan_decode(decode_op, out, encoded, book)
    check_shape("out", out, (stop - start,))
    run(out, *_code_of(book), encoded.stream, encoded.tile_starts, encoded.segment_ends, total, start)
    return out


def decode_into(out: Tensor, encoded: Encoded, book: Codebook, start: int = 0) -> Tensor:
    """`decode` with no sync, of `len(out)` symbols. Returns a `Status` tensor, `BAD_DATA` or zero."""
    check_type("encoded", encoded, Encoded)
    run, total = _plan_decode(decode_op.into, out, encoded, book), encoded.num_symbols
    start = check_int("start", start, 0, total - check_int("len(out)", out.numel(), 0, total))
    return run(out, *_code_of(book), encoded.stream, encoded.tile_starts, encoded.segment_ends, total, start)


def index_into(encoded: Encoded, book: Codebook) -> Tensor:
    """`Encoded.from_stream` with no sync. It reads `encoded.stream`, and fills the index beside it.

    Returns a `Status` tensor: `BAD_DATA` if the stream ends early, or has bits that start no codeword.
    """
    check_type("encoded", encoded, Encoded)
    check_type("book", book, Codebook)
    return _index(index_op.into, encoded, book)


def _index(op: Op, encoded: Encoded, book: Codebook) -> Any:
    stream, starts, ends = encoded.stream, encoded.tile_starts, encoded.segment_ends
    run = plan_index(
        op, book.codewords, book._sound_lengths, book.max_length, encoded.dtype, stream, starts, ends
    )
    check_index_size("encoded", starts, ends, encoded.num_symbols)
    return run(stream, *within_dtype(_code_of(book), encoded.dtype), starts, ends, encoded.num_symbols)


def _plan_decode(op: Op, out: Tensor, encoded: Encoded, book: Codebook) -> Callable:
    check_type("book", book, Codebook)
    starts, ends = encoded.tile_starts, encoded.segment_ends
    run = plan_decode(
        op,
        out,
        book.codewords,
        book._sound_lengths,
        book.max_length,
        encoded.dtype,
        encoded.stream,
        starts,
        ends,
    )
    check_index_size("encoded", starts, ends, encoded.num_symbols)
    return run


def _code_of(book: Codebook) -> tuple[Tensor, Tensor]:
    """With the check of its sizes, which a plan can't make."""
    check_book_size("book", book.codewords, book.lengths)
    return book.codewords, book.lengths
