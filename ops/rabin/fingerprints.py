"""`torch.ops.bitwarp.rabin_fingerprints` and its form with no sync."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import syncing
from bitwarp.ops.launch import Launch
from bitwarp.ops.mailbox import Mailbox
from bitwarp.ops.memory import Pointer, new_vector
from bitwarp.ops.rabin.hits import FindHits, rabin_scan, rolling
from bitwarp.ops.rabin.offsets import PacketSteps, as_int64, refuse_bad_offsets
from bitwarp.ops.steps import TOTALS_PROGRAMS
from bitwarp.ops.tensors import aligned, to_bytes
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels.rabin import collect

Triple = tuple[Tensor, Tensor, Tensor]

_BLOCK, _COUNTED = collect.BLOCK.value, collect.COUNTED.value
_KEPT_FROM = 8  # bits of mask, which `scan` needs to keep fingerprints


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
    total = torch.library.get_ctx().new_dynamic_size()
    return shares.new_empty(total), shares.new_empty(total), shares


@fingerprints_op.steps
class _Sampler(PacketSteps):
    def __init__(
        self, data: Tensor, offsets: Tensor, poly: str, window: int, mask_bits: int, cap: int
    ) -> None:
        scan = rabin_scan(data.device, poly, window, mask_bits)
        self._find_hits = FindHits(scan, spares=1, keeps=mask_bits >= _KEPT_FROM)
        self._limits = cap, window
        self._count = Launch(collect.count_packets, num_warps=_COUNTED // 32)
        self._emit = Launch(collect.emit_fingerprints, R=rolling(poly, window))

    def allocate(self, data: Tensor, offsets: Tensor) -> tuple:
        return None, None, new_vector(data, offsets.numel(), torch.int64)

    def fill(self, status: Pointer, total: Pointer, out: tuple, data: Tensor, offsets: Tensor) -> tuple:
        """The hits are the bitmap, each segment's first rank and each packet's."""
        data, offsets, packets = aligned(data), as_int64(offsets), offsets.numel() - 1
        bits, ranks, state, first_ranks, *kept = self._find_hits(data, packets)
        hits, each = (bits, ranks, first_ranks), (packets // (_COUNTED * TOTALS_PROGRAMS) + 1) * _COUNTED
        sizes = data.numel(), packets, each, *self._limits
        self._count(packets // each + 1, offsets, hits, out[2], state, total, status, *sizes)
        found = data, offsets, hits, kept[0] if kept else None
        if total is None:
            self._write(status, out, found)
        return found

    def conclude(self, box: Mailbox, total: Sequence[int], out: Sequence[Any], state: tuple) -> Triple:
        result = new_vector(out[2], total[0], torch.int64), new_vector(out[2], total[0], torch.int64), out[2]
        self._write(box.unread, result, state)  # they fit
        return result

    def _write(self, status: Pointer, out: tuple, found: tuple) -> None:
        room, size, packets = out[0].numel(), found[0].numel(), found[1].numel() - 1
        self._emit(room // _BLOCK + 1, *found, out, status, size, packets, room)
