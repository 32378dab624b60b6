"""Hopper's copy engine, the TMA, brings a *box* of a bfloat16 matrix into shared memory, as `wgmma` reads it.

It learns the matrix from a *map* in global memory. What lies outside the matrix arrives as zeros. These have
no twins, as `warpgroup` says.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.ptx.shared import store_shared
from bitwarp.triton_kernels.ptx.warp import WARP, sync_warp

MAP_BYTES = tl.constexpr(128)


@triton.jit
def write_map(map_ptr, draft, matrix_ptr, rows, columns, BOX_ROWS: tl.constexpr):
    """One warp maps a contiguous matrix whose rows are whole vectors, for its own `copy_box`es of 64 columns.

    `draft` is shared memory for the map. Both are aligned to its size.
    """
    lane = tl.arange(0, WARP)
    store_shared(draft + 4 * lane, lane * 0)
    sync_warp()
    # Type 10 is bfloat16, and swizzle 3 that of 128 bytes. The rank is one less than the dimensions.
    fill: tl.constexpr = """
        @$1 tensormap.replace.tile.global_address.shared::cta.b1024.b64 [$2], $3;
        @$1 tensormap.replace.tile.rank.shared::cta.b1024.b32 [$2], 1;
        @$1 tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [$2], 0, 64;
        @$1 tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [$2], 1, $7;
        @$1 tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [$2], 0, $5;
        @$1 tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [$2], 1, $4;
        @$1 tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [$2], 0, $6;
        @$1 tensormap.replace.tile.element_stride.shared::cta.b1024.b32 [$2], 0, 1;
        @$1 tensormap.replace.tile.element_stride.shared::cta.b1024.b32 [$2], 1, 1;
        @$1 tensormap.replace.tile.elemtype.shared::cta.b1024.b32 [$2], 10;
        @$1 tensormap.replace.tile.swizzle_mode.shared::cta.b1024.b32 [$2], 3;
    """
    operands = [lane == 0, draft, matrix_ptr, rows, columns, 2 * columns.to(tl.int64), BOX_ROWS]
    tl.inline_asm_elementwise(fill, "=r,b,r,l,r,r,l,n", operands, tl.int32, False, 1)
    sync_warp()
    # The assembler's fence needs the wait behind it.
    publish: tl.constexpr = """
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
            [$1], [$2], 128;
        fence.proxy.tensormap::generic.acquire.gpu [$1], 128;
        cp.async.bulk.commit_group;
        cp.async.bulk.wait_group.read 0;
    """
    tl.inline_asm_elementwise(publish, "=r,l,r", [map_ptr, draft], tl.int32, False, 1)


@triton.jit
def copy_box(address, map_ptr, row, column, BYTES: tl.constexpr, barrier):
    """A warp starts the copy, and arrives once. The barrier's phase lasts until the bytes have landed."""
    asm: tl.constexpr = """{
        .reg .pred one;
        elect.sync _|one, -1;
        @one mbarrier.arrive.expect_tx.shared.b64 _, [$6], $5;
        @one cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [$1], [$2, {$4, $3}], [$6];
    }"""
    operands = [address, map_ptr, row, column, BYTES, barrier]
    tl.inline_asm_elementwise(asm, "=r,r,l,r,r,n,r", operands, tl.int32, False, 1)
