"""`torch.ops.bitwarp.rabin_decode` and its form with no sync."""

import itertools
from collections.abc import Sequence
from typing import Any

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
    deal,
    fake_batch,
    for_reference,
    leave_receipt,
    read_note,
)
from bitwarp.ops.rabin.offsets import as_int64, find_bad_offset
from bitwarp.ops.tensors import ceil_div, contiguous, to_bytes
from bitwarp.reference import redundancy as reference
from bitwarp.triton_kernels.rabin.redundancy import chains, measure, store, unpack
from bitwarp.triton_kernels.rabin.redundancy.notes import SUM

_TILE = chains.TILE.value
_SHORT = 1 << 21  # bytes of a batch that `follow_links` remembers
_GUESSED = 16  # times its wire, which a short batch seldom exceeds
_for_checks = Scratch(torch.int64, torch.int64)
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


def _scratch_for_copies(like: Tensor, packets: int, room: int) -> list[Pointer]:
    """The marks, the groups that wait, each stretch's first group, and the links."""
    bits = chains.STRETCH_BITS
    groups, stretches = deal(packets, room)[0], (room >> bits) + 1
    return _for_copies(like, room // 32 + 1, groups, stretches, min(room, 1 << bits))


@decode_op.steps
class _DecodeBatch(EndSteps):
    def __init__(self, wire: Tensor, *others: Tensor) -> None:
        self._measure = Launch(measure.measure_packets, num_warps=1)
        self._place = Place(measure.place_packets)
        self._at_hand = Launch(unpack.unpack_at_hand, num_warps=1, maxnreg=64)
        self._pending = Launch(unpack.unpack_pending, num_warps=1, maxnreg=64)
        self._follow = Launch(chains.follow_links, num_warps=8)
        self._follow_and_remember = self._follow.variant()
        self._followers = chains.FOLLOWERS * all_multiprocessors(wire)
        self._remember = Launch(store.remember_batch, num_warps=1)

    def fill(self, status: Pointer, size: Pointer, out: tuple, *args: Tensor) -> tuple:
        """Check the wire, and fill the packets' offsets. Return the call, and scratch for so many bytes."""
        (data, offsets), (wire, wire_offsets, ring, state) = out, args
        wire, wire_offsets = contiguous(wire), as_int64(wire_offsets)
        wire_size, packets = wire.numel(), wire_offsets.numel() - 1
        groups, group_bits = deal(packets, wire_size)
        pieces = (groups or 1) << group_bits
        notes, findings = _for_checks(wire, NOTES, 3 * pieces)
        sizes = wire_size, packets, ring.numel(), group_bits
        self._measure(groups or 1, wire, wire_offsets, findings, offsets, state, notes, *sizes)
        found = wire_offsets, findings, pieces, group_bits, state, state.numel()
        self._place(found, out, notes, size, status)
        call = wire, wire_offsets, ring, state, notes, packets
        if data is not None:
            self._unpack(call, data, offsets, _scratch_for_copies(wire, packets, data.numel()))
        elif wire_size <= _SHORT:  # the host would only wait now
            room = min(_GUESSED * wire_size, _SHORT)
            return call, room, _scratch_for_copies(wire, packets, room)
        return call, -1, None

    def conclude(self, box: Mailbox, found: Sequence[int], out: Sequence[Any], state: tuple) -> Batch:
        (call, room, scratch), size, offsets = state, found[0], out[1]
        data = new_vector(offsets, size, torch.uint8)
        if size > room:
            scratch = _scratch_for_copies(data, call[-1], size)
        self._unpack(call, data, offsets, scratch)
        return data, offsets

    def explain(self, filled: tuple, *args: Any) -> str:
        """Each check raises an error of its own."""
        wire, wire_offsets, _, state, notes, _ = filled[0]
        _check_offsets(wire, wire_offsets)
        start, stop = wire_offsets[:2].tolist()
        stated = reference.check_header(to_bytes(wire[start:stop][: reference.HEADER.size]), int(state[0]))
        reference.check_checksum(stated, read_note(notes, SUM.value), state.tolist())
        return reference.INVALID

    def _unpack(self, call: tuple, data: Tensor, offsets: Tensor, scratch: list[Pointer]) -> None:
        wire, wire_offsets, ring, state, notes, packets = call
        if not packets:
            return
        pending, waiting, openers, links = scratch
        size, store_size, bits = data.numel(), ring.numel(), chains.STRETCH_BITS
        (groups, group_bits), followers = deal(packets, size), min(size // _TILE + 1, self._followers)
        both = wire, wire_offsets, data, offsets, pending, waiting, openers, notes, packets, group_bits, bits
        followed = data, offsets, pending, links, notes, packets
        leave_receipt((wire, wire_offsets), (data, offsets), state, notes)
        self._at_hand(groups, *both, ring, state, store_size)
        if size <= _SHORT and size <= 1 << bits:
            self._pending(groups, *both, links, 0, groups, unpack.PATIENCE)
            self._follow_and_remember(followers, *followed, 0, bits, ring, state, store_size)
            return
        for stretch in (stretches := range(0, size, 1 << bits)):
            self._pending(ceil_div(groups, len(stretches)), *both, links, stretch, groups, unpack.PATIENCE)
            self._follow(followers, *followed, stretch, bits, None, None, 0)
        appends = count_appends(size, store_size)
        self._remember(appends, data, offsets, ring, state, notes, packets, store_size)
