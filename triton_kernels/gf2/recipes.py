"""Reed-Solomon: each stripe's own recipe for `erasure`, from the numbers of its shards.

The first k of a stripe's shards are the *points*. By Lagrange's formula, which `reference/gf2/erasure.py`
explains, the weight of point g in a wanted shard t is

    scale(t) / scale(g) / (t + g)

where scale(x) is the product of x + p over the other points p. For a Cauchy code it is divided by the same
product over the numbers 0 to k - 1.

One program makes one group of one stripe's recipe. Thread i has shard i, and a word's four lanes have the
group's four wanted shards.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import elements, lanes


@triton.jit
def _number(indices_ptr, i):
    """One that is out of range is reported apart. Cut to a byte, it leads nowhere outside a buffer."""
    return tl.load(indices_ptr + i).to(tl.uint32) & 255


@triton.jit
def _times_distance(product, x, point, F: tl.constexpr):
    distance = x ^ point * F.ones
    return lanes.multiply(product, distance | (lanes.where_nonzero(distance, F) & F.ones ^ F.ones), F)


@triton.jit
def _weights(indices_ptr, k, own, wanted, CAUCHY: tl.constexpr, F: tl.constexpr):
    """`own` is each thread's point, in all four lanes."""
    above, below = tl.zeros_like(own) + F.ones, own ^ wanted
    i = tl.zeros_like(k)
    while i < k:
        point = _number(indices_ptr, i)
        above, below = _times_distance(above, wanted, point, F), _times_distance(below, own, point, F)
        if CAUCHY:
            point = i.to(tl.uint32)
            above, below = _times_distance(above, own, point, F), _times_distance(below, wanted, point, F)
        i += 1
    return lanes.multiply(above, elements.inverse((below,), F)[0], F).to(tl.int32)


@triton.jit
def _survey(indices_ptr, status_ptr, k, given, total, thread):
    """Report a repeated or impossible index. Return whether each thread's number is lost data."""
    index = tl.load(indices_ptr + thread, mask=thread < given, other=0).to(tl.int64)
    is_bad, is_lost, i = (index < 0) | (index >= total), thread < k, tl.zeros_like(k)
    while i < given:
        other = tl.load(indices_ptr + i).to(tl.int64)
        is_bad |= (index == other) & (thread < i)
        is_lost &= (thread != other) | (i >= k)
        i += 1
    status.report(status_ptr, status.BAD_DATA, tl.max(is_bad.to(tl.int32)) == 1)
    return is_lost


@kernel(any_alignment=["indices_ptr"])
def write_recipes(
    indices_ptr,
    recipes_ptr,
    status_ptr,
    k: tl.int32,
    given: tl.int32,
    total: tl.int32,
    groups: tl.int32,
    SPARES: tl.constexpr,
    CAUCHY: tl.constexpr,
    THREADS: tl.constexpr,
    F: tl.constexpr,
):
    """For `verify_shards` if `SPARES`, and else for `rebuild_shards` from the points to the data.

    Each stripe has `given` indices, at most `THREADS`, among the code's `total` shards.
    """
    program, thread = tl.program_id(0).to(tl.int64), tl.arange(0, THREADS)
    indices_ptr += program // groups * given
    first = tl.program_id(0) % groups * F.lanes
    own = _number(indices_ptr, tl.minimum(thread, given - 1))
    if SPARES:
        lane, number = thread - k - first, own
    else:
        is_lost = _survey(indices_ptr, status_ptr, k, given, total, thread)
        lane, number = tl.where(is_lost, tl.cumsum(is_lost.to(tl.int32), 0) - 1 - first, -1), thread
    is_wanted = (lane >= 0) & (lane < F.lanes)
    wanted = tl.sum(tl.where(is_wanted, number.to(tl.uint32) << (8 * lane & 31).to(tl.uint32), 0))
    weights = _weights(indices_ptr, k, own * F.ones, tl.zeros_like(own) + wanted, CAUCHY, F)
    if SPARES:
        tl.store(recipes_ptr + program * k + thread, weights, mask=thread < k)
    else:
        recipes_ptr += program * (2 * k + F.lanes)
        copied_to = tl.where((first == 0) & (own < k), own.to(tl.int32), -1)
        tl.store(recipes_ptr + 2 * thread, weights, mask=thread < k)
        tl.store(recipes_ptr + 2 * thread + 1, copied_to, mask=thread < k)
        row = (wanted >> (8 * thread & 31).to(tl.uint32) & 255).to(tl.int32)
        row = tl.where(thread < tl.sum(is_wanted.to(tl.int32)), row, -1)
        tl.store(recipes_ptr + 2 * k + thread, row, mask=thread < F.lanes)
