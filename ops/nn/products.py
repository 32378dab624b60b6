"""The launches of the two fused products: the tiled one for few tokens, and the batched one for many."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from bitwarp.ops.gpu import can_start_early
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Scratch, new_vector
from bitwarp.ops.nn.packing import COLUMNS, ROWS
from bitwarp.ops.nn.tuning import GROUP, OUTPUTS, Cut, most_registers
from bitwarp.ops.tensors import aligned, ceil_div
from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.nn import product
from bitwarp.triton_kernels.nn.batched import results, ring, shares
from bitwarp.triton_kernels.nn.batched.product import REGISTERS, multiply_batches

_MAP_BYTES, _ADDED_TOKENS = ptx.MAP_BYTES.value, results.ADDED_TOKENS.value


def _padded(x: Tensor, multiple: int) -> Tensor:
    missing = -x.shape[-1] % multiple
    return aligned(functional.pad(x, (0, missing)) if missing else x)


class TiledProduct:
    """See `triton_kernels/nn/product.py`."""

    def __init__(self, like: Tensor) -> None:
        early = can_start_early(like)
        self._arrange = functools.cache(
            lambda batch: Launch(product.arrange_tokens, early=early, BATCH=batch)
        )
        self._multiply = functools.cache(
            lambda T: Launch(
                product.multiply_packed, num_warps=T.warps, maxnreg=most_registers(T), early=early, T=T
            )
        )

    def __call__(
        self, T: product.Tiling, x: Tensor, packed: Tensor, bias: Tensor | None, rows: int
    ) -> Tensor:
        *leading, columns = x.shape
        tokens, batch = x.numel() // columns, T.groups * GROUP
        y, x, batches = x.new_empty(size=(*leading, rows)), _padded(x, COLUMNS), ceil_div(tokens, batch)
        if T.arranged:
            across = ceil_div(columns, COLUMNS)
            arranged = new_vector(x, batches * batch * across * COLUMNS, x.dtype)
            self._arrange(batch)(batches * across, x, arranged, tokens, across)
            x = arranged
        operands = x, aligned(packed), None if bias is None else bias.contiguous(), y
        self._multiply(T)(batches * ceil_div(rows, ROWS), *operands, tokens, rows, columns)
        return y


class BatchedProduct:
    """See `triton_kernels/nn/batched/`."""

    def __init__(self, like: Tensor) -> None:
        launch = functools.partial(Launch, early=can_start_early(like))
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

    def __call__(self, cut: Cut, x: Tensor, packed: Tensor, bias: Tensor | None, outputs: int) -> Tensor:
        (*leading, depth), (T, programs, most_splits) = x.shape, cut
        tokens, x, y = x.numel() // depth, _padded(x, 8), x.new_empty(size=(*leading, outputs + 3 & -4))
        sums = programs * T.batch * OUTPUTS if most_splits > 1 else 0
        maps, partial = self._scratch(x, programs * _MAP_BYTES, sums)
        biases = (y, 0) if bias is None else (bias.contiguous(), outputs)
        common = y, partial, *biases, None, tokens, outputs, most_splits
        self._multiply(T)(programs, x, aligned(packed), maps, *common, depth, 1)
        if most_splits > 1:
            units = ceil_div(tokens, T.batch) * ceil_div(outputs, OUTPUTS) % programs
            self._add(units, *common, T.batch, programs, rows=T.batch // _ADDED_TOKENS)
        return y[..., :outputs].clone(memory_format=torch.contiguous_format) if outputs % 4 else y
