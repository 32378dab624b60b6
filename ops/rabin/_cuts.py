"""`torch.ops.bitwarp.rabin_chunk` and its form with no sync."""

from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._launch import launch, runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._status import Status, copy_what_fits, fake_status
from bitwarp.ops._tensors import aligned, to_bytes
from bitwarp.ops.rabin._hits import find_hits
from bitwarp.reference import rabin as reference
from bitwarp.triton_kernels.rabin import cuts

_CHUNKS_PER_REGION = 12  # on average. In fewer, more chains would fail to meet
_LEAST_REGION = 1 << 12  # bytes, which keeps the regions' tables small beside the data


@op("rabin_chunk", syncs=True)
def chunk_op(data: Tensor, poly: str, window: int, mask_bits: int, min_size: int, max_size: int) -> Tensor:
    if not runs_kernels(data):
        ends = reference.chunk(to_bytes(data), int(poly, 16), window, mask_bits, min_size, max_size)
        return data.new_tensor(ends, dtype=torch.int64)
    chain = _Chain(data, poly, window, mask_bits, min_size, max_size)
    return chain.write(chain.count.new_empty(int(chain.count)))


@fake(chunk_op)
def _(data: Tensor, *options: Any) -> Tensor:
    return data.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@op("rabin_chunk_into", mutates=["ends", "count"])
def chunk_into_op(
    data: Tensor,
    ends: Tensor,
    count: Tensor,
    poly: str,
    window: int,
    mask_bits: int,
    min_size: int,
    max_size: int,
) -> Tensor:
    if not runs_kernels(data):
        found = chunk_op(data, poly, window, mask_bits, min_size, max_size)
        count.fill_(len(found))
        return copy_what_fits([ends], [found])
    chain = _Chain(data, poly, window, mask_bits, min_size, max_size)
    chain.write(ends)
    count.copy_(chain.count)
    return (count > len(ends)).int() * Status.OVERFLOW.value


fake(chunk_into_op)(fake_status)


class _Chain:
    """The chain of cuts, counted but not yet written."""

    def __init__(
        self, data: Tensor, poly: str, window: int, mask_bits: int, min_size: int, max_size: int
    ) -> None:
        size = data.numel()
        shortest, longest = min(min_size, size + 1), min(max_size, size + 1)
        span = max(_LEAST_REGION, _CHUNKS_PER_REGION * min(shortest + (1 << mask_bits), longest))
        self._regions, self._sizes = size // span + 1, (size, shortest, longest, span)
        hits = find_hits(aligned(data), poly, window, mask_bits)
        entries, walked, counts = (hits[1].new_empty(self._regions + 1) for _ in range(3))
        self._tables = tables = hits, (entries, walked, counts)
        launch(cuts.survey, self._regions, *tables, *self._sizes, GUESS=True, num_warps=1)
        launch(cuts.mend, 1, *tables, *self._sizes, self._regions, num_warps=1)
        launch(cuts.survey, self._regions, *tables, *self._sizes, GUESS=False, num_warps=1)
        self.count = counts.cumsum_(0)[-1]

    def write(self, ends: Tensor) -> Tensor:
        launch(cuts.write_ends, self._regions, *self._tables, ends, *self._sizes, len(ends), num_warps=1)
        return ends
