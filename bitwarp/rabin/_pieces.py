"""Chunking a stream that comes in pieces."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import check_tensor
from bitwarp.ops._tensors import from_bytes
from bitwarp.ops.rabin._chunking import chunk_op


def chunk_pieces(
    pieces: Iterator[Any], options: dict[str, Any], device: torch.device
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The parts of each `Chunks`.

    The last chunk so far is scanned again later. Waiting for `2 * max_size` bounds that work.
    """
    start, held, size = 0, [], 0
    for i, piece in enumerate(pieces):
        held.append(_copy_piece(f"pieces[{i}]", piece, device))
        size += len(held[-1])
        if size >= 2 * options["max_size"]:
            data = torch.cat(held)
            held.clear()
            ends = chunk_op(data, **options)[:-1]
            cut = int(ends[-1])
            held.append(data[cut:].clone())
            yield start, data[:cut], ends
            start, size = start + cut, size - cut
    if size:
        data = torch.cat(held)
        yield start, data, chunk_op(data, **options)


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
