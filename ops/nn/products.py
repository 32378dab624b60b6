"""The launches of the two fused products: the tiled one for few tokens, and the batched one for many."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bitwarp.ops.gpu import can_start_early
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Scratch, new_vector
from bitwarp.ops.nn.packing import COLUMNS, ROWS, without_padding
from bitwarp.ops.nn.tuning import CLEARING_PROGRAMS, GROUP, OUTPUTS, Cut, most_batches, most_registers
from bitwarp.ops.tensors import aligned, ceil_div
from bitwarp.triton_kernels import prepare, ptx
from bitwarp.triton_kernels.nn import product, schedule
from bitwarp.triton_kernels.nn.batched import results, ring, shares
from bitwarp.triton_kernels.nn.batched.product import REGISTERS, multiply_batches

_MAP_BYTES, _ADDED_TOKENS = ptx.MAP_BYTES.value, results.ADDED_TOKENS.value
_ENTRY, _CLEARED = schedule.ENTRY.value, prepare.CLEARED.value


def _padded(x: Tensor, multiple: int) -> Tensor:
    missing = -x.shape[-1] % multiple
    return aligned(functional.pad(x, (0, missing)) if missing else x)


class _Product:
    """With `offsets`, the weight is a stack of experts, and x has a run of rows for each."""

    def __init__(self, like: Tensor) -> None:
        self._launch = functools.partial(Launch, early=can_start_early(like))
        self._write_schedule = self._launch(schedule.write_schedule, num_warps=8)

    def _schedule(self, offsets: Tensor | None, y: Tensor, tokens: int, batch: int) -> tuple[Any, int, int]:
        """The schedule, the experts, and the most batches that there can be."""
        if offsets is None:
            return None, 1, ceil_div(tokens, batch)
        experts = offsets.shape[0] - 1
        batches = most_batches(tokens, experts, batch)
        entries = new_vector(y, (1 + batches) * _ENTRY, torch.int32)
        programs = min(ceil_div(y.numel(), _CLEARED), CLEARING_PROGRAMS)
        self._write_schedule(programs, offsets.contiguous(), entries, y, experts, tokens, y.shape[-1], batch)
        return entries, experts, batches


class TiledProduct(_Product):
    """See `triton_kernels/nn/product.py`."""

    def __init__(self, like: Tensor) -> None:
        super().__init__(like)
        launch = self._launch
        self._arrange = functools.cache(lambda batch: launch(product.arrange_tokens, BATCH=batch))
        self._multiply = functools.cache(
            lambda T: launch(product.multiply_packed, num_warps=T.warps, maxnreg=most_registers(T), T=T)
        )

    def __call__(
        self,
        T: product.Tiling,
        x: Tensor,
        packed: Tensor,
        bias: Any,
        rows: int,
        offsets: Tensor | None = None,
    ) -> Tensor:
        *leading, columns = x.shape
        tokens, batch = x.numel() // columns, T.groups * GROUP
        y, x = x.new_empty(size=(*leading, rows)), _padded(x, COLUMNS)
        entries, experts, batches = self._schedule(offsets, y, tokens, batch)
        if T.arranged:
            across = ceil_div(columns, COLUMNS)
            arranged = new_vector(x, batches * batch * across * COLUMNS, x.dtype)
            self._arrange(batch)(batches * across, x, arranged, tokens, across)
            x = arranged
        operands = x, aligned(packed), None if bias is None else bias.contiguous(), y, entries
        self._multiply(T)(batches * ceil_div(rows, ROWS), *operands, tokens, rows, columns, experts)
        return y


class BatchedProduct(_Product):
    """See `triton_kernels/nn/batched/`."""

    def __init__(self, like: Tensor) -> None:
        super().__init__(like)
        launch = self._launch
        self._scratch = Scratch(torch.uint8, torch.float32)
        self._add = launch(results.add_splits, num_warps=results.STRIPS.value)
        self._multiply = functools.cache(
            lambda T: launch(
                multiply_batches,
                num_warps=4 * shares.WARPGROUPS.value,
                maxnreg=REGISTERS.value,
                shared=ring.shared_bytes(T.batch, T.slots),
                T=T,
            )
        )

    def __call__(
        self, cut: Cut, x: Tensor, packed: Tensor, bias: Any, outputs: int, offsets: Tensor | None = None
    ) -> Tensor:
        (*leading, depth), (T, programs, most_splits) = x.shape, cut
        tokens, x, y = x.numel() // depth, _padded(x, 8), x.new_empty(size=(*leading, outputs + 3 & -4))
        entries, experts, batches = self._schedule(offsets, y, tokens, T.batch)
        sums = programs * T.batch * OUTPUTS if most_splits > 1 else 0
        maps, partial = self._scratch(x, programs * _MAP_BYTES, sums)
        biases = (y, 0) if bias is None else (bias.contiguous(), outputs)
        common = y, partial, *biases, entries, tokens, outputs, most_splits
        self._multiply(T)(programs, x, aligned(packed), maps, *common, depth, experts)
        if most_splits > 1:  # how many units are split depends on the schedule, which the host can't see
            units = batches * ceil_div(outputs, OUTPUTS) % programs if entries is None else programs // 2
            self._add(units, *common, T.batch, programs, rows=T.batch // _ADDED_TOKENS)
        return without_padding(y, outputs)
