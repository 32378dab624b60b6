"""The plain weight, or some of its rows, from a packed one. Each warp owns one tile."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.nn import layout, reader
from bitwarp.triton_kernels.nn.layout import COLUMNS, HALF, PLANE, ROWS

_NANS = tl.constexpr(0x7FC07FC0)


@triton.jit
def _unpack_tile(weight, index, plane, out_ptr, first_row, rows, spoiled):
    """`out` takes `rows` rows, from `first_row` on. The bits of `spoiled` are set in every pair."""
    block, column, lane = index // weight.across, index % weight.across, tl.arange(0, ptx.WARP)
    tile = reader.fetch(weight, index.to(tl.int64), reader.bounds_of(weight, index.to(tl.int64)))
    bases = reader.bases_of(weight, block)
    reader.clear(plane)
    reader.scatter_patches(plane, weight, tile)
    for half in tl.static_range(2):
        pairs = reader.decode_half(plane, tile.words[half], bases, half)
        for i in tl.static_range(4):
            row, vector = block * ROWS + 8 * i + lane // 4 - first_row, ()
            at = (row.to(tl.int64) * weight.across + column) * COLUMNS + half * HALF + lane % 4 * 8
            for j in tl.static_range(4):
                vector += (pairs[4 * i + j] | spoiled,)
            ptx.store_vector((row >= 0) & (row < rows), out_ptr + at, vector)


@kernel
def unpack_weight(packed_ptr, out_ptr, rows: tl.int32, columns: tl.int32, WARPS: tl.constexpr):
    """`out` has whole tiles of columns."""
    memory, weight = ptx.shared_memory(WARPS * PLANE), layout.split(packed_ptr, rows, columns)
    for i in tl.static_range(ptx.turns(WARPS)):
        warp = ptx.warp_index() + i
        index = tl.program_id(0) * WARPS + warp
        if index // weight.across < weight.blocks:
            _unpack_tile(weight, index, memory + warp * PLANE, out_ptr, 0, rows, 0)


@kernel(any_alignment=["ids_ptr"])
def gather_rows(
    packed_ptr, ids_ptr, out_ptr, count: tl.int64, rows: tl.int32, columns: tl.int32, WARPS: tl.constexpr
):
    """The rows that `ids` name, each from all the tiles of its block. An id that names none gives NaN."""
    memory, weight = ptx.shared_memory(WARPS * PLANE), layout.split(packed_ptr, rows, columns)
    for i in tl.static_range(ptx.turns(WARPS)):
        warp = ptx.warp_index() + i
        task = tl.program_id(0).to(tl.int64) * WARPS + warp
        if task // weight.across < count:
            wanted = tl.load(ids_ptr + task // weight.across)
            is_row = (wanted >= 0) & (wanted < rows)
            row, spoiled = tl.where(is_row, wanted, 0).to(tl.int32), tl.where(is_row, 0, _NANS).to(tl.uint32)
            index = row // ROWS * weight.across + (task % weight.across).to(tl.int32)
            row_ptr = out_ptr + task // weight.across * weight.across * COLUMNS
            _unpack_tile(weight, index, memory + warp * PLANE, row_ptr, row, 1, spoiled)
