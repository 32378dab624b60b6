"""`Index`: it holds its arrays, grows them, and stores and checks its digests."""

import hashlib
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from bitwarp._checks import check_buffer, check_int, check_tensor
from bitwarp._devices import Device, as_device, gpu_by_default
from bitwarp.ops.plans import planned
from bitwarp.ops.private import is_within
from bitwarp.ops.rabin.digests import SIZE
from bitwarp.ops.rabin.home import Arrays, Home
from bitwarp.ops.rabin.index import add_into_op, find_op, plan_add
from bitwarp.ops.rabin.seed import SEED
from bitwarp.ops.rabin.turns import Turns, alone
from bitwarp.ops.register import plan_if_plain

_VERSION = 1
_SLOTS_A_KEY = 2
_REHASHED = 1 << 22  # digests at a time, which bounds the scratch memory of growing


class Index:
    """A growing set of digests, numbered from 0 in order of first appearance. Whole digests are compared.

    `torch.save` stores it, and `torch.load` refuses one that is damaged.

    It takes 48 bytes for each digest that it has room for, and grows by half or more when it is full.

    Args:
        device: Where it lies, and its results do. By default the GPU, if there is one.

    Example:
        >>> a, b, c = torch.eye(32, dtype=torch.uint8)[:3]
        >>> index = Index()
        >>> index.add(torch.stack([b, a, b])).tolist(), index.find(torch.stack([a, c])).tolist(), len(index)
        ([0, 1, 0], [1, -1], 2)
    """

    def __init__(self, device: Device = None) -> None:
        self._hold(_blank(0, gpu_by_default(device)))

    @property
    def device(self) -> torch.device:
        return self._arrays.keys.device

    @property
    def digests(self) -> Tensor:
        """A copy of all the digests that it holds, by number. It syncs."""
        return self._turns.look(lambda: _held(self._arrays).clone())

    def __len__(self) -> int:
        """How many digests it holds. It syncs."""
        return self._turns.look(lambda: int(self._arrays.size))

    def add(self, digests: Tensor) -> Tensor:
        """Each digest's number, in int64, after adding the new ones. It syncs, to know whether to grow.

        `digests` has rows of 32 uint8, and may lie on the CPU. If memory runs out, the index stays as it was.
        """
        digests = self._uploaded(digests)

        def add() -> Tensor:
            numbers, status = _plan_add(digests)(digests, *self._arrays)
            if status:
                capacity = max(int(numbers.max()) + 1, len(self._arrays.keys) * 3 // 2)
                self._grow(capacity, lambda grown: add_into_op(digests, numbers, *grown))
            return numbers

        return self._turns.take(add)

    def add_into(self, out: Tensor, digests: Tensor) -> Tensor:
        """`add` with no sync, into the room that `reserve` has made.

        Returns a `Status` tensor: `OVERFLOW` if the new digests don't all fit, and then none is added.
        """
        _check_digests(digests, self.device)
        check_buffer("out", out, torch.int64, self.device, digests.shape[:1])
        return self._turns.take(lambda: add_into_op(digests, out, *self._arrays))

    def find(self, digests: Tensor) -> Tensor:
        """Each one's number, or -1 if it isn't there. It adds nothing, and on its device never syncs."""
        digests = self._uploaded(digests)
        return self._turns.look(lambda: find_op(digests, *self._arrays[:2]))

    def reserve(self, capacity: int) -> None:
        """Make room for this many digests in all. A CUDA graph that uses the index follows it as it grows."""
        room = check_int("capacity", capacity, 0)
        self._turns.take(lambda: self._grow(room) if room > len(self._arrays.keys) else None)

    def to(self, device: torch.device | str | int) -> Self:
        """A copy on that device."""
        index = object.__new__(type(self))
        digests = self._turns.look(lambda: _held(self._arrays)).to(as_device(device))
        index._hold(_holding(digests, len(digests)))
        return index

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} digests on {self.device}>"

    def __getstate__(self) -> dict[str, Any]:
        if is_within("_legacy_save"):  # torch would load the digests too late for their checksum
            raise ValueError("an index can't be saved with _use_new_zipfile_serialization=False")
        digests = self.digests
        return {"version": _VERSION, "digests": digests, "sha256": _checksum(digests)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        match state:
            case {"version": int(version)} if version != _VERSION:
                raise ValueError(f"the index has format version {version}, and this bitwarp reads {_VERSION}")
            case {"version": int(), "digests": Tensor() as digests, "sha256": str(checksum)}:
                _check_digests(digests, None)
                if _checksum(digests) == checksum:
                    self._hold(_holding(digests, len(digests)))
                    if len(self) == len(digests):
                        return
        raise ValueError("the saved index is damaged: its digests don't match their checksum, or repeat")

    @property
    def _arrays(self) -> Arrays:
        return self._home.arrays

    def _hold(self, arrays: Arrays) -> None:
        self._home = home = Home(arrays)
        self._turns = Turns(lambda: home.arrays)

    def _grow(self, capacity: int, fill: Callable[[Arrays], object] = lambda grown: None) -> None:
        """The index changes only in the last step, so an error or an interrupt leaves it as it was."""

        def grow() -> None:
            self._home.wait_for_graphs()
            fill(grown := _holding(_held(self._arrays), capacity))
            if grown.keys.is_cuda:  # other streams may use the new memory, or reuse the old, at once
                torch.cuda.current_stream(self.device).synchronize()
            self._home.move(grown)

        alone(self._arrays.size, grow)

    def _uploaded(self, digests: Tensor) -> Tensor:
        on_host = isinstance(digests, Tensor) and digests.is_cpu
        _check_digests(digests, None if on_host else self.device)
        return digests.to(self.device) if on_host else digests


@planned
def _plan_add(digests: Tensor) -> Callable[..., tuple[Tensor, Any]]:
    return plan_if_plain(plan_add, digests) or _add_by_op


def _add_by_op(digests: Tensor, *arrays: Tensor) -> tuple[Tensor, Tensor]:
    numbers = digests.new_empty(digests.shape[0], dtype=torch.int64)
    return numbers, add_into_op(digests, numbers, *arrays)


def _blank(capacity: int, device: torch.device) -> Arrays:
    with torch.inference_mode(False):  # or they could be added to in that mode alone
        keys = torch.zeros((capacity, SIZE), dtype=torch.uint8, device=device)
        table = keys.new_zeros(_SLOTS_A_KEY * capacity + 2, dtype=torch.int64)
        table[-1:].fill_(SEED)
        return Arrays(keys, table, table.new_zeros(()))


def _held(arrays: Arrays) -> Tensor:
    return arrays.keys[: int(arrays.size)]


def _holding(digests: Tensor, capacity: int) -> Arrays:
    arrays = _blank(capacity, digests.device)
    for start in range(0, len(digests), _REHASHED):
        _add_by_op(digests[start : start + _REHASHED], *arrays)
    return arrays


def _check_digests(digests: Tensor, device: torch.device | None) -> None:
    check_tensor("digests", digests, [torch.uint8], device=device)
    if digests.ndim != 2 or digests.shape[1] != SIZE:
        raise ValueError(f"digests must have shape (n, {SIZE}), got {tuple(digests.shape)}")


def _checksum(digests: Tensor) -> str:
    return hashlib.sha256(digests.contiguous().numpy(force=True).reshape(-1).data).hexdigest()
