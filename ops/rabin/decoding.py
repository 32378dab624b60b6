"""`torch.ops.bitwarp.rabin_decode` and its form with no sync."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, Scratch, new_vector
from bitwarp.ops.rabin.ends import END_FORMS, Batch, Draft, EndSteps, count_pieces, fake_batch, for_reference
from bitwarp.ops.rabin.offsets import as_int64, find_bad_offset
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import ceil_div, to_bytes
from bitwarp.reference import redundancy as reference
from bitwarp.triton_kernels.rabin.redundancy import measure, unpack
from bitwarp.triton_kernels.rabin.redundancy.notes import SUM


def _check_offsets(wire: Tensor, wire_offsets: Tensor) -> None:
    if problem := find_bad_offset(wire_offsets, len(wire)):
        raise ValueError(problem.replace("offsets", "wire_offsets").replace("len(data)", "len(wire)"))


def _draft(wire: Tensor, wire_offsets: Tensor, ring: Tensor, state: Tensor) -> Draft:
    _check_offsets(wire, wire_offsets)
    content = to_bytes(wire)
    packets = [content[start:stop] for start, stop in itertools.pairwise(wire_offsets.tolist())]
    decoding = reference.Decoding(packets, for_reference(ring, state))
    return Draft(decoding, decoding.packets, (wire, wire_offsets), state)


@syncing("rabin_decode", mutates=["ring", "state"], buffers=["data", "offsets"], draft=_draft, **END_FORMS)
def decode_op(wire: Tensor, wire_offsets: Tensor, ring: Tensor, state: Tensor) -> Batch:
    draft = _draft(wire, wire_offsets, ring, state)
    return draft.remember(draft.result())


decode_op.fake(fake_batch)


class _Call(NamedTuple):
    """What passes from measuring the packets to unpacking them."""

    wire: Tensor
    wire_offsets: Tensor
    ring: Tensor
    state: Tensor
    notes: Tensor
    status: Tensor


@decode_op.steps
class _DecodeBatch(EndSteps):
    def __init__(self, *tensors: Tensor) -> None:
        super().__init__()
        self._marks, self._clear = Scratch(torch.int32, torch.uint8), Prepare()
        self._measure = Launch(measure.measure_packets, num_warps=1)
        self._at_hand = Launch(unpack.unpack_at_hand, num_warps=1)
        self._pending = Launch(unpack.unpack_pending, num_warps=1)

    def fill(self, status: Tensor, size: Pointer, out: tuple, *args: Tensor) -> _Call:
        """Check all but the distances, and fill the packets' offsets."""
        (data, offsets), (wire, wire_offsets, ring, state) = out, args
        wire, wire_offsets, packets = wire.contiguous(), as_int64(wire_offsets), wire_offsets.numel() - 1
        notes = self.begin(wire, wire_offsets, offsets, 1, status)
        if packets:
            self.sum_wire(wire, wire_offsets, state, notes, status)
            pieces = count_pieces(packets, wire.numel())
            self._measure(pieces, wire, wire_offsets, offsets, state, notes, status, packets, state.numel())
        self._place(offsets, packets + 1, notes, size)
        call = _Call(wire, wire_offsets, ring, state, notes, status)
        if data is not None:
            self._unpack(call, data, offsets)
        return call

    def conclude(self, box: Mailbox, size: Sequence[int], out: Sequence[Any], call: _Call) -> Batch:
        """Only unpacking checks the distances, so it syncs again."""
        self._unpack(call, data := new_vector(call.wire, size[0], torch.uint8), out[1])
        if box.read_with(call.status)[1][0]:
            raise ValueError(self.explain(call))
        return data, out[1]

    def explain(self, call: _Call, *args: Any) -> str:
        """Each check raises an error of its own."""
        _check_offsets(call.wire, call.wire_offsets)
        start, stop = call.wire_offsets[:2].tolist()
        header = to_bytes(call.wire[start:stop][: reference.HEADER.size])
        stated = reference.check_header(header, int(call.state[0]))
        reference.check_checksum(stated, int(call.notes[SUM.value]), call.state.tolist())
        return reference.INVALID

    def _unpack(self, call: _Call, data: Tensor, offsets: Tensor) -> None:
        wire, wire_offsets, ring, state, notes, status = call
        if packets := offsets.numel() - 1:
            pieces, words = count_pieces(packets, data.numel()), ceil_div(data.numel(), 32)
            pending, waiting = self._marks(wire, words, pieces)
            self._clear(pending, words)
            both = wire, wire_offsets, data, offsets, pending, waiting
            self._at_hand(pieces, *both, ring, state, status, packets, data.numel(), ring.numel())
            self._pending(pieces, *both, status, packets)
            batch = data, offsets
            self.remember((wire, wire_offsets), batch, batch, ring, state, notes, status)
