"""Chunking a stream that comes in pieces."""

import mmap
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bitwarp._checks import check_iterable, check_tensor
from bitwarp._devices import Device, gpu_by_default
from bitwarp.ops.rabin.chunking import XET, chunk_op
from bitwarp.ops.tensors import joined
from bitwarp.rabin.checks import check_chunking
from bitwarp.rabin.chunks import RESTIC_POLY
from bitwarp.rabin.results import Chunks

_STAGED = 8 << 20  # bytes at a time


def chunk_stream(
    pieces: Iterable[Any],
    *,
    poly: int = RESTIC_POLY,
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
    options = check_chunking(poly, window, mask_bits, min_size, max_size)
    return chunk_pieces(check_pieces(pieces), options, gpu_by_default(device))


def xet_chunk_stream(pieces: Iterable[Any], *, device: Device = None) -> Iterator[Chunks]:
    """`chunk_stream`, but with the cuts of `xet_chunks`."""
    return chunk_pieces(check_pieces(pieces), XET, gpu_by_default(device))


def is_piece(value: Any) -> bool:
    return isinstance(value, bytes | bytearray | memoryview | mmap.mmap) or getattr(value, "ndim", 0) == 1


def check_pieces(pieces: Any) -> Iterator[Any]:
    if is_piece(pieces):
        raise TypeError("pieces must be an iterable of pieces, got a single one; put it in a list")
    return check_iterable("pieces", pieces)


def chunk_pieces(pieces: Iterator[Any], options: dict[str, Any], device: torch.device) -> Iterator[Chunks]:
    """The last chunk so far is scanned again later. Waiting for `2 * max_size` bounds that work."""
    start, held, size = 0, [], 0
    for i, piece in enumerate(pieces):
        held.append(_copy_piece(f"pieces[{i}]", piece, device))
        size += len(held[-1])
        if size >= 2 * options["max_size"]:
            data = joined(held)
            held.clear()
            ends = chunk_op(data, None, **options)[:-1]
            cut = int(ends[-1])
            held.append(data[cut:].clone())
            yield Chunks(start, data[:cut], ends)
            start, size = start + cut, size - cut
    if size:
        data = joined(held)
        yield Chunks(start, data, chunk_op(data, None, **options))


def _copy_piece(name: str, piece: Any, device: torch.device) -> Tensor:
    if isinstance(piece, Tensor):
        check_tensor(name, piece, [torch.uint8], ndim=1)
        return _send(piece, device)
    try:
        view = memoryview(piece)
        data = view.cast("B") if view.nbytes else b""
    except TypeError:
        raise TypeError(f"{name} must be a tensor or contiguous bytes, got {type(piece).__name__}") from None
    if view.itemsize != 1:
        raise TypeError(f"{name} must hold single bytes, got items of {view.itemsize}")
    return _send(_as_tensor(np.frombuffer(data, np.uint8)), device)


def _as_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the array's memory. torch warns of memory that can't be written, and this is only read."""
    writable = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=writable, owner=array)))


def _send(piece: Tensor, device: torch.device) -> Tensor:
    """A copy, after which the piece may be reused.

    The driver would copy ordinary memory to pinned memory on one core. torch's threads do that far faster, a
    part at a time, while the part before crosses the bus.
    """
    if not (piece.is_cpu and device.type == "cuda") or piece.is_pinned() or len(piece) <= _STAGED:
        return piece.to(device, copy=True)
    copy = torch.empty(len(piece), dtype=torch.uint8, device=device)
    with torch.cuda.device(device):
        for source, target in zip(piece.split(_STAGED), copy.split(_STAGED), strict=True):
            target.copy_(torch.empty_like(source, pin_memory=True).copy_(source), non_blocking=True)
    return copy
