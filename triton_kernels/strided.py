"""Operands of any shape and strides, for a kernel that is compiled a few times at the most.

Triton compiles a kernel anew when an int inside a tuple becomes 1, a multiple of 16, or too large for int32,
and can't be told not to. So sizes and strides travel hidden, as numbers that are none of the first two and
always the third. What a kernel may assume of them is said once, by its constant `STEPS`:

- None: nothing. Elements are loaded one by one.
- A 1 or a 0 for each operand: flat indices come in runs of `RUN`, a vector's worth. Within each run an
  operand's elements lie side by side from a 16-byte boundary (1), or are all the same one (0).

A `layout` turns flat indices into offsets. It opens with the operands' strides in the innermost dimension.
Each further dimension has a `divisor` for the size of the one inside it, and then how far each operand jumps
when that one starts again. A layout of None stands for two contiguous operands.
"""

import triton
import triton.language as tl

_HIDING = tl.constexpr((1 << 62) + 1)
_SPARE_BITS = tl.constexpr(4)  # of a reciprocal's 64, which leaves room to hide it


def hide(*numbers: int) -> tuple[int, ...]:
    hiding = _HIDING.value
    return tuple([2 * number + hiding for number in numbers])


def divisor(size: int) -> tuple[int, int]:
    """A reciprocal and a shift, which divide indices below 2^59 exactly. The GPU has no integer division."""
    shift = size.bit_length() - 1
    return -(-(1 << 64 - _SPARE_BITS.value + shift) // size), shift


@triton.jit
def reveal(hidden, MULTIPLE: tl.constexpr = 1):
    """An int64. Triton is shown that it is a multiple of `MULTIPLE`, which the host has made sure of."""
    return (((hidden >> 1) - (_HIDING >> 1)) >> (MULTIPLE.bit_length() - 1)) * MULTIPLE


@triton.jit
def aligned(ptr):
    """The same pointer, shown to lie on a 16-byte boundary."""
    return tl.multiple_of((ptr.to(tl.int64) & -16).to(ptr.dtype), 16)


@triton.jit
def locate(index, layout):
    """For each operand, the offsets of these flat indices. A dimension of padding costs one test."""
    if layout is None:
        return index, index
    else:
        offsets, outer = (), index.to(tl.uint64)
        for i in tl.static_range(len(layout[0])):
            offsets += (index * reveal(layout[0][i]),)
        for d in tl.static_range(1, len(layout)):
            if layout[d][0] != _HIDING:
                reciprocal, shift = reveal(layout[d][0]).to(tl.uint64), reveal(layout[d][1]).to(tl.uint64)
                outer = tl.umulhi(outer << _SPARE_BITS, reciprocal) >> shift
                offsets = _jump(offsets, outer.to(tl.int64), layout[d])
        return offsets


@triton.jit
def _jump(offsets, times, dimension):
    moved = ()
    for i in tl.static_range(len(offsets)):
        moved += (offsets[i] + times * reveal(dimension[2 + i]),)
    return moved


@triton.jit
def run_starts(BLOCK: tl.constexpr, STEPS: tl.constexpr, RUN: tl.constexpr):
    """Where each run starts in a block. With no `STEPS`, each element is a run."""
    if STEPS is None:
        return tl.arange(0, BLOCK)
    else:
        return tl.arange(0, BLOCK // RUN) * RUN


@triton.jit
def repeat(value, STEPS: tl.constexpr, RUN: tl.constexpr):
    """Each run's value, for each of its elements. A mask that is made from it lets whole vectors through."""
    if STEPS is not None and RUN > 1:
        RUNS: tl.constexpr = value.shape[0]
        value = tl.max_constancy(tl.reshape(tl.broadcast_to(value[:, None], (RUNS, RUN)), (RUNS * RUN,)), RUN)
    return value


@triton.jit
def place(ptr, at, OPERAND: tl.constexpr, STEPS: tl.constexpr, RUN: tl.constexpr):
    """From the runs' offsets: a pointer and offsets by which Triton can tell that vectors will do."""
    at = repeat(at, STEPS, RUN)
    if STEPS is not None:
        if STEPS[OPERAND] == 1:
            ptr, at = aligned(ptr), at + tl.arange(0, at.shape[0]) % RUN
            at = tl.max_contiguous(tl.multiple_of(at, RUN), RUN)
    return ptr, at
