"""Carrying blobs to and from their devices, while the caller goes on with its next batch.

    host memory  <-- a thread copies --  a pinned piece  <-- a side stream copies --  the GPU
    the file      -- a thread reads -->  a pinned piece   -- a side stream copies --> the GPU

Reading a file or touching fresh host memory costs far more than the bus does, so several threads share that
work. Pinning all of it would cost more still, and torch would keep it pinned. A courier serves one call, and
takes its own threads, streams and pieces.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bitwarp.ops.tensors import joined
from bitwarp.ops.threads import Task, Workers
from bitwarp.vlc._checkpoints.container import Blob

_THREADS, _PIECE = 8, 8 << 20


class Parcel(NamedTuple):
    blobs: Sequence[Any]
    copies: Sequence[Task] = ()

    def wait(self) -> Sequence[Any]:
        for copy in self.copies:
            copy.result()
        return self.blobs


class _Part(NamedTuple):
    """The bytes of one blob that lie in one piece."""

    blob: Blob
    start: int
    in_piece: slice


class Courier(Workers):
    def __init__(self) -> None:
        super().__init__(_THREADS)
        self._stream = functools.cache(torch.cuda.Stream)

    def download(self, blobs: Sequence[Tensor]) -> Parcel:
        """Start to bring the blobs to the host, where they arrive as NumPy arrays."""
        if blobs[0].is_cpu:
            return Parcel([blob.numpy() for blob in blobs])
        source = joined(blobs)
        target = np.empty(source.numel(), np.uint8)
        copies = self._start(_bring_piece, source, _in_pieces(target))
        return Parcel(np.split(target, np.cumsum([blob.numel() for blob in blobs[:-1]])), copies)

    def upload(self, blobs: Sequence[Blob], device: torch.device) -> Parcel:
        sizes, parts = [blob.size for blob in blobs], _parts_by_piece(blobs)
        target = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
        if target.is_cpu:
            reads = zip(_in_pieces(target.numpy()), parts, strict=False)
            return Parcel(target.split(sizes), [self.submit(_read_piece, *each) for each in reads])
        return Parcel(target.split(sizes), self._start(_send_piece, target, parts))

    def _start(self, carry: Callable, on_gpu: Tensor, on_host: Sequence[Any]) -> list[Task]:
        """The current stream may still be writing that memory, or using it for a tensor since freed."""
        stream = self._stream(on_gpu.device)
        stream.wait_stream(torch.cuda.current_stream(on_gpu.device))

        pieces = dict(enumerate(on_gpu.split(_PIECE)))

        def carry_piece(number: int) -> None:
            """It takes its own piece, so that the GPU's memory is let go before the task counts as done."""
            piece = pieces.pop(number)
            # A new thread starts on GPU 0, and going back there from the stream would make a context on it.
            with torch.cuda.device(piece.device), torch.cuda.stream(stream), torch.inference_mode():
                carry(piece, torch.empty_like(piece, device="cpu", pin_memory=True), on_host[number])

        return [self.submit(carry_piece, number) for number in range(len(on_host))]


def _in_pieces(memory: np.ndarray) -> list[np.ndarray]:
    return np.split(memory, range(_PIECE, len(memory), _PIECE))


def _bring_piece(piece: Tensor, pinned: Tensor, target: np.ndarray) -> None:
    target[:] = pinned.copy_(piece).numpy()


def _send_piece(piece: Tensor, pinned: Tensor, parts: list[_Part]) -> None:
    _read_piece(pinned.numpy(), parts)
    piece.copy_(pinned)


def _read_piece(piece: np.ndarray, parts: list[_Part]) -> None:
    for blob, start, in_piece in parts:
        blob.read_into(piece[in_piece].data, start)


def _parts_by_piece(blobs: Sequence[Blob]) -> list[list[_Part]]:
    """For each piece of the blobs laid end to end, the parts that it consists of."""
    pieces, start = defaultdict(list), 0
    for blob in blobs:
        stop = start + blob.size
        for edge in range(start - start % _PIECE, stop, _PIECE):
            first = max(start, edge)
            pieces[edge].append(_Part(blob, first - start, slice(first - edge, stop - edge)))
        start = stop
    return list(pieces.values())
