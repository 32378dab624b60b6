"""Packed elements of any field: from memory to the form that threads compute in, and back.

That form is a tuple: of limbs, or of a single word whose lanes are neighbouring elements.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.gf2 import lanes, limbs
from bitwarp.triton_kernels.tuples import repeat

_LONG = tl.constexpr(5)  # limbs, from which a run of squarings repays its one more reduction


@triton.jit
def staging(BLOCK: tl.constexpr, LIMBS: tl.constexpr):
    """Shared memory in which elements of up to `LIMBS` limbs change hands.

    Memory is fastest when neighbouring threads take neighbouring limbs, but a thread needs a whole element.
    """
    if LIMBS > 2:
        return ptx.shared_memory(BLOCK * (triton.next_power_of_2(LIMBS) + 1) * 8)
    else:
        return tl.full((), 0, tl.int32)


@triton.jit
def _staged_rows(stage, BLOCK: tl.constexpr, LIMBS: tl.constexpr):
    """Each element's address. An odd pitch spreads them over the banks."""
    return stage + tl.arange(0, BLOCK) * ((triton.next_power_of_2(LIMBS) + 1) * 8)


@triton.jit
def _load_limbs(ptr, at, live, stage, LIMBS: tl.constexpr):
    limb = tl.arange(0, triton.next_power_of_2(LIMBS))[None, :]
    block = tl.load(ptr + at[:, None] * LIMBS + limb, mask=live[:, None] & (limb < LIMBS), other=0)
    if LIMBS == 2:
        value = tl.split(block.to(tl.uint64))
    else:
        rows, value = _staged_rows(stage, at.shape[0], LIMBS), ()
        ptx.store_shared(rows[:, None] + limb * 8, block)
        tl.debug_barrier()
        for i in tl.static_range(LIMBS):
            value += (ptx.load_shared(rows + 8 * i, 64),)
        tl.debug_barrier()
    return value


@triton.jit
def _store_limbs(ptr, at, live, stage, value, LIMBS: tl.constexpr):
    limb = tl.arange(0, triton.next_power_of_2(LIMBS))[None, :]
    if LIMBS == 2:
        block = tl.join(value[0], value[1])
    else:
        rows = _staged_rows(stage, at.shape[0], LIMBS)
        for i in tl.static_range(LIMBS):
            ptx.store_shared(rows + 8 * i, value[i])
        tl.debug_barrier()
        block = ptx.load_shared(rows[:, None] + limb * 8, 64)
    tl.store(ptr + at[:, None] * LIMBS + limb, block, mask=live[:, None] & (limb < LIMBS))


@triton.jit
def _reflect(limb):
    high = ptx.reflect_bytes((limb >> 32).to(tl.uint32))
    return (high.to(tl.uint64) << 32) | ptx.reflect_bytes(limb.to(tl.uint32))


@triton.jit
def _lane_shifts(F: tl.constexpr):
    return (tl.arange(0, F.lanes) * F.bits).to(tl.uint32)[None, :]


@triton.jit
def in_lanes(values, F: tl.constexpr):
    """Words, each of as many neighbouring values as it has lanes."""
    grouped = tl.reshape(values, (values.shape[0] // F.lanes, F.lanes)).to(tl.uint32)
    return tl.sum(grouped << _lane_shifts(F), 1)


@triton.jit
def load(ptr, at, live, stage, F: tl.constexpr):
    """The elements at these offsets, or zero where not `live`. Bits from n up are dropped."""
    if F.lanes > 1:
        stored = tl.load(ptr + at, mask=live, other=0).to(tl.core.get_int_dtype(F.bits, False))
        value = (in_lanes(stored, F),)
    elif F.limbs == 1:
        value = (tl.load(ptr + at, mask=live, other=0).to(tl.uint64),)
    else:
        value = _load_limbs(ptr, at, live, stage, F.limbs)
    if F.reflected:
        value = _reflect(value[0]), _reflect(value[1])
    if F.slack > 0:
        value = value[: F.limbs - 1] + (value[F.limbs - 1] & (F.ones * ((1 << (F.bits - F.slack)) - 1)),)
    return value


@triton.jit
def store(ptr, at, live, stage, value, F: tl.constexpr):
    """A program may call this once, as it leaves `stage` in use."""
    if F.reflected:
        value = _reflect(value[0]), _reflect(value[1])
    if F.lanes > 1:
        grouped = value[0][:, None] >> _lane_shifts(F)
        tl.store(ptr + at, tl.reshape(grouped, at.shape).to(ptr.dtype.element_ty), mask=live)
    elif len(value) == 1:
        tl.store(ptr + at, value[0].to(ptr.dtype.element_ty), mask=live)
    else:
        _store_limbs(ptr, at, live, stage, value, len(value))


@triton.jit
def zeros(COUNT: tl.constexpr, LENGTH: tl.constexpr, F: tl.constexpr):
    """A tuple of `LENGTH` limbs or words, for `COUNT` elements."""
    return (tl.zeros((COUNT // F.lanes,), tl.uint32 if F.lanes > 1 else tl.uint64),) * LENGTH


@triton.jit
def multiply(a, b, F: tl.constexpr):
    if F.lanes > 1:
        return (lanes.multiply(a[0], b[0], F),)
    else:
        return limbs.multiply(a, b, F)


@triton.jit
def square(a, F: tl.constexpr):
    if F.lanes > 1:
        return (lanes.multiply(a[0], a[0], F),)
    else:
        return limbs.square(a, F)


@triton.jit
def square_often(a, times, F: tl.constexpr):
    if F.sparse and F.slack > 0 and F.limbs >= _LONG:
        a = limbs.square_often(a, times, F)
    else:
        while times > 0:
            a, times = square(a, F), times - 1
    return a


@triton.jit
def ones(COUNT: tl.constexpr, F: tl.constexpr):
    zero = zeros(COUNT, 1, F)[0]
    return (zero + F.ones,) + repeat(zero, F.limbs - 1)


@triton.constexpr_function
def _top_bit(number: int) -> int:
    return number.bit_length() - 1


@triton.jit
def inverse(a, F: tl.constexpr):
    """a^(2^n - 2), by Itoh and Tsujii's chain: an exponent of k ones, in binary, grows to 2k or 2k + 1."""
    STEPS: tl.constexpr = _top_bit(max(F.n - 1, 1))
    result, length = a, tl.full((), F.n - 1, tl.int32)
    for step in range(STEPS):
        result = multiply(square_often(result, length >> (STEPS - step), F), result, F)
        if (length >> (STEPS - 1 - step) & 1) == 1:
            result = multiply(square(result, F), a, F)
    return square(result, F)
