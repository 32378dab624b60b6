"""What the encoder's and the decoder's ops share. An end is its `store`, a ring of bytes, and its `state`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, new_vector
from bitwarp.ops.rabin.offsets import CheckOffsets, PacketSteps
from bitwarp.ops.rabin.turns import exclusive
from bitwarp.ops.status import copy_what_fits
from bitwarp.ops.steps import Prepare, RunningTotals
from bitwarp.ops.tensors import ceil_div, from_bytes
from bitwarp.reference.redundancy import Decoding, Encoding, End
from bitwarp.triton_kernels.rabin.redundancy import checksum, notes, pieces, store

_PIECE = pieces.PIECE.value
_SUMMED, _APPENDED = checksum.SUMMED.value, store.APPENDED.value
_NOTES, _COUNTED = notes.SIZE.value, notes.COUNTED.value

Batch = tuple[Tensor, Tensor]


class Receipt(NamedTuple):
    """What an op leaves before it changes an end. If it is then cut short, its result isn't lost."""

    given: Batch
    result: Batch
    is_counted: Callable[[], bool]
    """Whether the end has remembered the batch. Only then is the result whole. It may sync."""


receipts: dict[int, Receipt | None] = {}
"""By the `id` of an end's state. A caller that wants a receipt puts None here, and removes it afterwards."""


def _leave(receipt: Receipt, state: Tensor) -> None:
    if id(state) in receipts:
        receipts[id(state)] = receipt


class Draft(NamedTuple):
    """The reference's work on a batch, which the end has yet to remember."""

    work: Encoding | Decoding
    packets: Sequence[bytes]
    """Those of the result."""
    given: Batch
    state: Tensor

    def result(self) -> Batch:
        data = self.given[0]
        offsets = data.new_tensor([0, *itertools.accumulate(map(len, self.packets))], dtype=torch.int64)
        return from_bytes(b"".join(self.packets), data.device), offsets

    def remember(self, result: Batch) -> Batch:
        batches = int(self.state[0])
        _leave(Receipt(self.given, result, lambda: int(self.state[0]) != batches), self.state)
        self.work.remember()
        return result


def _store(out: Batch, draft: Draft) -> Tensor:
    if not (status := copy_what_fits(out, draft.result())):
        draft.remember(out)
    return status


END_FORMS: dict[str, Any] = {"at": 2, "store": _store, "guard": exclusive}
"""For `syncing`. Both ends take a batch, then the buffers if any, and then their own memory."""


def count_pieces(packets: int, size: int) -> int:
    return packets and packets + size // _PIECE


def for_reference(ring: Tensor, state: Tensor) -> End:
    """It writes to the tensors' own memory."""
    return End(ring.numpy().data, state.numpy().data)  # type: ignore[arg-type]


def fake_batch(data: Tensor, offsets: Tensor, *end: Tensor) -> tuple[Tensor, Tensor]:
    size = torch.library.get_ctx().new_dynamic_size()
    return data.new_empty(size), offsets.new_empty(offsets.shape, dtype=torch.int64)


class EndSteps(PacketSteps):
    """The launches that both ends make."""

    status_lies = "on the device"

    def __init__(self, *tensors: Tensor) -> None:
        self._prepare, self._check, self._place = Prepare(), CheckOffsets(), RunningTotals()
        self._sum = Launch(checksum.sum_wire, num_warps=8)
        self._remember = Launch(store.remember_batch, num_warps=1)

    def allocate(self, data: Tensor, offsets: Tensor, *end: Tensor) -> tuple[None, Tensor]:
        return None, new_vector(data, offsets.numel(), torch.int64)

    def begin(self, data: Tensor, offsets: Tensor, counters: Pointer, size: int, status: Tensor) -> Tensor:
        """Clear the status and `size` counters, and check the offsets. Return the call's notes."""
        noted = new_vector(data, _NOTES, torch.int64)
        self._prepare(counters, size, status, noted, _NOTES)
        self._check(offsets, data.numel(), status)
        return noted

    def sum_wire(self, wire: Tensor, offsets: Tensor, state: Tensor, noted: Tensor, status: Tensor) -> None:
        packets = offsets.numel() - 1
        programs = ceil_div(max(ceil_div(wire.numel(), 8), packets), _SUMMED)
        self._sum(programs, wire, offsets, state, noted, status, packets)

    def remember(
        self,
        given: Batch,
        result: Batch,
        plain: Batch,
        ring: Tensor,
        state: Tensor,
        noted: Tensor,
        status: Tensor,
    ) -> None:
        """`plain` is the one of the two batches that isn't the wire."""
        data, offsets = plain
        _leave(Receipt(given, result, lambda: bool(noted[_COUNTED])), state)
        programs = ceil_div(min(data.numel(), ring.numel()), _APPENDED) or 1
        self._remember(programs, data, offsets, ring, state, noted, status, offsets.numel() - 1, ring.numel())
