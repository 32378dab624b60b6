"""Write the best k candidates in order."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import block_size

_RANKED = block_size(16)
_RIVALS = tl.constexpr(256)


@triton.jit
def _load_candidates(w, slot, found):
    frequency = tl.load(w.candidates + slot, mask=slot < found, other=2**62)
    real = tl.load(w.estimates + 2 * slot, mask=slot < found, other=0)
    imag = tl.load(w.estimates + 2 * slot + 1, mask=slot < found, other=0)
    return frequency, real, imag, tl.where(slot < found, tl.fma(real, real, imag * imag), -1)


@triton.jit
def _write(w, out, place, wanted, frequency, real, imag):
    """The inverse transform has the same bins, counted backwards."""
    indices_ptr, values_ptr, scale, inverse = out
    tl.store(
        indices_ptr + place,
        tl.where((inverse != 0) & (frequency > 0), w.n - frequency, frequency),
        mask=wanted,
    )
    tl.store(values_ptr + 2 * place, real * scale, mask=wanted)
    tl.store(values_ptr + 2 * place + 1, imag * scale, mask=wanted)


@triton.jit
def rank(w, out, found, k):
    """Each row counts the candidates ahead of one. `changes` gets the best k values again, else zero."""
    start = tl.program_id(0) * _RANKED
    while start < found:
        slot = start + tl.arange(0, _RANKED)
        frequency, real, imag, power = _load_candidates(w, slot, found)
        ahead = tl.zeros([_RANKED, _RIVALS], tl.int32)
        first = 0
        while first < found:
            other, _, _, other_power = _load_candidates(w, first + tl.arange(0, _RIVALS), found)
            tied = (other_power[None, :] == power[:, None]) & (other[None, :] < frequency[:, None])
            ahead += (other_power[None, :] > power[:, None]) | tied
            first += _RIVALS
        place = tl.sum(ahead, 1)
        _write(w, out, place, (slot < found) & (place < k), frequency, real, imag)
        tl.store(w.changes + 2 * slot, tl.where(place < k, real, 0), mask=slot < found)
        tl.store(w.changes + 2 * slot + 1, tl.where(place < k, imag, 0), mask=slot < found)
        start += tl.num_programs(0) * _RANKED


@triton.jit
def fill_up(w, out, found, k):
    """With fewer than k candidates, the lowest other frequencies follow with the value zero, one to a row."""
    start = tl.program_id(0) * _RANKED
    while (start < k) & (found < k):
        frequency = start + tl.arange(0, _RANKED)
        below, taken = tl.zeros([_RANKED, _RIVALS], tl.int32), tl.zeros([_RANKED, _RIVALS], tl.int32)
        first = 0
        while first < found:
            other = _load_candidates(w, first + tl.arange(0, _RIVALS), found)[0]
            below += other[None, :] < frequency[:, None]
            taken += other[None, :] == frequency[:, None]
            first += _RIVALS
        place = found + frequency - tl.sum(below, 1)
        _write(w, out, place, (tl.sum(taken, 1) == 0) & (place < k), frequency, 0, 0)
        start += tl.num_programs(0) * _RANKED
