"""`torch.ops.bitwarp.gf2_sum`, `gf2_dot` and `gf2_evaluate`. Each folds its operands' last dimension."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from bitwarp.ops.gf2.arithmetic import Arithmetic, addition, field_arithmetic
from bitwarp.ops.gf2.elementwise import Binary
from bitwarp.ops.gf2.packed import (
    batch_shape,
    degree_of,
    dtype_of,
    element_size,
    from_ints,
    new_packed,
    to_ints,
    to_rows,
)
from bitwarp.ops.gf2.strides import Steps, if_aligned, in_elements, layout_of, merge, steps_of
from bitwarp.ops.gf2.tuning import (
    CACHED_BYTES,
    CROSSED_ROWS,
    CROSSED_STEPS,
    CROWDED_FOLD,
    FEW_STEPS,
    IN_A_ROW,
    IN_FLIGHT,
    LARGE_FOLD,
    LEAST_STEPS,
    SHORT_ROW,
)
from bitwarp.ops.memory import Pointer, new_vector
from bitwarp.ops.register import op
from bitwarp.ops.tensors import ceil_div
from bitwarp.reference.gf2 import field as reference
from bitwarp.triton_kernels.gf2 import fold as kernels
from bitwarp.triton_kernels.strided import hide

_SECTOR = 32  # bytes, the least that memory serves
_VECTOR = 16


@op("gf2_sum")
def sum_op(a: Tensor, *, n: int) -> Tensor:
    return from_ints([reference.total(row, n) for row in to_rows(a, n)], n, batch_shape(a, n)[:-1], a.device)


@op("gf2_dot")
def dot_op(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    n, poly = degree_of(modulus), int(modulus, 16)
    dots = [reference.dot(x, y, poly) for x, y in zip(to_rows(a, n), to_rows(b, n), strict=True)]
    return from_ints(dots, n, batch_shape(a, n)[:-1], a.device)


@op("gf2_evaluate")
def evaluate_op(coefficients: Tensor, x: Tensor, *, modulus: str) -> Tensor:
    """x has a point for each row of coefficients."""
    n, poly = degree_of(modulus), int(modulus, 16)
    pairs = zip(to_rows(coefficients, n), to_ints(x, n), strict=True)
    return from_ints([reference.evaluate(*pair, poly) for pair in pairs], n, batch_shape(x, n), x.device)


@sum_op.fake
def _new_sums(a: Tensor, *, n: int) -> Tensor:
    return new_packed(a, batch_shape(a, n)[:-1], n)


@dot_op.fake
@evaluate_op.fake
def _(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    return _new_sums(a, n=degree_of(modulus))


@sum_op.planner
def _(a: Tensor, *, n: int) -> Callable[[Tensor], Tensor]:
    fold = plan_fold("sum", addition(n))
    return lambda a: fold(a, a)


@dot_op.planner
def _(a: Tensor, b: Tensor, *, modulus: str) -> Binary:
    return plan_fold("dot", field_arithmetic(modulus, a.device))


@evaluate_op.planner
def _(coefficients: Tensor, x: Tensor, *, modulus: str) -> Binary:
    return plan_fold("horner", field_arithmetic(modulus, x.device))


def plan_fold(operation: str, arithmetic: Arithmetic) -> Binary:
    n, horner, passes = arithmetic.n, operation == "horner", Passes(operation, arithmetic)

    def fold(a: Tensor, b: Tensor) -> Tensor:
        shape = tuple(batch_shape(a, n))
        (a, a_strides), (b, b_strides) = in_elements(a, n), in_elements(b, n)
        out = new_packed(a, shape[:-1], n)
        passes(a, a, b, out, shape, a_strides, (*b_strides, 0) if horner else b_strides)
        return out

    return fold


class Passes:
    """Fold each row of a to a few partial results, and those again, until one is left."""

    def __init__(self, operation: str, arithmetic: Arithmetic) -> None:
        n, self._horner = arithmetic.n, operation == "horner"
        self._first = arithmetic.variants(kernels.fold_rows, "STEPS", OP=operation)
        self._later = (
            self._first if self._horner else addition(n).variants(kernels.fold_rows, "STEPS", OP="sum")
        )
        self._blocks, self._limbs, self._dtype = arithmetic.blocks, ceil_div(n, 64), dtype_of(n)
        self._kind = operation, element_size(n), arithmetic.run, arithmetic.blocks[False]

    def __call__(self, like: Tensor, a: Pointer, b: Pointer, out: Pointer, *shape_and_strides: tuple) -> None:
        """The shape, and the strides of a and of b, are in elements."""
        variant = self._first
        for each in _choose_passes(*shape_and_strides, *self._kind):
            partial = new_vector(like, each.results * self._limbs, self._dtype) if each.ways > 1 else out
            steps = if_aligned(each.steps, a, b)
            block = self._blocks[steps is not None]
            variant(block, each.arguments[1], steps)(
                ceil_div(each.results, block), a, b, partial, *each.arguments
            )
            a, b, variant = partial, b if self._horner else partial, self._later


class _Pass(NamedTuple):
    ways: int
    results: int
    out_strides: tuple[int, ...]
    """Of the partial results, with the ways last."""
    arguments: tuple
    """The kernel's, from `sizes` to `doublings`."""
    steps: Steps


