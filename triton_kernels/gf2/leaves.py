"""Bitsliced multiplication in large fields, by Karatsuba's method all the way down.

An operand is cut into 2^L *pieces* of S planes. Each of L levels turns a product into three of half the size:
of the low halves, of the high halves, and of the halves' sums. That ends in 3^L *leaves*, each a product of S
planes by S, which fits in one thread's registers. All the leaves of a tile would fill megabytes, so a program
takes only W of its 32 words, and keeps their leaves in shared memory:

    expand      a thread takes one plane of every piece, and writes that plane of every leaf's operand
    multiply    a thread takes one leaf of one word, and replaces its two operands by their product
    gather      a thread takes planes j and S + j of every leaf, and makes planes j, S + j, ... of the product
    reduce      a thread takes some planes of the result

Word w of plane p of leaf l is word `(l * PITCH + p) * W + w` of that memory. The pitch is odd, so a warp's
threads use different banks, whether they differ in the plane or in the leaf.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import unrolled
from bitwarp.triton_kernels.gf2.transpose import WORDS
from bitwarp.triton_kernels.tuples import add


@dataclass(frozen=True)
class Cut:
    """How a product is cut up. The kernel calls it `C`."""

    n: int
    levels: int
    size: int
    """S, the planes in a piece."""
    words: int
    threads: int

    @property
    def leaf_bytes(self) -> int:
        return 4 * (2 * self.size + 1) * self.words

    @property
    def shared(self) -> int:
        """With leaves to spare, for the idle threads of the last warp."""
        return triton.cdiv(3**self.levels * self.words, 32) * 32 // self.words * self.leaf_bytes


@triton.jit
def _expand(address, mask, pieces, LEAVES: tl.constexpr, C: tl.constexpr):
    if LEAVES == 1:
        ptx.store_shared_if(mask, address, pieces[0])
    else:
        HALF: tl.constexpr = len(pieces) // 2
        THIRD: tl.constexpr = LEAVES // 3 * C.leaf_bytes
        _expand(address, mask, pieces[:HALF], LEAVES // 3, C)
        _expand(address + THIRD, mask, pieces[HALF:], LEAVES // 3, C)
        _expand(address + 2 * THIRD, mask, add(pieces[:HALF], pieces[HALF:], HALF), LEAVES // 3, C)


@triton.jit
def _expand_operands(memory, a_ptr, b_ptr, C: tl.constexpr):
    """A leaf's first S planes are a's, and its next S are b's. The loads go first, so as to overlap."""
    TURNS: tl.constexpr = (2 * C.size * C.words + C.threads - 1) // C.threads
    PIECES: tl.constexpr = 2**C.levels
    thread, loaded = tl.arange(0, C.threads), ()
    for turn in tl.static_range(TURNS):
        in_leaf = turn * (C.threads // C.words) + thread // C.words
        plane = tl.where(in_leaf < C.size, in_leaf, in_leaf - C.size)
        ptr = tl.where(in_leaf < C.size, a_ptr, b_ptr) + (plane * WORDS + thread % C.words)
        ptr_live = in_leaf < 2 * C.size
        for piece in tl.static_range(PIECES):
            live = ptr_live if (piece + 1) * C.size <= C.n else ptr_live & (plane < C.n - piece * C.size)
            loaded += (ptx.load_word_if(live, ptr + piece * C.size * WORDS),)
    for turn in tl.static_range(TURNS):
        at = turn * C.threads + thread
        pieces = loaded[turn * PIECES : (turn + 1) * PIECES]
        _expand(memory + 4 * at, at < 2 * C.size * C.words, pieces, 3**C.levels, C)


@triton.jit
def _prefetch_operands(a_ptr, b_ptr, b_step, program, C: tl.constexpr):
    """A plane of a tile is one line of the cache. The tile's programs each take their part of those."""
    PROGRAMS: tl.constexpr = WORDS // C.words
    PART: tl.constexpr = (C.n + PROGRAMS - 1) // PROGRAMS
    tile, first = program.to(tl.int64) // PROGRAMS, program % PROGRAMS * PART
    for turn in tl.static_range((PART + C.threads - 1) // C.threads):
        in_part = tl.minimum(tl.arange(0, C.threads) + turn * C.threads, PART - 1)
        at = tl.minimum(first + in_part, C.n - 1) * WORDS
        ptx.prefetch(a_ptr + tile * (C.n * WORDS) + at)
        ptx.prefetch(b_ptr + tile * b_step + at)


@triton.jit
def _multiply_leaves(memory, C: tl.constexpr):
    """Some warps have a turn less than the others. They differ by program, to load the schedulers evenly."""
    TASKS: tl.constexpr = 3**C.levels * C.words
    WARPS: tl.constexpr = C.threads // ptx.WARP
    first = (ptx.warp_index() + tl.program_id(0)) % (WARPS // ptx.turns(WARPS)) * ptx.WARP
    while first < TASKS:
        task = first + tl.arange(0, ptx.WARP)
        leaf, operands = memory + task // C.words * C.leaf_bytes + task % C.words * 4, ()
        for plane in tl.static_range(2 * C.size):
            operands += (ptx.load_shared(leaf + 4 * C.words * plane).to(tl.int32),)
        product = unrolled.multiply(operands[: C.size], operands[C.size :]) + (tl.zeros_like(task),)
        for plane in tl.static_range(2 * C.size):
            ptx.store_shared(leaf + 4 * C.words * plane, product[plane])
        first += C.threads // ptx.turns(WARPS)


@triton.jit
def _gather(address, LEAVES: tl.constexpr, C: tl.constexpr):
    """One plane of each piece of the product that these leaves make."""
    if LEAVES == 1:
        return ptx.load_shared(address), ptx.load_shared(address + 4 * C.size * C.words)
    else:
        THIRD: tl.constexpr = LEAVES // 3 * C.leaf_bytes
        low, high = _gather(address, LEAVES // 3, C), _gather(address + THIRD, LEAVES // 3, C)
        middle = _gather(address + 2 * THIRD, LEAVES // 3, C)
        HALF: tl.constexpr = len(low) // 2
        both = add(low[HALF:], high[:HALF], HALF)
        second = add(add(both, low[:HALF], HALF), middle[:HALF], HALF)
        return low[:HALF] + second + add(add(both, high[HALF:], HALF), middle[HALF:], HALF) + high[HALF:]


@triton.jit
def _gather_product(memory, C: tl.constexpr):
    """Replace the leaves by the product, whose word w of plane p is word `p * W + w`."""
    PIECE: tl.constexpr = C.size * C.words
    TURNS: tl.constexpr = (PIECE + C.threads - 1) // C.threads
    PIECES: tl.constexpr = 2 * 2**C.levels
    thread, gathered = tl.arange(0, C.threads), ()
    for turn in tl.static_range(TURNS):
        gathered += _gather(memory + 4 * tl.minimum(turn * C.threads + thread, PIECE - 1), 3**C.levels, C)
    tl.debug_barrier()
    for turn in tl.static_range(TURNS):
        at = turn * C.threads + thread
        for piece in tl.static_range(PIECES):
            ptx.store_shared_if(
                at < PIECE, memory + 4 * (piece * PIECE + at), gathered[turn * PIECES + piece]
            )


@triton.jit
def _load_planes(start, shift, PLANES: tl.constexpr, END: tl.constexpr, C: tl.constexpr):
    """This thread's share of `PLANES` planes, from plane `shift` on. Those outside 0 to `END` are zero."""
    at, share = tl.arange(0, C.threads) + shift * C.words, ()
    for i in tl.static_range((PLANES * C.words + C.threads - 1) // C.threads):
        inside = (at + i * C.threads).to(tl.uint32) < END * C.words
        share += (ptx.load_shared_if(inside, start + 4 * at + 4 * i * C.threads),)
    return share


@triton.jit
def _add_shifted(total, high, shifts_ptr, SHIFTS: tl.constexpr, PLANES: tl.constexpr, C: tl.constexpr):
    for i in range(SHIFTS):
        total = add(total, _load_planes(high, tl.load(shifts_ptr + i), PLANES, C.n, C), len(total))
    return total


@kernel
def multiply_leaves(
    a_ptr,
    b_ptr,
    out_ptr,
    shifts_ptr,
    b_step: tl.int32,
    at_once: tl.int32,
    C: tl.constexpr,
    TAPS: tl.constexpr,
    INVERSE_TAPS: tl.constexpr,
    REACH: tl.constexpr,
):
    """One program multiplies `C.words` words of one tile. b's tiles lie `b_step` words apart.

    About `at_once` programs run at a time, so it prefetches for the one that will take its place.

    It reduces by Barrett's method. `shifts_ptr` has the `TAPS` shifts that multiply by the modulus, and then
    the `INVERSE_TAPS` that turn the product's high half into the quotient. Those change only its first
    `REACH` planes. If `shifts_ptr` is None, it leaves all 2n planes.
    """
    PLANES: tl.constexpr = 2 * C.n if shifts_ptr is None else C.n
    memory, thread = ptx.shared_of_any_size(C.shared), tl.arange(0, C.threads)
    tile, word = tl.program_id(0).to(tl.int64) // (WORDS // C.words), tl.program_id(0) * C.words & (WORDS - 1)
    _expand_operands(memory, a_ptr + tile * (C.n * WORDS) + word, b_ptr + tile * b_step + word, C)
    _prefetch_operands(
        a_ptr, b_ptr, b_step, tl.minimum(tl.program_id(0) + at_once, tl.num_programs(0) - 1), C
    )
    tl.debug_barrier()
    _multiply_leaves(memory, C)
    tl.debug_barrier()
    _gather_product(memory, C)
    tl.debug_barrier()

    high = memory + 4 * C.n * C.words
    if REACH > 0:
        quotient = _load_planes(high, 0, REACH, C.n, C)
        quotient = _add_shifted(quotient, high, shifts_ptr + TAPS, INVERSE_TAPS, REACH, C)
        tl.debug_barrier()
        for i in tl.static_range(len(quotient)):
            at = i * C.threads + thread
            ptx.store_shared_if(at < REACH * C.words, high + 4 * at, quotient[i])
        tl.debug_barrier()
    result = _load_planes(memory, 0, PLANES, PLANES, C)
    if shifts_ptr is not None:
        result = _add_shifted(result, high, shifts_ptr, TAPS, PLANES, C)
    out_ptr += tile * (PLANES * WORDS) + word + (thread // C.words * WORDS + thread % C.words)
    for i in tl.static_range(len(result)):
        live = thread < PLANES * C.words - i * C.threads
        ptx.store_word_if(live, out_ptr + i * (C.threads // C.words * WORDS), result[i].to(tl.int32), False)
