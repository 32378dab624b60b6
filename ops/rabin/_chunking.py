"""`torch.ops.bitwarp.rabin_chunk` and its form with no sync."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._launch import Launch
from bitwarp.ops._memory import Pointer, mailbox, new_vector
from bitwarp.ops._register import op
from bitwarp.ops._status import blank_status, copy_what_fits, fake_status
from bitwarp.ops._steps import RunningTotals
from bitwarp.ops._tensors import aligned, to_bytes
from bitwarp.ops.rabin._hits import FindHits
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels.rabin import cuts

_CHUNKS_PER_REGION = 12  # on average. In fewer, more chains would fail to meet
_LEAST_REGION = 1 << 12  # bytes, which keeps the regions' tables small beside the data


@op("rabin_chunk", syncs=True)
def chunk_op(data: Tensor, *, poly: str, window: int, mask_bits: int, min_size: int, max_size: int) -> Tensor:
    ends = reference.chunk(to_bytes(data), int(poly, 16), window, mask_bits, min_size, max_size)
    return data.new_tensor(ends, dtype=torch.int64)


@chunk_op.fake
def _(data: Tensor, **options: Any) -> Tensor:
    return data.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@chunk_op.planner
def _(data: Tensor, **options: Any) -> Callable:
    chunker = _Chunker(data.device, **options)

    def run(data: Tensor) -> Tensor:
        box = mailbox(data)
        chain = chunker.count(data, box.numbers)
        chunker.write(chain, ends := new_vector(data, box.read(data)[0][0], torch.int64), None)
        return ends

    return run


@op("rabin_chunk_into", mutates=["ends", "count"])
def chunk_into_op(
    data: Tensor,
    ends: Tensor,
    count: Tensor,
    *,
    poly: str,
    window: int,
    mask_bits: int,
    min_size: int,
    max_size: int,
) -> Tensor:
    found = chunk_op(
        data, poly=poly, window=window, mask_bits=mask_bits, min_size=min_size, max_size=max_size
    )
    count.fill_(len(found))
    return copy_what_fits([ends], [found])


chunk_into_op.fake(fake_status)


@chunk_into_op.planner
def _(data: Tensor, *out: Tensor, **options: Any) -> Callable:
    chunker = _Chunker(data.device, **options)

    def run(data: Tensor, ends: Tensor, count: Tensor) -> Tensor:
        chunker.write(chunker.count(data, count), ends, status := blank_status(data))
        return status

    return run


class _Chunker:
    def __init__(
        self, device: torch.device, poly: str, window: int, mask_bits: int, min_size: int, max_size: int
    ) -> None:
        self._limits, self._gap = (min_size, max_size), 1 << mask_bits
        self._find_hits, self._totals = FindHits(device, poly, window, mask_bits, spares=3), RunningTotals()
        self._guess, self._recount = (Launch(cuts.survey, num_warps=1, GUESS=each) for each in (True, False))
        self._mend, self._write = Launch(cuts.mend, num_warps=1), Launch(cuts.write_ends, num_warps=1)

    def count(self, data: Tensor, count: Pointer) -> tuple:
        """Find the chain of cuts, and return what `write` needs of it."""
        size = data.numel()
        shortest, longest = min(self._limits[0], size + 1), min(self._limits[1], size + 1)
        span = max(_LEAST_REGION, _CHUNKS_PER_REGION * min(shortest + self._gap, longest))
        regions, sizes = size // span + 1, (size, shortest, longest, span)
        bits, ranks, state, entries, walked, counts = self._find_hits(aligned(data), regions + 1)
        tables = (bits, ranks), (entries, walked, counts)
        self._guess(regions, *tables, *sizes)
        self._mend(1, *tables, *sizes, regions)
        self._recount(regions, *tables, *sizes)
        self._totals(counts, regions + 1, state, count)
        return regions, tables, sizes

    def write(self, chain: tuple, ends: Tensor, status: Tensor | None) -> None:
        regions, tables, sizes = chain
        self._write(regions, *tables, ends, status, *sizes, ends.numel())