@functools.lru_cache(maxsize=1024)
def _choose_passes(
    shape: tuple[int, ...],
    a: tuple[int, ...],
    b: tuple[int, ...],
    operation: str,
    size: int,
    run: int,
    block: int,
) -> list[_Pass]:
    passes = [_choose_pass(shape, a, b, operation == "dot", size, run, block)]
    while (last := passes[-1]).ways > 1:
        a = last.out_strides
        b = b if operation == "horner" else a
        passes.append(_choose_pass((*shape[:-1], last.ways), a, b, False, size, run, block))
    return passes


def _lies_along_rows(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether a row's terms lie closer together than the rows do."""
    apart = [stride for n, stride in zip(shape[:-1], strides, strict=False) if n > 1 and stride]
    return strides[-1] <= min(apart, default=strides[-1])


def _ways_for_cache(length: int, program_bytes: int, size: int) -> int:
    """A thread comes back to a sector for each of its terms, unless the ways span one.

    So a program's rows, which take `program_bytes` with one way, must stay in the cache. And a thread has 8
    neighbouring results of up to 2 bytes: if each has a multiple of 4 terms, a warp's loads share few banks.
    """
    ways = 1
    while ways * size < _SECTOR:
        terms, clashes = length // ways, size <= 2 and ways * size < _VECTOR and length % (4 * ways) == 0
        if program_bytes <= CACHED_BYTES * ways and terms <= (4 if clashes else FEW_STEPS):
            break
        ways *= 2
    return ways


def _choose_ways(
    shape: tuple[int, ...], a: tuple[int, ...], b: tuple[int, ...], reads_b: bool, size: int, block: int
) -> tuple[int, bool]:
    """The most ways to deal a row out to, and whether neighbouring threads take the ways of one row."""
    rows, length = max(1, math.prod(shape[:-1])), shape[-1]
    stored = [math.prod(n for n, stride in zip(shape, each, strict=True) if stride) for each in (a, b)]
    per_row = max(stored) // rows  # under the length, if broadcasting has made the rows many
    wanted, most = IN_FLIGHT // (rows * size), length // LEAST_STEPS
    along = _lies_along_rows(shape, a), _lies_along_rows(shape, b)
    wastes_sectors = max(stored) * size >= LARGE_FOLD and length > SHORT_ROW and size < _SECTOR // 2
    if all(along) and a[-1]:
        ways = min(max(wanted, min(IN_A_ROW // size, per_row // LEAST_STEPS)), most)
        least = 1
        if max(stored) * size >= CROWDED_FOLD and size < _SECTOR // 2:
            read = sum(stored) // rows if reads_b else per_row
            least = _ways_for_cache(per_row, read * size * block, size)
        while wastes_sectors and least * size < _SECTOR and per_row // least > FEW_STEPS:
            least *= 2
        return max(ways, least), True
    if any(along) and wastes_sectors and min(stored) == rows * length and rows * size >= CROSSED_ROWS:
        # One operand is transposed. With no more ways, a program has rows enough for whole sectors of that.
        return min(size * _SECTOR // 2, IN_A_ROW, length // CROSSED_STEPS), True
    return min(wanted, most), False


def _choose_pass(
    shape: tuple[int, ...],
    a: tuple[int, ...],
    b: tuple[int, ...],
    reads_b: bool,
    size: int,
    run: int,
    block: int,
) -> _Pass:
    """For operands with strides a and b, and elements of `size` bytes. A program owns `block` results."""
    rows, length = math.prod(shape[:-1]), shape[-1]
    most, along_rows = _choose_ways(shape, a, b, reads_b, size, block)
    doublings = max(1, most).bit_length() - 1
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
