"""`torch.ops.bitwarp.rabin_fingerprints` and its form with no sync."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.clmad.verdicts import assembler
from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, named_scratch, new_vector
from bitwarp.ops.rabin.hits import rabin_launches, rolling
from bitwarp.ops.rabin.offsets import PacketSteps, as_int64, refuse_bad_offsets
from bitwarp.ops.register import unknown_size
from bitwarp.ops.steps import TOTALS_PROGRAMS, TOTALS_STATE, RunningTotals
from bitwarp.ops.tensors import aligned, to_bytes
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels import totals
from bitwarp.triton_kernels.rabin import bitmap, collect, scan

Triple = tuple[Tensor, Tensor, Tensor]

_BLOCK, _COUNTED = collect.BLOCK.value, collect.COUNTED.value
_TILE, _SEGMENTS, _WORDS = scan.TILE.value, scan.THREADS.value, bitmap.WORDS_PER_SEGMENT.value
_SUMMED = totals.SUMMED.value
_KEPT_FROM = 8  # bits of mask, which `scan` needs to keep fingerprints
_MOST_RANKERS = 64  # with more, the ranks get a launch of their own
_scratch = named_scratch(
    bits=torch.int32, **dict.fromkeys(["ranks", "firsts", "ranking", "state", "kept"], torch.int64)
)


@syncing("rabin_fingerprints", buffers=["values", "positions", "shares"])
def fingerprints_op(
    data: Tensor, offsets: Tensor, *, poly: str, window: int, mask_bits: int, cap: int
) -> Triple:
    refuse_bad_offsets(offsets, len(data))
    lists = reference.fingerprints(to_bytes(data), offsets.tolist(), int(poly, 16), window, mask_bits, cap)
    values, positions, shares = (data.new_tensor(each, dtype=torch.int64) for each in lists)
    return values, positions, shares


@fingerprints_op.fake
def _(data: Tensor, offsets: Tensor, **options: Any) -> Triple:
    shares = offsets.new_empty(offsets.shape, dtype=torch.int64)
    total = unknown_size()
    return shares.new_empty(total), shares.new_empty(total), shares


@fingerprints_op.steps
class _Sampler(PacketSteps):
    def __init__(
        self, data: Tensor, offsets: Tensor, poly: str, window: int, mask_bits: int, cap: int
    ) -> None:
        self._device = data.device
        self._mark, self._rank = rabin_launches(poly, window, mask_bits), RunningTotals()
        self._kept, self._cap, self._window = scan.KEPT.value * (mask_bits >= _KEPT_FROM), cap, window
        self._count = Launch(collect.count_packets, num_warps=_COUNTED // 32, maxnreg=40)
        self._emit = Launch(collect.emit_fingerprints, R=rolling(poly, window))
        self._emit_kept = self._emit.variant()

    def allocate(self, data: Tensor, offsets: Tensor) -> tuple:
        return None, None, new_vector(data, offsets.numel(), torch.int64)

    def fill(self, status: Pointer, total: Pointer, out: tuple, data: Tensor, offsets: Tensor) -> tuple:
        """The hits are the bitmap, each segment's first rank and each packet's."""
        data, offsets, packets = aligned(data), as_int64(offsets), offsets.numel() - 1
        tiles = (size := data.numel()) // _TILE + 1  # the position just past the end has a rank too
        segments, ptxas = tiles * _SEGMENTS, assembler(self._device)
        # By table, to keep fingerprints takes as long as to read their windows again.
        num_kept = 0 if ptxas is None else tiles * self._kept
        own = _scratch(
            data,
            bits=segments * _WORDS,
            ranks=segments + 1,
            firsts=packets,
            ranking=TOTALS_STATE,
            state=TOTALS_STATE,
            kept=num_kept,
        )
        states, hits = (own.ranking, own.state), (own.bits, own.ranks, own.firsts)
        kept = own.kept if num_kept else None
        self._mark(ptxas)(tiles, data, own.bits, own.ranks, states, size, kept)
        if (rankers := segments // _SUMMED + 1) > _MOST_RANKERS:
            self._rank(own.ranks, segments + 1, own.ranking)
            rankers = 0
        each = (packets // (_COUNTED * TOTALS_PROGRAMS) + 1) * _COUNTED
        arguments = *states, total, status, size, packets, each, self._cap, self._window, rankers
        self._count(packets // each + (rankers or 1), offsets, hits, out[2], *arguments)
        found = data, offsets, hits, kept, size, packets
        if total is None:
            self._write(status, out, out[0].numel(), found)
        return found

    def conclude(self, box: Mailbox, total: Sequence[int], out: Sequence[Any], state: tuple) -> Triple:
        count, shares = total[0], out[2]
        result = new_vector(shares, count, torch.int64), new_vector(shares, count, torch.int64), shares
        self._write(box.unread, result, count, state)  # they fit
        return result

    def _write(self, status: Pointer, out: tuple, room: int, found: tuple) -> None:
        data, offsets, hits, kept, size, packets = found
        emit = self._emit if kept is None else self._emit_kept
        emit(room // _BLOCK + 1, data, offsets, hits, kept, out, status, size, packets, room)
