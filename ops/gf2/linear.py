"""`torch.ops.bitwarp.gf2_rank`, `gf2_solve` and `gf2_solve_into`.

In a solve, a and b are matrices, and a's batch broadcasts to b's.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.gf2.arithmetic import field_arithmetic
from bitwarp.ops.gf2.matmul import matmul_op
from bitwarp.ops.gf2.packed import batch_shape, degree_of, dtype_of, from_ints, limb_shape, to_matrices
from bitwarp.ops.gf2.panels import Panels
from bitwarp.ops.gf2.tuning import FEW_THREADS, LEAST_TILES, MOST_ASPECT, PANELS_FROM, TILE_WORD_BITS
from bitwarp.ops.gpu import multiprocessors
from bitwarp.ops.memory import Pointer, Scratch
from bitwarp.ops.register import op
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import ceil_div, contiguous, contiguous_like
from bitwarp.reference.gf2 import linear as reference
from bitwarp.triton_kernels.gf2 import elimination
from bitwarp.triton_kernels.gf2.spec import Spec

_NAMED = 5  # singular matrices, in a message


@op("gf2_rank")
def rank_op(a: Tensor, *, modulus: str) -> Tensor:
    ranks = [reference.rank(matrix, int(modulus, 16)) for matrix in to_matrices(a, degree_of(modulus))]
    return a.new_tensor(ranks, dtype=torch.int64).view(_new_ranks(a, modulus=modulus).shape)


@syncing("gf2_solve", buffers=["out"], at=0)
def solve_op(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    n = degree_of(modulus)
    pairs = zip(to_matrices(_spread(a, b, n), n), to_matrices(b, n), strict=True)
    elements: list[int] = []
    for pair in pairs:
        if (x := reference.solve(*pair, int(modulus, 16))) is None:
            raise ValueError(_name_singular(a, modulus))
        elements += [element for row in x for element in row]
    return from_ints(elements, n, batch_shape(b, n), b.device)


def _spread(a: Tensor, b: Tensor, n: int) -> Tensor:
    return a.expand(*batch_shape(b, n)[:-2], *batch_shape(a, n)[-2:], *limb_shape(n))


def _name_singular(a: Tensor, modulus: str) -> str:
    ranks, size = rank_op(a, modulus=modulus), batch_shape(a, degree_of(modulus))[-1]
    if ranks.numel() == 1:
        return f"a must be invertible, got a singular matrix: its rank is {int(ranks)}, not {size}"
    places = (ranks < size).nonzero()
    named = [f"a{place} has rank {int(ranks[tuple(place)])}" for place in places[:_NAMED].tolist()]
    more = f", and {len(places) - _NAMED} more" if len(places) > _NAMED else ""
    return f"a must be invertible, with rank {size}, got singular matrices: {', '.join(named)}{more}"


@rank_op.fake
def _new_ranks(a: Tensor, *, modulus: str) -> Tensor:
    return a.new_empty(size=batch_shape(a, degree_of(modulus))[:-2], dtype=torch.int64)


@solve_op.fake
def _(a: Tensor, b: Tensor, *, modulus: str) -> Tensor:
    return contiguous_like(b)


@rank_op.planner
def _(a: Tensor, *, modulus: str) -> Callable[[Tensor], Tensor]:
    eliminate = _plan_elimination(modulus, a.device)

    def rank(a: Tensor) -> Tensor:
        eliminate(None, ranks := _new_ranks(a, modulus=modulus), a, None)
        return ranks

    return rank


@solve_op.steps
class _Solve(Steps):
    def __init__(self, a: Tensor, b: Tensor, modulus: str) -> None:
        self._modulus, self._n = modulus, degree_of(modulus)
        self._eliminate, self._clear = _plan_elimination(modulus, a.device), Prepare()

    def allocate(self, a: Tensor, b: Tensor) -> tuple[Tensor]:
        return (contiguous_like(b),)

    def explain(self, state: Any, a: Tensor, b: Tensor) -> str:
        return _name_singular(a, self._modulus)

    def fill(self, status: Pointer, found: Any, out: tuple[Tensor], a: Tensor, b: Tensor) -> None:
        (*a_rows, size), (*b_rows, vectors) = batch_shape(a, n := self._n), batch_shape(b, n)
        if 0 in b_rows:
            self._clear(status=status)
        elif a_rows == b_rows and (vectors <= FEW_THREADS or vectors <= size):
            self._eliminate(status, out[0], a, b)
        else:  # each matrix has many vectors to solve for, and a product shares those out better
            identity, rank = a.new_zeros(a.shape), len(a_rows) + 1
            (identity[..., 0] if n > 64 else identity).diagonal(0, rank - 2, rank - 1).fill_(1)
            self._eliminate(status, inverse := contiguous_like(a), a, identity)
            out[0].copy_(matmul_op(_spread(inverse, b, n), b, modulus=self._modulus))


def _plan_elimination(modulus: str, device: torch.device) -> Callable[..., None]:
    by_columns = Elimination(modulus, device)
    if field_arithmetic(modulus, device).lanes == 1:
        return by_columns
    by_panels = Panels(modulus, device)

    def eliminate(status: Pointer, out: Tensor, a: Tensor, b: Tensor | None) -> None:
        if 2 * a.numel() > 3 * PANELS_FROM**2:  # one of the smallest, alone, doesn't repay the launches
            short, long = sorted(a.shape[-2:])
            if short >= PANELS_FROM and long <= short * MOST_ASPECT:
                return by_panels(status, out, a, b)
        return by_columns(status, out, a, b)

    return eliminate


class Elimination:
    """Fill `out` with solutions, or with no b with ranks. Every call must have a b, or none."""

    def __init__(self, modulus: str, device: torch.device) -> None:
        arithmetic = field_arithmetic(modulus, device, most_in_lanes=8)
        self._n, self._lanes, self._limbs = arithmetic.n, arithmetic.lanes, ceil_div(arithmetic.n, 64)
        self._launch, self._prepare = arithmetic.launches(elimination.eliminate, _options), Prepare()
        word = torch.int32 if self._lanes > 1 else dtype_of(self._n)
        self._scratch = Scratch(word, word, torch.int32, torch.int64)
        self._many_threads = {1: 1024, 2: 512}.get(self._limbs, 256)  # as many as there are registers for

    def __call__(self, status: Pointer, out: Tensor, a: Tensor, b: Tensor | None) -> None:
        *batch, rows, columns = batch_shape(a, self._n)
        is_transposed = columns > rows  # each column takes a step, so they are made the fewer
        rows, columns = (columns, rows) if is_transposed else (rows, columns)
        b_columns = 0 if b is None else batch_shape(b, self._n)[-1]
        matrices, width = math.prod(batch), ceil_div(columns, self._lanes) + ceil_div(b_columns, self._lanes)

        threads, members = FEW_THREADS, 1
        if rows * width > FEW_THREADS * LEAST_TILES and (share := multiprocessors(a)) * 4 > matrices > 0:
            threads = self._many_threads
            members = max(1, min(share // matrices, rows * width // (threads * LEAST_TILES), rows))
        all_rows, counters = matrices * rows, matrices * (columns + 1) if members > 1 else 0
        num_products = 0 if b is None else all_rows * self._limbs
        words = all_rows * width * self._limbs
        work, products, pivots, team = self._scratch(a, words, num_products, all_rows, counters)
        if counters or (matrices > 1 and b is not None):
            self._prepare(team, counters, status)

        tensors = (
            contiguous(a),
            None if b is None else contiguous(b),
            out,
            status,
            work,
            products,
            pivots,
            team,
        )
        word_bits = _word_bits(ceil_div(rows, members), width, threads)
        arguments = *tensors, rows, columns, b_columns, word_bits, int(is_transposed)
        if members > 1:
            self._launch(threads, True)(members, *arguments, rows=matrices)
        else:
            self._launch(threads, False)(matrices, *arguments)


def _options(spec: Spec, threads: int, team: bool) -> dict[str, Any]:
    return {"num_warps": threads // 32, "cooperative": team, "TEAM": team, "THREADS": threads}


@functools.lru_cache(maxsize=1024)
def _word_bits(band: int, width: int, threads: int) -> int:
    """A tile is as tall as the band, unless that makes it too narrow. It is no wider than the rows need."""
    beside_band = (threads // max(1, band)).bit_length() - 1
    return min(max(beside_band, TILE_WORD_BITS), max(width - 1, 0).bit_length())
