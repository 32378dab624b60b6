"""`torch.ops.bitwarp.gf2_sum`, `gf2_dot` and `gf2_evaluate`. Each folds its operands' last dimension."""

import functools
import math
from typing import NamedTuple

from torch import Tensor

from bitwarp.ops._launch import runs_kernels
from bitwarp.ops._register import fake, op
from bitwarp.ops._tensors import ceil_div
from bitwarp.ops.gf2._arithmetic import Arithmetic, addition, field_arithmetic
from bitwarp.ops.gf2._packed import (
    batch_shape,
    degree_of,
    element_size,
    from_ints,
    new_packed,
    to_ints,
    to_rows,
)
from bitwarp.ops.gf2._strides import Steps, if_aligned, in_elements, layout_of, merge, steps_of
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import fold as kernels
from bitwarp.triton_kernels.strided import hide

_IN_FLIGHT = 4 << 20  # bytes of partial results that keep a large GPU's memory busy
_IN_A_ROW = 64  # bytes that neighbouring threads should read together
_LEAST_STEPS = 64  # terms in a partial result, which keeps those few beside the input


@op("gf2_sum")
def sum_op(a: Tensor, n: int) -> Tensor:
    if not runs_kernels(a):
        return from_ints(
            [reference.total(row, n) for row in to_rows(a, n)], n, batch_shape(a, n)[:-1], a.device
        )
    return fold("sum", a, a, addition(n))


@fake(sum_op)
def _new_sums(a: Tensor, n: int) -> Tensor:
    return new_packed(a, batch_shape(a, n)[:-1], n)


@op("gf2_dot")
def dot_op(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    if not runs_kernels(a):
        n, poly = degree_of(modulus), int(modulus, 16)
        dots = [reference.dot(x, y, poly) for x, y in zip(to_rows(a, n), to_rows(b, n), strict=True)]
        return from_ints(dots, n, batch_shape(a, n)[:-1], a.device)
    return fold("dot", a, b, field_arithmetic(modulus, a.device))


@op("gf2_evaluate")
def evaluate_op(coefficients: Tensor, x: Tensor, modulus: str) -> Tensor:
    """x has a point for each row of coefficients."""
    if not runs_kernels(x):
        n, poly = degree_of(modulus), int(modulus, 16)
        pairs = zip(to_rows(coefficients, n), to_ints(x, n), strict=True)
        return from_ints([reference.evaluate(*pair, poly) for pair in pairs], n, batch_shape(x, n), x.device)
    return fold("horner", coefficients, x, field_arithmetic(modulus, x.device))


@fake(dot_op, evaluate_op)
def _new_values(a: Tensor, b: Tensor, modulus: str) -> Tensor:
    return _new_sums(a, degree_of(modulus))


def fold(operation: str, a: Tensor, b: Tensor, arithmetic: Arithmetic) -> Tensor:
    """Fold each row of a to a few partial results, and those again, until one is left."""
    n = arithmetic.n
    shape = tuple(batch_shape(a, n))
    (a, a_strides), (b, b_strides) = in_elements(a, n), in_elements(b, n)
    b_strides += (0,) if operation == "horner" else ()
    while True:
        step = _plan_pass(shape, a_strides, b_strides, element_size(n), arithmetic.spec.run)
        out = new_packed(a, (step.results,) if step.ways > 1 else shape[:-1], n)
        steps = if_aligned(step.steps, a, b)
        arithmetic.launch_each(
            kernels.fold, step.results, bool(steps), a, b, out, *step.arguments, OP=operation, STEPS=steps
        )
        if step.ways == 1:
            return out
        a, a_strides, shape = out, step.out_strides, (*shape[:-1], step.ways)
        if operation != "horner":
            operation, arithmetic, b, b_strides = "sum", addition(n), a, a_strides


class _Pass(NamedTuple):
    ways: int
    results: int
    out_strides: tuple[int, ...]
    """Of the partial results, with the ways last."""
    arguments: tuple
    """The kernel's, from `sizes` to `doublings`."""
    steps: Steps


@functools.lru_cache(maxsize=1024)
def _plan_pass(shape: tuple[int, ...], a: tuple[int, ...], b: tuple[int, ...], size: int, run: int) -> _Pass:
    """For operands with strides a and b, and elements of `size` bytes."""
    rows, length = math.prod(shape[:-1]), shape[-1]
    along_rows = a[-1] == 1 and b[-1] <= 1
    stored = max(math.prod(n for n, stride in zip(shape, each, strict=True) if stride) for each in (a, b))
    wanted = _IN_FLIGHT // max(1, rows * size)
    if along_rows:  # unless broadcasting has made the rows many beside the operands
        wanted = max(wanted, min(_IN_A_ROW // size, stored // max(1, rows * _LEAST_STEPS)))
    doublings = max(1, min(wanted, length // _LEAST_STEPS)).bit_length() - 1
    ways = 1 << doublings

    # Neighbouring threads should read neighbouring elements, so the ways go innermost or outermost.
    axes = [(*axis, 0) for axis in zip(shape[:-1], a, b, strict=False)]
    axes.insert(len(axes) if along_rows else 0, (ways, a[-1], b[-1], 1))
    dimensions = merge(*zip(*axes, strict=True))
    row_strides = [math.prod(shape[d + 1 : -1]) for d in range(len(shape) - 1)]
    out_strides = (*(ways * stride for stride in row_strides), 1) if along_rows else (*row_strides, rows)

    late = -length % ways  # zeros in front change no power
    starts, strides = (-late * a[-1], -late * b[-1]), (ways * a[-1], ways * b[-1])
    steps = steps_of(dimensions, run)
    if steps and (dimensions[0].size % run or any((starts[i] | strides[i]) * steps[i] % run for i in (0, 1))):
        steps = None
    sizes = hide(rows * ways, ceil_div(length, ways), late)
    arguments = sizes, layout_of(dimensions), hide(*starts), hide(*strides), doublings
    return _Pass(ways, rows * ways, out_strides, arguments, steps)
