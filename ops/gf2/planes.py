"""Launching the kernels that multiply bit planes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bitwarp.ops.gf2 import tuning
from bitwarp.ops.gf2.transpose import new_planes
from bitwarp.ops.gpu import all_multiprocessors, most_shared_memory, opted_in
from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import new_vector
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import aligned, ceil_div
from bitwarp.reference import polynomial
from bitwarp.triton_kernels.gf2 import leaves, squares, transpose, unrolled

_WORDS, _LARGEST_LEAF = transpose.WORDS.value, unrolled.MAX_DEGREE.value


class _Barrett(NamedTuple):
    """The exponents below n of the modulus, and of x^2n div the modulus."""

    n: int
    taps: tuple[int, ...]
    inverse_taps: tuple[int, ...]

    @classmethod
    def of(cls, n: int, modulus: str | None) -> "_Barrett":
        if modulus is None:
            return cls(n, (), ())
        poly = int(modulus, 16)
        inverse = polynomial.divide(1 << 2 * n, poly)[0]
        # The product's high half has degree n - 2 at most, so x^0 and x^1 can't reach the quotient.
        inverse_taps = [tap for tap in polynomial.exponents(inverse)[:-1] if tap > 1]
        return cls(n, tuple(polynomial.exponents(poly)[:-1]), tuple(inverse_taps))

    def shifts(self) -> tuple[int, ...]:
        return *(-tap for tap in self.taps), *(self.n - tap for tap in self.inverse_taps)

    def counts(self) -> dict:
        reach = max(self.inverse_taps, default=1) - 1
        return {"TAPS": len(self.taps), "INVERSE_TAPS": len(self.inverse_taps), "REACH": reach}


def reduces_quickly(n: int, modulus: str | None) -> bool:
    return n <= _LARGEST_LEAF or len(_Barrett.of(n, modulus).shifts()) <= tuning.FEW_SHIFTS


def plan_product(n: int, modulus: str | None, like: Tensor) -> Callable[[Tensor, Tensor], Tensor] | None:
    """The product of planes of one shape, unreduced with no modulus. None if the GPU lacks the shared memory.

    If b repeats one tile, with a stride of 0, it isn't copied.
    """
    barrett, planes = _Barrett.of(n, modulus), 2 * n if modulus is None else n
    shifts, send, per_tile, at_once = None, Prepare().send, 1, []
    if n <= _LARGEST_LEAF:
        taps = None if modulus is None else barrett.taps
        launch = Launch(unrolled.mul_unrolled, num_warps=1, N=n, TAPS=taps, INVERSE_TAPS=barrett.inverse_taps)
    elif cut := _choose_cut(n, memory := most_shared_memory(like)):
        at_once = [all_multiprocessors(like) * min(memory // cut.shared, tuning.LEAF_PROGRAMS)]
        shifts, per_tile, warps = barrett.shifts(), _WORDS // cut.words, cut.threads // 32
        launch = Launch(
            leaves.multiply_leaves, num_warps=warps, shared=opted_in(cut.shared), C=cut, **barrett.counts()
        )
    else:
        return None

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        out, repeats = new_planes(a, tiles := a.shape[0], planes), b.stride(0) == 0
        table = () if shifts is None else (send(shifts, a) if shifts else None,)
        b = aligned(b[:1] if repeats else b)
        launch(tiles * per_tile, aligned(a), b, out, *table, 0 if repeats else n * _WORDS, *at_once)
        return out

    return multiply


def _choose_cut(n: int, memory: int) -> leaves.Cut | None:
    levels, words, threads = next(shape for most, shape in tuning.CUTS.items() if n <= most)
    while words:
        if (cut := leaves.Cut(n, levels, ceil_div(n, 1 << levels), words, threads)).shared <= memory:
            return cut
        words //= 2
    return None


def plan_square(n: int, modulus: str) -> Callable[[Tensor], Tensor]:
    barrett, send = _Barrett.of(n, modulus), Prepare().send
    shifts, counts = barrett.shifts(), barrett.counts()
    launch = Launch(squares.square_planes, N=n, **counts)

    def square(a: Tensor) -> Tensor:
        out = new_planes(a, tiles := a.shape[0], n)
        quotients = new_vector(a, tiles * counts["REACH"] * _WORDS + 1, torch.int32)
        launch(tiles, aligned(a), out, quotients, send(shifts, a))
        return out

    return square
