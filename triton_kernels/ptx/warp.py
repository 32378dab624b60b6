"""Warps, and the order in which they run instructions."""

import triton
import triton.language as tl
from triton.language import target_info
from triton.language.extra.cuda import num_threads

from bitwarp.triton_kernels.interpreter import INTERPRETED

WARP = tl.constexpr(32)


@triton.jit
def assert_one_each(values):
    """Refuse to compile unless there is one element for each thread.

    Code that works by warps takes element i to lie in thread i. Only the count can be asserted here. Where
    the compiler really puts them is checked by the compile tests.
    """
    if not INTERPRETED:
        tl.static_assert(values.numel == num_threads(), "a tensor must have one element for each thread")


@triton.jit
def assert_no_copies(values):
    """Refuse to compile if there are fewer elements than threads, as several would then act on each."""
    if not INTERPRETED:
        tl.static_assert(values.numel >= num_threads(), "a tensor must have an element for each thread")


@triton.jit
def warp_index():
    """A scalar that differs between a program's warps, so that each can run its own loops.

    Tensors of 32 then belong to one warp. `tl.store` would keep only one warp's: use `store_word`.
    The interpreter has a single warp.
    """
    if INTERPRETED:
        return tl.full((), 0, tl.int32)
    else:
        asm: tl.constexpr = "mov.u32 $0, %tid.x; shr.u32 $0, $0, 5; shfl.sync.idx.b32 $0, $0, 0, 31, -1;"
        return tl.inline_asm_elementwise(asm, "=r", [], tl.int32, False, 1)


@triton.constexpr_function
def turns(warps: int) -> int:
    """How many of a program's warps one must stand for, in turn: all in the interpreter, and else itself."""
    return warps if INTERPRETED else 1


@triton.jit
def sync_warp():
    """A barrier for shared memory that only one warp uses. Loads aren't moved across it."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("bar.warp.sync -1;", "=r", [], tl.int32, False, 1)


@triton.jit
def wait_for_kernel_ahead():
    """In an `early` launch, this must come before any access to global memory."""
    if not INTERPRETED:
        if target_info.cuda_capability_geq(9, 0):
            tl.inline_asm_elementwise("griddepcontrol.wait;", "=r", [], tl.int32, False, 1)


@triton.jit
def ballot(holds):
    """The threads of this warp for which it holds, as a bit mask."""
    assert_one_each(holds)
    if INTERPRETED:
        bit = tl.reshape(holds, (holds.numel // WARP, WARP)).to(tl.uint32)
        ones = tl.sum(bit << tl.arange(0, WARP).to(tl.uint32), 1, keep_dims=True)
        return tl.reshape(tl.broadcast_to(ones, bit.shape), holds.shape)
    else:
        asm: tl.constexpr = "vote.sync.ballot.b32 $0, $1, -1;"
        return tl.inline_asm_elementwise(asm, "=r,b", [holds], tl.uint32, False, 1)


@triton.jit
def same_bit(word, BIT: tl.constexpr):
    """Which threads of this warp have this bit of their word as this thread does, as a bit mask."""
    assert_one_each(word)
    if INTERPRETED:
        bit = ((word >> BIT) & 1).to(tl.uint32)
        return ballot(bit != 0) ^ (bit - 1)
    else:
        asm: tl.constexpr = """{
            .reg .pred set;
            and.b32 $0, $1, $2;
            setp.ne.u32 set, $0, 0;
            vote.sync.ballot.b32 $0, set, -1;
            @!set not.b32 $0, $0;
        }"""
        return tl.inline_asm_elementwise(asm, "=&r,r,n", [word, 1 << BIT], tl.uint32, False, 1)


@triton.jit
def sum_through_lane(value):
    """The sum of an int32 over this warp's threads, from the first up to and including this one."""
    if INTERPRETED:
        return tl.reshape(tl.cumsum(tl.reshape(value, (value.numel // WARP, WARP)), 1), value.shape)
    else:
        asm: tl.constexpr = """{
            .reg .pred inside;
            .reg .b32 earlier;
            shfl.sync.up.b32 earlier|inside, $0, $2, 0, -1;
            @inside add.s32 $0, $0, earlier;
        }"""
        for step in tl.static_range(5):
            value = tl.inline_asm_elementwise(asm, "=r,0,n", [value, 1 << step], tl.int32, False, 1)
        return value


@triton.jit
def last_lane(value):
    """The int32 that this warp's last thread has."""
    if INTERPRETED:
        return tl.gather(value, tl.arange(0, value.numel) | (WARP - 1), 0)
    else:
        asm: tl.constexpr = "shfl.sync.idx.b32 $0, $1, 31, 31, -1;"
        return tl.inline_asm_elementwise(asm, "=r,r", [value], tl.int32, False, 1)


@triton.jit
def not_before(value, earlier):
    """`value`, a non-negative int32, made to depend on `earlier` so that its uses come after that."""
    if INTERPRETED:
        return value
    else:
        asm: tl.constexpr = "{ .reg .b32 t; or.b32 t, $2, 0x80000000; min.u32 $0, $1, t; }"
        return tl.inline_asm_elementwise(asm, "=r,r,r", [value, earlier], tl.int32, True, 1)


@triton.jit
def from_lane(word, lane, WIDTH: tl.constexpr = WARP):
    """The word of thread `lane % WIDTH`, counted within this thread's own run of `WIDTH`."""
    if INTERPRETED:
        return tl.gather(word, (tl.arange(0, word.numel) & -WIDTH) | (lane & (WIDTH - 1)).to(tl.int32), 0)
    else:
        asm: tl.constexpr = "shfl.sync.idx.b32 $0, $1, $2, $3, -1;"
        runs: tl.constexpr = (WARP - WIDTH) * 256 + 31
        return tl.inline_asm_elementwise(asm, "=r,r,r,n", [word, lane, runs], tl.uint32, False, 1)
