"""Many inverses for the price of one, by Montgomery's trick.

A thread has one divisor in each of its *turns*. On the way up it multiplies them together, and leaves in each
result's place the product so far. It inverts the whole product. On the way down it peels the divisors off:

    divisor          a          b           c
    left going up    1          a           a b
    held going down  1 / a      1 / (a b)   1 / (a b c)
    their product    1 / a      1 / b       1 / c

A zero would spoil the others, so it takes part as a one, and its result is cleared.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import elements, lanes


@triton.jit
def _load_divisor(ptr, at, live, stage, F: tl.constexpr):
    """The divisor with ones for its zeros, and a mask that is clear just where those were."""
    value = elements.load(ptr, at, live, stage, F, True)
    if F.lanes > 1:
        nonzero = lanes.where_nonzero(value[0], F)
    else:
        bits = value[0]
        for i in tl.static_range(1, len(value)):
            bits |= value[i]
        nonzero = (-(bits != 0).to(tl.int64)).to(tl.uint64)
    return (value[0] | (nonzero & F.ones ^ F.ones),) + value[1:], nonzero


# Knowing that `out` is aligned, Triton would store vectors, and repeat the work to gather their lanes.
@kernel(any_alignment=["divisors_ptr", "dividends_ptr", "out_ptr"])
def divide_in_turns(
    divisors_ptr,
    dividends_ptr,
    out_ptr,
    count: tl.int64,
    layout,
    turns: tl.int32,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """One program owns `turns` blocks in a row. With None for the dividends, it gives the inverses."""
    stage, product = elements.staging(BLOCK, F.limbs), elements.ones(BLOCK, F)
    start = tl.program_id(0).to(tl.int64) * turns * BLOCK
    first, end = start, tl.minimum(start + turns * BLOCK, count)
    while first < end:
        index = first + tl.arange(0, BLOCK)
        divisor = _load_divisor(divisors_ptr, strided.locate(index, layout)[0], index < count, stage, F)[0]
        elements.store(out_ptr, index, index < count, stage, product, F, True)
        tl.debug_barrier()
        product = elements.multiply(product, divisor, F)
        first += BLOCK

    held = elements.inverse(product, F)
    while first > start:
        first -= BLOCK
        index = first + tl.arange(0, BLOCK)
        live, at = index < count, strided.locate(index, layout)
        result = elements.multiply(held, elements.load(out_ptr, index, live, stage, F, True), F)
        if dividends_ptr is not None:
            result = elements.multiply(result, elements.load(dividends_ptr, at[1], live, stage, F, True), F)
        divisor, nonzero = _load_divisor(divisors_ptr, at[0], live, stage, F)
        cleared = ()
        for i in tl.static_range(len(result)):
            cleared += (result[i] & nonzero,)
        elements.store(out_ptr, index, live, stage, cleared, F, True)
        tl.debug_barrier()
        held = elements.multiply(held, divisor, F)
