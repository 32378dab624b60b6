"""`torch.ops.bitwarp.rabin_decode` and its form with no sync."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.forms import syncing
from bitwarp.ops.gpu import all_multiprocessors
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, Scratch, new_vector
from bitwarp.ops.rabin.ends import (
    END_FORMS,
    NOTES,
    Batch,
    Draft,
    EndSteps,
    Place,
    count_appends,
    count_pieces,
    count_shares,
    fake_batch,
    for_reference,
    leave_receipt,
    read_note,
)
from bitwarp.ops.rabin.offsets import as_int64, find_bad_offset
from bitwarp.ops.tensors import ceil_div, to_bytes
from bitwarp.reference import redundancy as reference
from bitwarp.triton_kernels.rabin.redundancy import chains, measure, store, unpack
from bitwarp.triton_kernels.rabin.redundancy.notes import SUM

_TILE = chains.TILE.value
_for_checks = Scratch(torch.int64, torch.int64, torch.int64)
_for_copies = Scratch(torch.int32, torch.uint8, torch.int32, torch.int32)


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
    notes: Pointer


@decode_op.steps
class _DecodeBatch(EndSteps):
    def __init__(self, wire: Tensor, *others: Tensor) -> None:
        self._survey = Launch(measure.survey_wire, num_warps=8)
        self._measure = Launch(measure.measure_packets, num_warps=1)
        self._place = Place(measure.place_packets)
        self._at_hand = Launch(unpack.unpack_at_hand, num_warps=1)
        self._pending = Launch(unpack.unpack_pending, num_warps=1)
        self._follow = Launch(chains.follow_links, num_warps=8)
        self._followers = chains.FOLLOWERS * all_multiprocessors(wire)
        self._remember = Launch(store.remember_batch, num_warps=1)

    def fill(self, status: Pointer, size: Pointer, out: tuple, *args: Tensor) -> _Call:
        """Check the wire, and fill the packets' offsets."""
        (data, offsets), (wire, wire_offsets, ring, state) = out, args
        wire, wire_offsets = wire.contiguous(), as_int64(wire_offsets)
        wire_size, packets = wire.numel(), wire_offsets.numel() - 1
        shares, pieces = count_shares(packets, wire_size), count_pieces(packets, wire_size)
        notes, sums, needs = _for_checks(wire, NOTES, shares, packets + 1)
        both = wire, wire_offsets, sums, needs, state, notes, wire_size, packets
        self._survey(shares, *both)
        self._measure(pieces, *both, offsets, shares, state.numel(), ring.numel())
        self._place((needs,), out, notes, size, status)
        call = _Call(wire, wire_offsets, ring, state, notes)
        if data is not None:
            self._unpack(call, data, offsets)
        return call

    def conclude(self, box: Mailbox, size: Sequence[int], out: Sequence[Any], call: _Call) -> Batch:
        self._unpack(call, data := new_vector(call.wire, size[0], torch.uint8), out[1])
        return data, out[1]

    def explain(self, call: _Call, *args: Any) -> str:
        """Each check raises an error of its own."""
        _check_offsets(call.wire, call.wire_offsets)
        start, stop = call.wire_offsets[:2].tolist()
        header = to_bytes(call.wire[start:stop][: reference.HEADER.size])
        stated = reference.check_header(header, int(call.state[0]))
        reference.check_checksum(stated, read_note(call.notes, SUM.value), call.state.tolist())
        return reference.INVALID

    def _unpack(self, call: _Call, data: Tensor, offsets: Tensor) -> None:
        wire, wire_offsets, ring, state, notes = call
        if not (packets := offsets.numel() - 1):
            return
        size, store_size, bits = data.numel(), ring.numel(), chains.STRETCH_BITS
        pieces, stretches = count_pieces(packets, size), range(0, size, 1 << bits)
        linked = min(size, 1 << bits)
        pending, waiting, openers, links = _for_copies(wire, size // 32 + 1, pieces, len(stretches), linked)
        both = wire, wire_offsets, data, offsets, pending, waiting, openers, notes, packets, bits
        self._at_hand(pieces, *both, ring, state, store_size)
        followers = min(linked // _TILE + 1, self._followers)
        for stretch in stretches:
            self._pending(ceil_div(pieces, len(stretches)), *both, links, stretch, pieces, unpack.PATIENCE)
            self._follow(followers, data, offsets, pending, links, notes, packets, stretch, bits)
        leave_receipt((wire, wire_offsets), (data, offsets), state, notes)
        appends = count_appends(size, store_size)
        self._remember(appends, data, offsets, ring, state, notes, packets, store_size)
