"""Many inverses for the price of one, by Montgomery's trick.

A thread has one divisor in each of its *turns*. On the way up it multiplies them together, and leaves in each
result's place the product so far. It inverts the whole product. On the way down it peels the divisors off:

    divisor          a          b           c
    left going up    1          a           a b
    held going down  1 / a      1 / (a b)   1 / (a b c)
    their product    1 / a      1 / b       1 / c

A zero would spoil the others, so it takes part as a one, and its result is cleared.

A field of up to 16 bits has so few elements that each is inverted once, into a table that stays in the cache.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, strided
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import elements

LOOKED_UP = tl.constexpr(2048)  # elements, by one program
_IN_TAIL = tl.constexpr(512)  # elements at a time, or their addresses would cost every program registers


@triton.jit
def _load_divisor(ptr, at, live, stage, F: tl.constexpr):
    """The divisor with ones for its zeros, and a mask that is clear just where those were."""
    value = elements.load(ptr, at, live, stage, F)
    bits = value[0]
    for i in tl.static_range(1, len(value)):
        bits |= value[i]
    nonzero = (-(bits != 0).to(tl.int64)).to(tl.uint64)
    return (value[0] | (nonzero & 1 ^ 1),) + value[1:], nonzero


# Knowing that `out` is aligned, Triton would store vectors, and repeat the work to gather their elements.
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
        elements.store(out_ptr, index, index < count, stage, product, F)
        tl.debug_barrier()
        product = elements.multiply(product, divisor, F)
        first += BLOCK

    held = elements.inverse(product, F)
    while first > start:
        first -= BLOCK
        index = first + tl.arange(0, BLOCK)
        live, at = index < count, strided.locate(index, layout)
        result = elements.multiply(held, elements.load(out_ptr, index, live, stage, F), F)
        if dividends_ptr is not None:
            result = elements.multiply(result, elements.load(dividends_ptr, at[1], live, stage, F), F)
        divisor, nonzero = _load_divisor(divisors_ptr, at[0], live, stage, F)
        cleared = ()
        for i in tl.static_range(len(result)):
            cleared += (result[i] & nonzero,)
        elements.store(out_ptr, index, live, stage, cleared, F)
        tl.debug_barrier()
        held = elements.multiply(held, divisor, F)


@kernel
def tabulate_inverses(table_ptr, F: tl.constexpr, BLOCK: tl.constexpr):
    """One program fills `BLOCK` of the table's uint16s. A thread has one element, in a word's first lane."""
    element = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inverse = elements.inverse(((element & 2**F.n - 1).to(tl.uint32),), F)[0]
    ptx.store_low_bytes_if(element < 2**F.n, table_ptr + element, inverse, 2)


@triton.jit
def _divide_block(pointers, index, live, divides, F: tl.constexpr):
    """The divisors pass the L1 cache by, and so leave it to the table."""
    divisors_ptr, dividends_ptr, out_ptr, table_ptr = pointers
    divisor = tl.load(divisors_ptr + index, live, 0, cache_modifier=".cg").to(tl.uint32) & 2**F.n - 1
    result = (elements.in_lanes(ptx.look_up_if(live, divisor, table_ptr, divisor), F),)
    if divides:
        result = elements.multiply(result, elements.load(dividends_ptr, index, live, 0, F), F)
    elements.store(out_ptr, index, live, 0, result, F)


@kernel
def divide_by_table(
    divisors_ptr, dividends_ptr, out_ptr, table_ptr, count: tl.int64, divides: tl.int32, F: tl.constexpr
):
    """One program owns `LOOKED_UP` contiguous results. Unless it `divides`, they are the inverses."""
    first, pointers = (
        tl.program_id(0).to(tl.int64) * LOOKED_UP,
        (divisors_ptr, dividends_ptr, out_ptr, table_ptr),
    )
    if first + LOOKED_UP <= count:  # with no mask, neighbouring elements move as one vector
        index = first + tl.arange(0, LOOKED_UP)
        _divide_block(pointers, index, tl.full(index.shape, True, tl.int1), divides != 0, F)
    else:
        while first < count:
            part = first + tl.arange(0, _IN_TAIL)
            _divide_block(pointers, part, part < count, divides != 0, F)
            first += _IN_TAIL
