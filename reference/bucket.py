"""Bucket sort: order rows by which of several equal ranges their key falls in."""

import itertools
import math
from collections.abc import Sequence

# Bounds further apart than FLOAT_LIMIT could overflow the formula, so everything is scaled down first.
# A power of two changes no rounding.
FLOAT_LIMIT = 2.0**1000
FLOAT_SHRINK = 2.0**-20


def bucket_of(key: float, lo: float, hi: float, num_buckets: int) -> int:
    """`(key - lo) * (num_buckets - 1) // (hi - lo)`: exact for ints, in doubles for floats."""
    if key <= lo:
        return 0
    if not key < hi:  # NaN comes here too
        return num_buckets - 1
    if isinstance(key, int):
        return int((key - lo) * (num_buckets - 1) // (hi - lo))
    scale = FLOAT_SHRINK if hi / 2 - lo / 2 > FLOAT_LIMIT else 1.0
    return int((key * scale - lo * scale) * (num_buckets - 1) / (hi * scale - lo * scale))


def assign(keys: Sequence[float], num_buckets: int, lo: float | None, hi: float | None) -> list[int]:
    """Each key's bucket. A missing bound is the extreme of the finite keys and the other bound."""
    finite = [value for value in (*keys, lo, hi) if value is not None and math.isfinite(value)]
    lo = min(finite, default=0.0) if lo is None else lo
    hi = max(finite, default=0.0) if hi is None else hi
    return [bucket_of(key, lo, hi, num_buckets) for key in keys]


def partition(ids: Sequence[int], num_buckets: int) -> tuple[list[int], list[int]]:
    """The rows in bucket order, ties in their first order, and where each bucket starts."""
    buckets: list[list[int]] = [[] for _ in range(num_buckets)]
    for row, bucket in enumerate(ids):
        buckets[bucket].append(row)
    return list(itertools.chain(*buckets)), [0, *itertools.accumulate(map(len, buckets))]


def route(ids: Sequence[int], num_buckets: int, block: int = 1) -> tuple[list[int], list[int], list[int]]:
    """The order, the offsets and the slots. -1 drops an id, and `len(ids)` pads buckets to whole blocks."""
    rows, bounds = partition(ids, num_buckets + 1)  # as an index, -1 is the last bucket
    order: list[int] = []
    offsets, slots = [0], [-1] * len(ids)
    for start, end in itertools.pairwise(bounds[:-1]):
        for row in rows[start:end]:
            slots[row] = len(order)
            order.append(row)
        order += [len(ids)] * (-len(order) % block)
        offsets.append(len(order))
    return order + rows[bounds[-2] :], offsets, slots


def spread(tokens: Sequence[Sequence[float]], order: Sequence[int], choices: int) -> list[Sequence[float]]:
    """For each slot, the token that chose it. `order` numbers the choices, token by token."""
    return [tokens[choice // choices] for choice in order]


def combine(
    rows: Sequence[Sequence[float]],
    slots: Sequence[Sequence[int]],
    weights: Sequence[Sequence[float]],
    width: int,
) -> list[list[float]]:
    """For each token, the weighted sum of its slots' rows. -1 adds nothing, and any other stray slot NaN."""
    sums = []
    for own_slots, own_weights in zip(slots, weights, strict=True):
        total = [0.0] * width
        for slot, weight in zip(own_slots, own_weights, strict=True):
            if slot != -1:
                row = rows[slot] if 0 <= slot < len(rows) else [math.nan] * width
                total = [before + weight * value for before, value in zip(total, row, strict=True)]
        sums.append(total)
    return sums
