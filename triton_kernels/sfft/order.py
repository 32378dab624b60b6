"""Putting a row's k kept bins in order of magnitude.

`kept` is their indices and the bits of their magnitudes. Equal ones come in order of index, and stay so.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel


@triton.jit
def put_in_order(
    spectrum_ptr,
    kept,
    indices_ptr,
    values_ptr,
    k,
    program,
    programs,
    PLACED: tl.constexpr,
    RIVALS: tl.constexpr,
    PARTS: tl.constexpr,
):
    """By counting. The programs take `PLACED` bins in turn, and compare those with `RIVALS` at a time."""
    first = program * PLACED
    while first < k:
        slot = first + tl.arange(0, PLACED)
        bits = tl.load(kept[1] + slot, mask=slot < k, other=0)[:, None]
        ahead, start = tl.zeros([PLACED, RIVALS], tl.int32), 0
        while start < k:
            rival = start + tl.arange(0, RIVALS)[None, :]
            other = tl.load(kept[1] + rival, mask=rival < k, other=-1)
            ahead += other > bits - (rival < slot[:, None]).to(bits.dtype)  # an earlier one wins a tie
            start += RIVALS
        place, index = tl.sum(ahead, 1), tl.load(kept[0] + slot, mask=slot < k, other=0)
        tl.store(indices_ptr + place, index, mask=slot < k)
        for part in tl.static_range(PARTS):
            value = tl.load(spectrum_ptr + index * PARTS + part, mask=slot < k)
            tl.store(values_ptr + place * PARTS + part, value, mask=slot < k)
        first += programs * PLACED


@kernel
def sort_kept(spectrum_ptr, kept, out, n: tl.int64, k: tl.int32, SIZE: tl.constexpr, PARTS: tl.constexpr):
    """By a sorting network, for floats. One program owns a row, whose k is at most `SIZE`.

    A key is a magnitude's bits, above its slot counted backwards. `out` is the indices and the values.
    """
    row, slot = tl.program_id(0).to(tl.int64), tl.arange(0, SIZE)
    bits = tl.load(kept[1] + row * k + slot, mask=slot < k, other=-1)
    source = slot
    if tl.max(bits) > 0:  # a row of zeros is in order
        keys = tl.sort(bits.to(tl.int64) << 32 | (-slot + SIZE).to(tl.int64), descending=True)
        source = -keys.to(tl.int32) + SIZE
    index = tl.load(kept[0] + row * k + source, mask=slot < k, other=0)
    tl.store(out[0] + row * k + slot, index, mask=slot < k)
    part, live = tl.arange(0, PARTS)[None, :], (slot < k)[:, None]
    value = tl.load(spectrum_ptr + (row * n + index)[:, None] * PARTS + part, mask=live)
    tl.store(out[1] + (row * k + slot)[:, None] * PARTS + part, value, mask=live)
