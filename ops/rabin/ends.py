"""What the encoder's and the decoder's ops share. An end is its `store`, a ring of bytes, and its `state`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, as_tensor, new_vector
from bitwarp.ops.rabin.offsets import PacketSteps
from bitwarp.ops.rabin.turns import exclusive
from bitwarp.ops.register import unknown_size
from bitwarp.ops.status import copy_what_fits
from bitwarp.ops.steps import TOTALS_PROGRAMS
from bitwarp.ops.tensors import INT64_MAX, from_bytes
from bitwarp.reference.redundancy import Decoding, Encoding, End
from bitwarp.triton_kernels.rabin.redundancy import notes, pieces, store

_PIECE = pieces.PIECE.value
_APPENDED = store.APPENDED.value
NOTES, _COUNTED, _PLACED = notes.SIZE.value, notes.COUNTED.value, notes.PLACED.value

Batch = tuple[Tensor, Tensor]


Receipt = tuple[Batch, Batch, Callable[[], bool]]
"""What an op leaves before it changes an end. If it is then cut short, its result isn't lost.

It has the batch, the result, and a function that tells whether the end has remembered the batch. Only then is
the result whole. The function may sync.
"""

receipts: dict[int, Receipt | None] = {}
"""By the `id` of an end's state. A caller that wants a receipt puts None here, and removes it afterwards."""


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
        if (key := id(self.state)) in receipts:
            receipts[key] = self.given, result, lambda: int(self.state[0]) != batches
        self.work.remember()
        return result


def _store(out: Batch, draft: Draft) -> Tensor:
    if not (status := copy_what_fits(out, draft.result())):
        draft.remember(out)
    return status


END_FORMS: dict[str, Any] = {"at": 2, "store": _store, "guard": exclusive}
"""For `syncing`. Both ends take a batch, then the buffers if any, and then their own memory."""


def deal(packets: int, size: int) -> tuple[int, int]:
    """The number of groups of pieces, and the `group_bits`."""
    bits = pieces.group_bits_for(packets)
    return packets and ((packets + (size << bits) // _PIECE - 1) >> bits) + 1, bits


def for_reference(ring: Tensor, state: Tensor) -> End:
    """It writes to the tensors' own memory."""
    return End(ring.numpy().data, state.numpy().data)  # type: ignore[arg-type]


def fake_batch(data: Tensor, offsets: Tensor, *end: Tensor) -> tuple[Tensor, Tensor]:
    size = unknown_size()
    return data.new_empty(size), offsets.new_empty(offsets.shape, dtype=torch.int64)


class EndSteps(PacketSteps):
    """What both ends' steps share. Their kernels read a status in the notes, and copy it out once."""

    def allocate(self, data: Tensor, offsets: Tensor, *end: Tensor) -> tuple[None, Tensor]:
        return None, new_vector(data, offsets.numel(), torch.int64)


class Place:
    """The launch that fills a result's offsets, and gives its size and the verdict."""

    def __init__(self, kernel: Any) -> None:
        self._launch = Launch(kernel, num_warps=16)

    def __call__(self, own: tuple, out: tuple, noted: Pointer, size: Pointer, status: Pointer) -> None:
        buffer, offsets = out
        packets, capacity = offsets.numel() - 1, INT64_MAX if buffer is None else buffer.numel()
        share = (packets // (_PLACED * TOTALS_PROGRAMS) + 1) * _PLACED
        self._launch(packets // share + 1, *own, offsets, noted, size, status, packets, capacity, share)


def count_appends(size: int, store_size: int) -> int:
    return min(size, store_size) // _APPENDED + 1


def read_note(noted: Pointer, note: int) -> int:
    return int(as_tensor(noted, NOTES)[note])


def leave_receipt(given: Batch, result: Batch, state: Tensor, noted: Pointer) -> None:
    """Before the launch that changes the end."""
    if (key := id(state)) in receipts:
        receipts[key] = given, result, lambda: bool(read_note(noted, _COUNTED))
