"""Warps, and the order in which they run instructions."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import INTERPRETED

WARP = tl.constexpr(32)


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


@triton.jit
def sync_warp():
    """A barrier for shared memory that only one warp uses. Loads aren't moved across it."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("bar.warp.sync -1;", "=r", [], tl.int32, False, 1)


@triton.jit
def ballot(vote):
    """The word whose bit i is the vote of thread i in this thread's warp."""
    if INTERPRETED:
        bits = tl.reshape(vote, (vote.numel // WARP, WARP)).to(tl.uint32) << tl.arange(0, WARP).to(tl.uint32)
        return tl.reshape(tl.broadcast_to(tl.sum(bits, 1, keep_dims=True), bits.shape), vote.shape)
    else:
        asm: tl.constexpr = "vote.sync.ballot.b32 $0, $1, -1;"
        return tl.inline_asm_elementwise(asm, "=r,b", [vote], tl.uint32, False, 1)


@triton.jit
def not_before(value, earlier):
    """`value`, a non-negative int32, made to depend on `earlier` so that its uses come after that."""
    if INTERPRETED:
        return value
    else:
        asm: tl.constexpr = "{ .reg .b32 t; or.b32 t, $2, 0x80000000; min.u32 $0, $1, t; }"
        return tl.inline_asm_elementwise(asm, "=r,r,r", [value, earlier], tl.int32, True, 1)
