"""`ReedSolomon`, and the checks of its shards and their numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bitwarp._checks import (
    INTEGERS,
    check_buffer,
    check_choice,
    check_int,
    check_iterable,
    check_not_frozen,
    check_tensor,
)
from bitwarp.ops.gf2.erasure import decode_op, rebuild_op, verify_op
from bitwarp.ops.gf2.stripes import decode_each_op
from bitwarp.reference.gf2 import erasure


@dataclass(frozen=True)
class ReedSolomon:
    """An erasure code: k shards of data and m of parity, any k of which give the data back.

    Shards are the rows of a uint8 tensor, and any dimensions in front are a batch of stripes.

    Args:
        k, m: At least 1 and 0, and at most 256 together.
        matrix: "vandermonde" gives the shards of Backblaze and of klauspost/reedsolomon, and "cauchy" those
            of ISA-L's Cauchy matrix.

    Example:
        >>> code, data = ReedSolomon(2, 2), torch.tensor([[1, 2], [3, 4]], dtype=torch.uint8)
        >>> shards = torch.cat([data, code.encode(data)])
        >>> code.decode(shards[[3, 1]], [3, 1]).tolist()
        [[1, 2], [3, 4]]
        >>> code.verify(torch.stack([shards, shards.triu()])).tolist()
        [True, False]
    """

    k: int
    m: int
    matrix: str = "vandermonde"

    def __post_init__(self) -> None:
        k, m = check_int("k", self.k, 1), check_int("m", self.m, 0)
        if k + m > erasure.MOST_SHARDS:
            raise ValueError(f"k + m must be at most {erasure.MOST_SHARDS}, got {k} + {m}")
        check_choice("matrix", self.matrix, erasure.MATRICES)
        object.__setattr__(self, "k", k)
        object.__setattr__(self, "m", m)

    def __setstate__(self, state: dict[str, Any]) -> None:
        ReedSolomon.__init__(self, state["k"], state["m"], state["matrix"])

    def encode(self, data: Tensor) -> Tensor:
        """The parity, of shape (..., m, size), for data of shape (..., k, size)."""
        _check_shards("data", data, self.k, "data shard")
        return rebuild_op(data, list(range(self.k)), self.k, self.m, k=self.k, matrix=self.matrix)

    def decode(self, shards: Tensor, indices: Iterable[int] | Tensor) -> Tensor:
        """The k data shards, from k or more of any kind, in any order.

        `indices` has each row's number: 0 to k - 1 for data, and from k on for parity.
        A tensor of shape (..., rows) gives each stripe of a batch its own.

        It never syncs with exactly k shards and one list of indices. Otherwise it does, and raises
        `ValueError` if any stripe's shards disagree, or its indices are impossible.
        """
        if isinstance(indices, (Tensor, np.ndarray)) and indices.ndim > 1:
            indices = self._own_indices(shards, indices)
            return decode_each_op(shards, indices, k=self.k, m=self.m, matrix=self.matrix)
        given = _check_indices(indices, self.k, self.m, shards)
        _check_shards("shards", shards, len(given), "of the indices")
        if len(given) > self.k:
            return decode_op(shards, given, k=self.k, matrix=self.matrix)
        return rebuild_op(shards, given, 0, self.k, k=self.k, matrix=self.matrix)

    def decode_into(self, out: Tensor, shards: Tensor, indices: Tensor) -> Tensor:
        """`decode` into a buffer, with a row of `indices` for each stripe, and no sync.

        Its status is `BAD_DATA` if any stripe's shards disagree, or its indices are impossible.
        """
        indices = self._own_indices(shards, indices)
        check_buffer("out", out, torch.uint8, shards.device, (*shards.shape[:-2], self.k, shards.shape[-1]))
        return decode_each_op.into(shards, indices, out, k=self.k, m=self.m, matrix=self.matrix)

    def _own_indices(self, shards: Tensor, indices: Any) -> Tensor:
        """On the shards' device."""
        check_tensor("shards", shards, [torch.uint8])
        indices = torch.from_numpy(indices.copy()) if isinstance(indices, np.ndarray) else indices
        check_tensor("indices", indices, INTEGERS)
        if indices.ndim == 0 or indices.shape != shards.shape[:-1]:
            raise ValueError(
                f"indices must have a number for each row of shards, so shape {tuple(shards.shape[:-1])}, "
                f"got shape {tuple(indices.shape)}"
            )
        if not self.k <= (rows := indices.shape[-1]) <= self.k + self.m:
            raise ValueError(f"indices must name from {self.k} to {self.k + self.m} shards, got {rows}")
        if indices.device != shards.device:
            check_not_frozen("indices", shards)
        return indices.to(shards.device)

    def verify(self, shards: Tensor, *, indices: Iterable[int] | Tensor | None = None) -> Tensor:
        """For each stripe, a bool that says whether its shards agree. It never syncs.

        Args:
            shards: Of shape (..., k + m, size): the data, and then the parity.
            indices: Each row's number, to check any k + 1 shards or more. All stripes share one list:
                `decode_into` checks those that have their own.
        """
        given = (
            list(range(self.k + self.m))
            if indices is None
            else _check_indices(indices, self.k, self.m, shards)
        )
        if indices is not None and len(given) == self.k:
            raise ValueError(f"indices must name more than k = {self.k} shards, as any k agree, got {self.k}")
        _check_shards("shards", shards, len(given), "shard" if indices is None else "of the indices")
        return verify_op(shards, given, k=self.k, matrix=self.matrix)


def _check_shards(name: str, shards: Any, rows: int, meaning: str) -> None:
    check_tensor(name, shards, [torch.uint8])
    if shards.ndim < 2 or shards.shape[-2] != rows:
        raise ValueError(
            f"{name} must have shape (..., {rows}, size), a row for each {meaning}, got {tuple(shards.shape)}"
        )


def _check_indices(indices: Iterable[int] | Tensor, k: int, m: int, shards: Any) -> list[int]:
    """The op refuses a repeated one. Doing that here would compile each pattern anew."""
    if isinstance(indices, (set, frozenset)):
        raise TypeError("indices must be in the order of the shards, got a set, which has no order")
    if isinstance(indices, (Tensor, np.ndarray)) and isinstance(shards, Tensor):
        check_not_frozen("indices", shards)
    listed = list(check_iterable("indices", indices.tolist() if isinstance(indices, Tensor) else indices))
    if listed and isinstance(listed[0], (list, tuple, np.ndarray)):
        raise TypeError(
            "indices must be one list for all stripes, got several. Give each stripe's own as a tensor, "
            "to decode or decode_into"
        )
    numbers = [check_int("each of indices", index, 0, k + m - 1) for index in listed]
    if len(numbers) < k:
        raise ValueError(f"indices must name at least k = {k} shards, got {len(numbers)}")
    return numbers
