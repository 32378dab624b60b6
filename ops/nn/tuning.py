"""Which kernel runs a product, and how it is cut up, as measured on an H100. Times are in microseconds."""

import functools
import math
from typing import NamedTuple

from bitwarp.ops.nn.packing import ROWS
from bitwarp.ops.tensors import ceil_div
from bitwarp.triton_kernels.nn import product
from bitwarp.triton_kernels.nn.batched import results, shares
from bitwarp.triton_kernels.nn.batched.shares import Batching

GROUP, SIDE, OUTPUTS = product.GROUP.value, shares.SIDE.value, shares.OUTPUTS.value

CLEARING_PROGRAMS = 128  # for the results of tokens that go to no expert

_FEW_TOKENS = 32  # up to here, a `Tiling` is as fast as the memory
_MOST_TOKENS = 192  # above this, unpacking the weight for cuBLAS is faster than a `Tiling`
_REGISTERS = 1 << 16  # of a multiprocessor
_RESIDENT_WARPS = {1: 16, 2: 16, 4: 16, 8: 8}  # by groups: those whose registers fit a multiprocessor

TILINGS = {
    (groups, warps): product.Tiling(
        groups, warps, tile_ahead=groups != 4, x_ahead=groups == 1, arranged=groups == 8
    )
    for groups, resident in _RESIDENT_WARPS.items()
    for warps in (2, 4, 8, 16)
    if warps <= resident
}

# By batch, the time of a step. The smallest is bound by the unpackers, so one more warpgroup joins them.
_BATCHES = {64: 0.51, 96: 0.55, 128: 0.58, 160: 0.61, 192: 0.67, 224: 0.73, 256: 0.78}
BATCHINGS = {
    (batch, transposed): Batching(batch, transposed, 1 if batch == 64 else 2, slots=6 if batch <= 128 else 4)
    for batch in _BATCHES
    for transposed in (False, True)
}


class Cut(NamedTuple):
    """How a batched product is shared out."""

    batching: Batching
    programs: int
    most_splits: int


def most_registers(tiling: product.Tiling) -> int:
    """The cap on a thread's registers. The assembler would take a few more, and fewer warps would fit."""
    return min(255, _REGISTERS // (32 * _RESIDENT_WARPS[tiling.groups]))


def choose_tiling(tokens: int, rows: int, multiprocessors: int) -> product.Tiling | None:
    if tokens > _MOST_TOKENS:
        return None
    blocks = ceil_div(rows, ROWS)
    groups = 1 if tokens <= GROUP else 2 if tokens <= 2 * GROUP else 4
    if tokens > 4 * GROUP and blocks * ceil_div(tokens, 4 * GROUP) > multiprocessors:
        groups = 8
    return _tiling_for(groups, blocks * ceil_div(tokens or 1, groups * GROUP), multiprocessors)


def _tiling_for(groups: int, programs: int, multiprocessors: int) -> product.Tiling:
    """The most warps that all run at once. A second wave would wait for its first tiles with memory idle."""
    resident = _RESIDENT_WARPS[groups]
    warps = max(2, min(resident, resident * multiprocessors // programs))
    return TILINGS[groups, 1 << warps.bit_length() - 1]


def choose_cut(tokens: int, outputs: int, depth: int, transposed: bool, multiprocessors: int) -> Cut | None:
    """None if another way is faster. Tokens are rounded up, which leaves the number of batches as it is."""
    if tokens <= (0 if transposed else _FEW_TOKENS):
        return None
    return _fastest_cut(tokens + 31 & -32, outputs, depth, transposed, multiprocessors)


@functools.lru_cache(4096)
def _fastest_cut(tokens: int, outputs: int, depth: int, transposed: bool, multiprocessors: int) -> Cut | None:
    time, cut = min(
        (
            _time_cut(ceil_div(tokens, batch), outputs, depth, BATCHINGS[batch, transposed], multiprocessors)
            for batch in _BATCHES
        ),
        key=lambda each: each[0],
    )
    millions = outputs * depth / 1e6
    if tokens <= _MOST_TOKENS and not transposed:
        otherwise = 4.5 + 0.62 * millions * ceil_div(tokens, 64)  # a `Tiling`
    else:
        otherwise = 6 + millions * (1.1 + max(0.72, 0.00235 * tokens))  # unpacking, and cuBLAS
    return cut if time < otherwise else None


def _time_cut(batches: int, outputs: int, depth: int, batching: Batching, programs: int) -> tuple[float, Cut]:
    """The time with the best number of splits for the last round, and that cut."""
    units = batches * ceil_div(outputs, OUTPUTS)
    steps = ceil_div(depth, SIDE)
    step = _BATCHES[batching.batch]
    rounds, left = divmod(units, programs)

    def last_round(splits: int) -> float:
        megabytes = 4 * left * splits * batching.batch * OUTPUTS / 1e6
        return (
            1 + ceil_div(steps, splits) * step + (2.2 + 0.35 * megabytes if splits > 1 else 0) if left else 0
        )

    splits = min(
        range(1, min(programs // max(left, 1), steps, results.MOST_SPLITS.value) + 1), key=last_round
    )
    time = 3 + rounds * (1 + steps * step) + last_round(splits)
    return time, Cut(batching, min(programs, units * splits), splits)


def most_batches(tokens: int, experts: int, batch: int) -> int:
    """However the tokens fall."""
    return (tokens + min(tokens, experts) * (batch - 1)) // batch


@functools.lru_cache(4096)
def choose_for_experts(
    tokens: int,
    experts: int,
    outputs: int,
    depth: int,
    transposed: bool,
    is_batched: bool,
    multiprocessors: int,
) -> Cut | product.Tiling:
    """The host can't see the routing, so it plans for tokens that fall at random. Any other works too."""
    mean = tokens / experts

    def expected_batches(batch: int) -> int:
        """A run's length is taken to be normal, but for its chance of being empty."""
        spread = math.sqrt(2 * mean)
        ends = range(batch, min(tokens, int(mean + 3 * spread)), batch)
        return (
            round(experts * (1 - math.exp(-mean) + sum(math.erfc((end - mean) / spread) / 2 for end in ends)))
            or 1
        )

    longest = mean + 2 * math.sqrt(mean)
    if not is_batched or (longest <= _FEW_TOKENS and not transposed):
        groups = 1 if longest <= GROUP else 2 if longest <= 2 * GROUP else 4
        return _tiling_for(
            groups, expected_batches(groups * GROUP) * ceil_div(outputs, ROWS), multiprocessors
        )
    options = [
        _time_cut(expected_batches(batch), outputs, depth, BATCHINGS[batch, transposed], multiprocessors)
        for batch in _BATCHES
    ]
    return min(options, key=lambda each: each[0])[1]._replace(programs=multiprocessors)
