"""`torch.ops.bitwarp.rabin_encode` and its form with no sync."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.clmad.verdicts import assembler
from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, named_scratch, new_vector, seen_as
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
)
from bitwarp.ops.rabin.hits import rolling
from bitwarp.ops.rabin.offsets import as_int64, refuse_bad_offsets
from bitwarp.ops.steps import TOTALS_STATE, RunningTotals
from bitwarp.ops.tensors import aligned, to_bytes
from bitwarp.reference.redundancy import Encoding
from bitwarp.triton_kernels.rabin.packets import CHECKED
from bitwarp.triton_kernels.rabin.redundancy import anchors, checksum, format, matches, write
from bitwarp.triton_kernels.rabin.redundancy.notes import PLACED
from bitwarp.triton_kernels.rabin.scan import THREADS, TILE

_CELL, _SHORTEST, _CELLS = format.CELL.value, format.SHORTEST.value, anchors.CELLS.value
_TILE, _SEGMENTS, _CHECKED = TILE.value, THREADS.value, CHECKED.value
_PLACED, _SUMMED = PLACED.value, checksum.SUMMED.value
_MOST_SUMMERS = 2048  # each ends with two atomics on the same words
_FEW_TALLIES = 3 * _PLACED  # which need no launch of their own
_scratch = named_scratch(
    **dict.fromkeys(["bitmap", "spans"], torch.int32),
    **dict.fromkeys(
        ["counts", "firsts", "tallying", "notes", "anchors", "leads", "distances", "tallies"], torch.int64
    ),
)


def _draft(data: Tensor, offsets: Tensor, ring: Tensor, index: Tensor, state: Tensor) -> Draft:
    refuse_bad_offsets(offsets, len(data))
    encoding = Encoding(to_bytes(data), offsets.tolist(), for_reference(ring, state), index.numpy().data)  # type: ignore[arg-type]
    return Draft(encoding, encoding.wire, (data, offsets), state)


@syncing(
    "rabin_encode",
    mutates=["ring", "index", "state"],
    buffers=["wire", "wire_offsets"],
    draft=_draft,
    **END_FORMS,
)
def encode_op(data: Tensor, offsets: Tensor, ring: Tensor, index: Tensor, state: Tensor) -> Batch:
    draft = _draft(data, offsets, ring, index, state)
    return draft.remember(draft.result())


encode_op.fake(fake_batch)


@encode_op.steps
class _EncodeBatch(EndSteps):
    def __init__(self, data: Tensor, *others: Tensor) -> None:
        spec = rolling(f"{format.POLY.value:#x}", format.WINDOW.value)
        self._device = data.device
        self._scan = functools.cache(
            lambda ptxas: Launch(anchors.scan_batch, ptxas=ptxas, R=spec, CLMAD=ptxas is not None)
        )
        self._find_anchors = Launch(anchors.find_anchors, R=spec)
        self._find_leads = Launch(anchors.find_leads)
        self._find_matches = Launch(matches.find_matches, num_warps=1, maxnreg=72)
        self._tally, self._place = RunningTotals(), Place(write.place_wire_packets)
        self._write = Launch(write.write_packets, num_warps=1)
        self._seal = Launch(write.seal_batch, num_warps=1, maxnreg=64)

    def fill(self, status: Pointer, wire_size: Pointer, out: tuple, *args: Tensor) -> Any:
        """Find the matches, and fill the wire's offsets. Only `send` changes what the encoder remembers."""
        (wire, wire_offsets), (data, offsets, ring, index, state) = out, args
        data, offsets = batch = aligned(data), as_int64(offsets)
        size, packets, store_size, entries = data.numel(), offsets.numel() - 1, ring.numel(), index.numel()
        groups, group_bits = deal(packets, size)
        pieces, cells, slots = groups << group_bits, size // _CELL + 1, size // _SHORTEST
        tiles, blocks, tallied = size // _TILE + 1, (cells - 1) // _CELLS + 1, 2 * pieces + 1
        own = _scratch(
            data,
            bitmap=tiles * _TILE // 32,
            counts=tiles * _SEGMENTS + 1,
            firsts=2 * cells,
            tallying=TOTALS_STATE,
            notes=NOTES,
            anchors=cells,
            leads=cells,
            spans=slots,
            distances=slots,
            tallies=tallied,
        )
        data, offsets = seen_as(data, torch.uint8), seen_as(offsets, torch.int64)  # most launches take them
        notes, tables, matched = own.notes, (own.anchors, own.firsts), (own.spans, own.distances, own.tallies)
        scan = self._scan(assembler(self._device))
        scan(tiles, data, own.bitmap, own.counts, own.firsts, own.tallying, state, notes, size)
        programs = max(blocks, packets // _CHECKED + 1)
        self._find_anchors(programs, data, offsets, own.bitmap, *tables, notes, size, packets, cells)
        shared = state, notes, packets, cells, store_size
        self._find_leads(blocks, data, offsets, *tables, own.leads, ring, index, *shared, entries)
        self._find_matches(groups, data, offsets, own.leads, *matched, ring, *shared, group_bits)
        if packets >= _PLACED or tallied > _FEW_TALLIES:
            self._tally(own.tallies, tallied, own.tallying)
            tallied = 0
        self._place((offsets, own.tallies, pieces, group_bits, tallied), out, notes, wire_size, status)

        def send(wire: Tensor) -> None:
            if packets:
                self._write(groups, data, offsets, *matched, wire, wire_offsets, notes, packets, group_bits)
                leave_receipt(batch, (wire, wire_offsets), state, notes)
                summers = min(wire.numel() // (8 * _SUMMED) + 1, _MOST_SUMMERS)
                programs = max(blocks, count_appends(size, store_size), summers)
                stored = ring, state, notes, packets, store_size
                sealed = wire, wire_offsets, own.anchors, index, cells, entries, summers
                self._seal(programs, data, offsets, *stored, *sealed)

        return send if wire is None else send(wire)

    def conclude(self, box: Mailbox, wire_size: Sequence[int], out: Sequence[Any], send: Callable) -> Batch:
        send(wire := new_vector(out[1], wire_size[0], torch.uint8))
        return wire, out[1]
