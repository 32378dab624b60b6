"""`torch.ops.bitwarp.rabin_encode` and its form with no sync."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, named_scratch, new_vector
from bitwarp.ops.rabin.ends import END_FORMS, Batch, Draft, EndSteps, count_pieces, fake_batch, for_reference
from bitwarp.ops.rabin.hits import FindHits, rabin_scan, rolling
from bitwarp.ops.rabin.offsets import as_int64, refuse_bad_offsets
from bitwarp.ops.steps import RunningTotals
from bitwarp.ops.tensors import aligned, ceil_div, to_bytes
from bitwarp.reference.redundancy import Encoding
from bitwarp.triton_kernels.rabin.redundancy import anchors, format, matches, write

_SAMPLING = f"{format.POLY.value:#x}", format.WINDOW.value, format.MASK_BITS.value
_CELL, _SHORTEST = format.CELL.value, format.SHORTEST.value
_CELLS, _SIZED = anchors.CELLS.value, write.SIZED.value
_scratch = named_scratch(
    firsts=torch.int64,
    anchors=torch.int64,
    leads=torch.int64,
    tallies=torch.int64,
    distances=torch.int64,
    spans=torch.int32,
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
        super().__init__()
        self._find_hits = FindHits(rabin_scan(data.device, *_SAMPLING), spares=0)
        self._find_anchors = Launch(anchors.find_anchors, R=rolling(*_SAMPLING[:2]))
        self._find_leads, self._index = Launch(anchors.find_leads), Launch(anchors.index_anchors)
        self._find_matches = Launch(matches.find_matches, num_warps=1)
        self._tally, self._size = RunningTotals(), Launch(write.size_packets)
        self._write = Launch(write.write_packets, num_warps=1)
        self._seal = Launch(write.seal_batch, num_warps=1)

    def fill(self, status: Tensor, wire_size: Pointer, out: tuple, *args: Tensor) -> Any:
        """Find the matches, and fill the wire's offsets. Only `send` changes what the encoder remembers."""
        (wire, wire_offsets), (data, offsets, ring, index, state) = out, args
        data, offsets = batch = aligned(data), as_int64(offsets)
        size, packets = data.numel(), offsets.numel() - 1
        pieces, cells, slots = count_pieces(packets, size), size // _CELL + 1, size // _SHORTEST
        own = _scratch(
            data,
            firsts=2 * cells,
            anchors=cells,
            leads=cells,
            tallies=2 * pieces + 1,
            distances=slots,
            spans=slots,
        )
        notes = self.begin(data, offsets, own.firsts, 2 * cells, status)
        bitmap, _, tallying = self._find_hits(data, 0)

        blocks, shared = ceil_div(cells, _CELLS), (state, status, packets, cells, ring.numel())
        tables, matched = (own.anchors, own.firsts, own.leads), (own.spans, own.distances, own.tallies)
        self._find_anchors(blocks, data, offsets, bitmap, own.anchors, own.firsts, status, packets, cells)
        self._find_leads(blocks, data, offsets, *tables, ring, index, *shared, index.numel())
        self._find_matches(pieces, data, offsets, own.leads, *matched, ring, *shared)
        self._tally(own.tallies, 2 * pieces + 1, tallying)
        self._size(packets // _SIZED + 1, offsets, own.tallies, wire_offsets, status, packets, pieces)
        self._place(wire_offsets, packets + 1, notes, wire_size)

        def send(wire: Tensor) -> None:
            if packets:
                self._write(pieces, *batch, *matched, wire, wire_offsets, status, packets, wire.numel())
                self.sum_wire(wire, wire_offsets, state, notes, status)
                self._seal(1, wire, state, notes, status)
                self._index(blocks, offsets, own.anchors, index, state, status, cells, index.numel())
                self.remember(batch, (wire, wire_offsets), batch, ring, state, notes, status)

        return send if wire is None else send(wire)

    def conclude(self, box: Mailbox, wire_size: Sequence[int], out: Sequence[Any], send: Callable) -> Batch:
        send(wire := new_vector(out[1], wire_size[0], torch.uint8))
        return wire, out[1]
