"""`torch.ops.bitwarp.gf2_matmul`, on matrices with the same batch dimensions."""

import math

from torch import Tensor

from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.gf2._arithmetic import Arithmetic, field_arithmetic
from bitwarp.ops.gf2._fold import fold
from bitwarp.ops.gf2._packed import batch_shape, degree_of, from_ints, new_packed, to_rows
from bitwarp.ops.gf2._strides import layout_of, merge
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import matmul as kernels
from bitwarp.triton_kernels.strided import hide

_WIDE = 512  # with fewer columns, most of a program would idle


@op("gf2_matmul")
def matmul_op(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    n = degree_of(modulus)
    *batch, rows, inner = batch_shape(a, n)
    columns, rank = batch_shape(b, n)[-1], len(batch)
    if not runs_kernels(a):
        lefts, rights, poly = to_rows(a, n), to_rows(b.transpose(rank, rank + 1), n), int(modulus, 16)
        products = [
            reference.dot(row, rights[i // rows * columns + j], poly)
            for i, row in enumerate(lefts)
            for j in range(columns)
        ]
        return from_ints(products, n, (*batch, rows, columns), a.device)

    arithmetic = field_arithmetic(modulus, a.device)
    # The wide kernel doesn't share out the inner dimension, so the result must be what makes the job large.
    if arithmetic.spec.lanes > 1 and columns >= _WIDE and b.stride(-1) == 1 and 0 < inner <= rows * columns:
        return _multiply_wide(a, b, _new_product(a, b, modulus), arithmetic)
    shape = *batch, rows, columns, *a.shape[rank + 1 :]
    left, right = a.unsqueeze(rank + 1), b.transpose(rank, rank + 1).unsqueeze(rank)
    return fold("dot", left.expand(shape), right.expand(shape), arithmetic)


@fake(matmul_op)
def _new_product(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    n = degree_of(modulus)
    return new_packed(a, (*batch_shape(a, n)[:-1], batch_shape(b, n)[-1]), n)


def _multiply_wide(a: Tensor, b: Tensor, out: Tensor, arithmetic: Arithmetic) -> Tensor:
    *batch, rows, columns = out.shape
    run = arithmetic.spec.run
    b_strides = [stride for size, stride in zip(b.shape, b.stride()[:-1], strict=False) if size > 1]
    by_vectors = b.data_ptr() % 16 == 0 and math.gcd(columns, *b_strides) % run == 0
    block = arithmetic.block(side_by_side=True)
    layout = layout_of(merge(batch, a.stride()[:-2], b.stride()[:-2]))
    programs = math.prod(batch) * ceil_div(rows, arithmetic.spec.lanes) * ceil_div(columns, block)
    arguments = hide(rows, a.shape[-1], columns), layout, hide(*a.stride()[-2:], b.stride(-2))
    arithmetic.launch(
        kernels.wide_matmul, programs, block, a, b, out, *arguments, RUN=run if by_vectors else 1
    )
    return out
