"""The tensor cores. A fragment is a warp's share of a matrix: a tuple of tensors, one element a lane."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.ptx.bits import popcount


@triton.jit
def _as_floats(low_columns, high_columns):
    """Two words of bfloat16 pairs for each lane, as 8 rows of 16 columns in some fixed order."""
    words = tl.join(low_columns, high_columns)
    values = tl.join(words << 16, words >> 16 << 16).to(tl.float32, bitcast=True)
    return tl.reshape(values, (values.numel // 128, 8, 16))


@triton.jit
def multiply_fragments(sums, a, b):
    """sums + a @ b.T, for bfloat16 a of 16 x 16 and b of 8 x 16, in float32.

    Lane 4g + t has rows g (a[0], a[2], b) and g + 8 (a[1], a[3]), each word a pair of columns. Its sums are
    columns 2t and 2t + 1 of row g, then of row g + 8.
    """
    if INTERPRETED:
        right, new = _as_floats(b[0], b[1]), ()
        for i in tl.static_range(2):
            product = tl.sum(_as_floats(a[i], a[i + 2])[:, :, None, :] * right[:, None, :, :], 3)
            even, odd = tl.split(tl.reshape(product, (a[0].numel, 2)))
            new += (sums[2 * i] + even, sums[2 * i + 1] + odd)
        return new
    else:
        asm: tl.constexpr = """mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
            {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$4, $5, $6, $7};"""
        operands = [sums[0], sums[1], sums[2], sums[3], a[0], a[1], a[2], a[3], b[0], b[1]]
        constraints: tl.constexpr = "=f,=f,=f,=f,f,f,f,f,r,r,r,r,r,r"
        return tl.inline_asm_elementwise(asm, constraints, operands, (tl.float32,) * 4, False, 1)


@triton.jit
def count_common_bits(a, b):
    """a @ b.T in integers, for bits: a of 16 x 256 and b of 8 x 256. They lie as in `multiply_fragments`."""
    if INTERPRETED:
        WARPS: tl.constexpr = b[0].numel // 32
        right, counts = tl.reshape(tl.join(b[0], b[1]), (WARPS, 1, 8, 8)), ()
        for i in tl.static_range(2):
            left = tl.reshape(tl.join(a[i], a[i + 2]), (WARPS, 8, 1, 8))
            counts += tl.split(tl.reshape(tl.sum(popcount(left & right), 3).to(tl.uint32), (b[0].numel, 2)))
        return counts
    else:
        asm: tl.constexpr = """mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc
            {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {0, 0, 0, 0};"""
        operands = [a[0], a[1], a[2], a[3], b[0], b[1]]
        return tl.inline_asm_elementwise(asm, "=r,=r,=r,=r,r,r,r,r,r,r", operands, (tl.uint32,) * 4, False, 1)


@triton.jit
def round_to_bfloat16(value):
    """To the nearest, and ties to even. The interpreter's own conversion rounds towards zero."""
    if INTERPRETED:
        bits = value.to(tl.uint32, bitcast=True)
        rounded = tl.where(value == value, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16, 0x7FFF)
        return rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        return value.to(tl.bfloat16)


@triton.jit
def round_to_pair(low, high):
    """Two floats as one word of bfloat16."""
    if INTERPRETED:
        bits = round_to_bfloat16(tl.join(low, high)).to(tl.uint16, bitcast=True).to(tl.uint32)
        return tl.sum(bits << 16 * tl.arange(0, 2).to(tl.uint32), 1)
    else:
        return tl.inline_asm_elementwise(
            "cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", [low, high], tl.uint32, True, 1
        )


@triton.jit
def transpose_fragment(word):
    """Transpose 8 x 8 values of 16 bits, of which lane 4g + t has columns 2t and 2t + 1 of row g."""
    if INTERPRETED:
        matrix = tl.reshape(tl.join(word & 0xFFFF, word >> 16), (word.numel // 32, 8, 8))
        low, high = tl.split(tl.reshape(tl.permute(matrix, (0, 2, 1)), (word.numel, 2)))
        return high << 16 | low
    else:
        asm: tl.constexpr = "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;"
        return tl.inline_asm_elementwise(asm, "=r,r", [word], tl.uint32, False, 1)
