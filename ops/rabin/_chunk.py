"""The public functions for content-defined chunks."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops._checks import check_buffer, check_int, check_iterable, check_tensor
from bitwarp.ops._results import moved, register_tuples
from bitwarp.ops._tensors import Device, from_bytes, gpu_by_default
from bitwarp.ops.rabin._checks import check_rolling
from bitwarp.ops.rabin._cuts import chunk_into_op, chunk_op

_RESTIC_POLY = 0x3DA3358B4DC173
_Options = tuple[str, int, int, int, int]


class Chunks(NamedTuple):
    """Some whole chunks of a stream."""

    start: int
    """Where `data` starts in the stream."""
    data: Tensor
    ends: Tensor
    """Where each chunk ends in `data`, in int64. The last is `len(data)`."""

    def to(self, device: torch.device | str | int) -> "Chunks":
        """The same chunks on another device."""
        return moved(self, device)


register_tuples("rabin", Chunks)


def chunk(
    data: Tensor,
    poly: int = _RESTIC_POLY,
    window: int = 64,
    mask_bits: int = 20,
    min_size: int = 512 << 10,
    max_size: int = 8 << 20,
) -> Tensor:
    """Where content-defined chunks end, in int64, as restic's chunker cuts them. It syncs for their number.

    A chunk ends with the first window whose fingerprint has `mask_bits` low zeros, once it has `min_size`
    bytes, or else at `max_size`. The last ends at `len(data)`, and may be shorter. Empty data has no chunks.

    Args:
        data: One-dimensional uint8.
        poly, window, mask_bits: As for `fingerprints`.
        min_size, max_size: In bytes, with `window <= min_size <= max_size`.

    Example:
        >>> text = torch.tensor(list(b"cut at a space"), dtype=torch.uint8)
        >>> chunk(text, window=1, mask_bits=5, min_size=4, max_size=8).tolist()
        [4, 9, 14]
    """
    check_tensor("data", data, [torch.uint8], ndim=1)
    return chunk_op(data, *_check_options(poly, window, mask_bits, min_size, max_size))


def chunk_into(
    out: Tensor,
    count: Tensor,
    data: Tensor,
    *,
    poly: int = _RESTIC_POLY,
    window: int = 64,
    mask_bits: int = 20,
    min_size: int = 512 << 10,
    max_size: int = 8 << 20,
) -> Tensor:
    """`chunk` with no sync. It writes the ends to the start of `out`, and their number to the scalar `count`.

    Returns a `Status` tensor: `OVERFLOW` if they don't fit. `len(data) // min_size + 1` entries always do.
    """
    check_tensor("data", data, [torch.uint8], ndim=1)
    check_buffer("out", out, torch.int64, data.device)
    check_buffer("count", count, torch.int64, data.device, ())
    return chunk_into_op(data, out, count, *_check_options(poly, window, mask_bits, min_size, max_size))


def chunk_stream(
    pieces: Iterable[Any],
    *,
    poly: int = _RESTIC_POLY,
    window: int = 64,
    mask_bits: int = 20,
    min_size: int = 512 << 10,
    max_size: int = 8 << 20,
    device: Device = None,
) -> Iterator[Chunks]:
    """`chunk` of the pieces end to end, however they are split. It holds a piece plus `2 * max_size` bytes.

    Args:
        pieces: Bytes-like objects, or one-dimensional uint8 tensors. The next may reuse the memory.
        device: Where the work is done and the results lie. By default the GPU, if there is one.

    Example:
        >>> pieces = b"cut at", b" a space"
        >>> stream = chunk_stream(pieces, window=1, mask_bits=5, min_size=4, max_size=8)
        >>> [each.start + end for each in stream for end in each.ends.tolist()]
        [4, 9, 14]
    """
    options = _check_options(poly, window, mask_bits, min_size, max_size)
    if isinstance(pieces, bytes | bytearray | memoryview) or getattr(pieces, "ndim", 0) == 1:
        raise TypeError("pieces must be an iterable of pieces, got a single one; put it in a list")
    return _chunk_pieces(check_iterable("pieces", pieces), options, gpu_by_default(device))


def _chunk_pieces(pieces: Iterator[Any], options: _Options, device: torch.device) -> Iterator[Chunks]:
    """The last chunk so far is scanned again later. Waiting for `2 * max_size` bounds that work."""
    start, held, size = 0, [], 0
    for i, piece in enumerate(pieces):
        held.append(_copy_piece(f"pieces[{i}]", piece, device))
        size += len(held[-1])
        if size >= 2 * options[-1]:
            data = torch.cat(held)
            held.clear()
            ends = chunk_op(data, *options)[:-1]
            cut = int(ends[-1])
            held.append(data[cut:].clone())
            yield Chunks(start, data[:cut], ends)
            start, size = start + cut, size - cut
    if size:
        data = torch.cat(held)
        yield Chunks(start, data, chunk_op(data, *options))


def _copy_piece(name: str, piece: Any, device: torch.device) -> Tensor:
    if isinstance(piece, Tensor):
        check_tensor(name, piece, [torch.uint8], ndim=1)
        return piece.to(device, copy=True)
    try:
        view = memoryview(piece)
        data = view.cast("B") if view.nbytes else b""
    except TypeError:
        raise TypeError(f"{name} must be a tensor or contiguous bytes, got {type(piece).__name__}") from None
    if view.itemsize != 1:
        raise TypeError(f"{name} must hold single bytes, got items of {view.itemsize}")
    return from_bytes(data, device)


def _check_options(poly: int, window: int, mask_bits: int, min_size: int, max_size: int) -> _Options:
    rolling = check_rolling(poly, window, mask_bits)
    min_size, max_size = check_int("min_size", min_size, 1), check_int("max_size", max_size, 1)
    if min_size < window:
        raise ValueError(f"min_size must be at least the window of {window} bytes, got {min_size}")
    if max_size < min_size:
        raise ValueError(
            f"min_size must not exceed max_size, got min_size={min_size} and max_size={max_size}"
        )
    return *rolling, min_size, max_size
