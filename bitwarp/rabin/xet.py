"""Xet's file hash, of a tensor or of a stream."""

import io
import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from bitwarp._checks import check_iterable, check_tensor
from bitwarp._devices import Device, gpu_by_default
from bitwarp.ops.rabin.chunking import XET, chunk_op
from bitwarp.ops.rabin.digests import SIZE, digests_op
from bitwarp.ops.rabin.xet import xet_root_op
from bitwarp.ops.tensors import joined, to_bytes
from bitwarp.rabin.checks import check_key
from bitwarp.rabin.pieces import chunk_pieces, is_piece
from bitwarp.rabin.results import Chunks
from bitwarp.reference import xet

_CHUNK_KEY, _FILE_KEY = check_key(xet.CHUNK_KEY), check_key(xet.FILE_KEY)


def xet_hash(data: Tensor | bytes | Iterable[Any], *, device: Device = None) -> str:
    """The hash by which Xet, and so the Hugging Face Hub, names a file with this content. It syncs.

    Args:
        data: A one-dimensional uint8 tensor, or a bytes-like object. For a file of any size, an iterable of
            those, as for `chunk_stream`.
        device: Where the work is done. By default a tensor's own, and otherwise the GPU if there is one.

    Example:
        >>> xet_hash(b"Hello World!")[:16] == xet_hash([b"Hello ", b"World!"])[:16] == "a9dae0ad88b060bd"
        True
    """
    if isinstance(data, Tensor):
        check_tensor("data", data, [torch.uint8], ndim=1)
        if device is None:
            return _file_hash([Chunks(0, data, chunk_op(data, None, **XET))])
    if isinstance(data, str | os.PathLike | io.IOBase):
        raise TypeError(f"data must be the content or pieces of it, got {type(data).__name__}; read it first")
    pieces = iter([data]) if is_piece(data) else check_iterable("data", data)
    return _file_hash(chunk_pieces(pieces, XET, gpu_by_default(device)))


def _file_hash(batches: Iterable[Chunks]) -> str:
    parts = [(_hash(data, ends, _CHUNK_KEY), start + ends) for start, data, ends in batches if len(ends)]
    if not parts:
        return xet.as_text(bytes(SIZE))
    hashes, ends = map(joined, zip(*parts, strict=True))
    root = xet_root_op(hashes, torch.nn.functional.pad(ends, (1, 0)))
    return xet.as_text(to_bytes(_hash(root, ends.new_full((1,), SIZE), _FILE_KEY)))


def _hash(data: Tensor, ends: Tensor, key: list[int]) -> Tensor:
    """These ends are valid, so there is no verdict to wait for."""
    hashes = data.new_empty((len(ends), SIZE))
    digests_op.into(data, torch.nn.functional.pad(ends, (1, 0)), hashes, key)
    return hashes
