"""Hopper's `wgmma`: four neighbouring warps, a *warpgroup*, multiply together, and go on meanwhile.

    begin_products();  sums = start_product(sums, a, b) ...;  end_products()        one *round*
    wait_for_rounds(1)                      all rounds but the last have read their operands
    sums = finished(sums)                   only now may they be read

These have no portable twins. They serve warps that wait for each other, which the interpreter can't run.
"""

import triton
import triton.language as tl


@triton.constexpr_function
def _in_place(count: int) -> str:
    """The constraints of `count` floats that are both read and written."""
    return ",".join(["=f"] * count + [str(i) for i in range(count)])


@triton.constexpr_function
def _product(count: int) -> str:
    """`count` sums stand as outputs and again as inputs. Then come a's four words, and b's descriptor."""
    names = [f"${i}" for i in range(2 * count + 5)]
    operands = f"{{{', '.join(names[:count])}}}, {{{', '.join(names[-5:-1])}}}, {names[-1]}"
    return f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.bf16.bf16 {operands}, 1, 1, 1, 0;"


@triton.jit
def load_fragments(address, TRANSPOSED: tl.constexpr):
    """Four matrices of 8 x 8, as `multiply_fragments` takes a. Lane 8i + j points at the ith's row j."""
    asm: tl.constexpr = (
        "ldmatrix.sync.aligned.m8n8.x4"
        + (".trans" if TRANSPOSED else "")
        + ".shared.b16 {$0, $1, $2, $3}, [$4];"
    )
    return tl.inline_asm_elementwise(asm, "=r,=r,=r,=r,r", [address], (tl.uint32,) * 4, False, 1)


@triton.jit
def begin_products():
    tl.inline_asm_elementwise("wgmma.fence.sync.aligned;", "=r", [], tl.int32, False, 1)


@triton.jit
def start_product(sums, a, box, ROW: tl.constexpr, COLUMN: tl.constexpr):
    """sums + a @ b.T, where a is each warp's own 16 x 16, and b is n x 16, from this corner of a `copy_box`.

    `sums` is those of `multiply_fragments` for each 8 rows of b, joined.
    """
    # In units of 16 bytes: b's address, and the distance to its next 8 rows. Bit 62 is the box's swizzle.
    FIXED: tl.constexpr = 1 << 62 | 8 * 128 // 16 << 32 | 1 << 16 | (128 * ROW + 2 * COLUMN) // 16
    descriptor = (box.to(tl.uint32) >> 4).to(tl.uint64) + FIXED
    constraints: tl.constexpr = _in_place(len(sums)) + ",r,r,r,r,l"
    return tl.inline_asm_elementwise(
        _product(len(sums)), constraints, sums + a + (descriptor,), (tl.float32,) * len(sums), False, 1
    )


@triton.jit
def end_products():
    tl.inline_asm_elementwise("wgmma.commit_group.sync.aligned;", "=r", [], tl.int32, False, 1)


@triton.jit
def wait_for_rounds(LEFT: tl.constexpr):
    tl.inline_asm_elementwise("wgmma.wait_group.sync.aligned $1;", "=r,n", [LEFT], tl.int32, False, 1)


@triton.jit
def finished(sums):
    asm: tl.constexpr = "wgmma.wait_group.sync.aligned 0;"
    return tl.inline_asm_elementwise(asm, _in_place(len(sums)), sums, (tl.float32,) * len(sums), False, 1)


@triton.jit
def set_registers(COUNT: tl.constexpr, MORE: tl.constexpr):
    """A warpgroup gives up registers, or waits for `MORE`. The launch must state its `maxnreg`."""
    asm: tl.constexpr = (
        "setmaxnreg.inc.sync.aligned.u32 $1;" if MORE else "setmaxnreg.dec.sync.aligned.u32 $1;"
    )
    tl.inline_asm_elementwise(asm, "=r,n", [COUNT], tl.int32, False, 1)
