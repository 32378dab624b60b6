"""Matrix products over GF(2), on tensor cores: an entry is the integer product's lowest bit."""

import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import trips

TILE = tl.constexpr(128)


@kernel
def multiply_bits(a_ptr, b_ptr, out_ptr, rows: tl.int64, columns: tl.int64, steps: tl.int32):
    """One program owns a square tile of one result. The operands are contiguous int8s, each 0 or 1.

    b is transposed, so that the inner dimension is last in both. Zeros fill that up to `steps` tiles.
    """
    down, across, program = tl.cdiv(rows, TILE), tl.cdiv(columns, TILE), tl.program_id(0).to(tl.int64)
    matrix, inner, along = program // (down * across), steps.to(tl.int64) * TILE, tl.arange(0, TILE)
    row, column = program // across % down * TILE + along, program % across * TILE + along
    a_ptr += (matrix * rows + tl.minimum(row, rows - 1))[:, None] * inner + along[None, :]
    b_ptr += (matrix * columns + tl.minimum(column, columns - 1))[None, :] * inner + along[:, None]
    sums = tl.zeros([TILE, TILE], tl.int32)
    for step in range(trips(steps)):
        sums = tl.dot(tl.load(a_ptr + step * TILE), tl.load(b_ptr + step * TILE), sums, out_dtype=tl.int32)
    at = (matrix * rows + row)[:, None] * columns + column[None, :]
    tl.store(out_ptr + at, (sums & 1).to(tl.uint8), mask=(row < rows)[:, None] & (column < columns)[None, :])
