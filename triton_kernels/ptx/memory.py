"""Loads from and stores to global memory."""

import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import INTERPRETED


@triton.jit
def load_word(ptr):
    """Load an int32. Hundreds of these compile far faster than as many `tl.load`s."""
    if INTERPRETED:
        return tl.load(ptr)
    else:
        return tl.inline_asm_elementwise("ld.global.b32 $0, [$1];", "=r,l", [ptr], tl.int32, False, 1)


@triton.jit
def store_word(ptr, word):
    if INTERPRETED:
        tl.store(ptr, word)
    else:
        tl.inline_asm_elementwise("st.global.b32 [$1], $2;", "=r,l,r", [ptr, word], tl.int32, False, 1)


@triton.jit
def load_word_if(mask, ptr):
    """`load_word`, or zero where `mask` is false."""
    if INTERPRETED:
        return tl.load(ptr, mask=mask, other=0)
    else:
        asm: tl.constexpr = "mov.b32 $0, 0; @$1 ld.global.b32 $0, [$2];"
        return tl.inline_asm_elementwise(asm, "=&r,b,l", [mask, ptr], tl.int32, False, 1)


@triton.jit
def store_word_if(mask, ptr, word, FINAL: tl.constexpr):
    """A `FINAL` word won't be read again soon, so it is the first to leave the cache."""
    if INTERPRETED:
        tl.store(ptr, word, mask=mask)
    else:
        asm: tl.constexpr = "@$1 st.global.cs.b32 [$2], $3;" if FINAL else "@$1 st.global.b32 [$2], $3;"
        tl.inline_asm_elementwise(asm, "=r,b,l,r", [mask, ptr, word], tl.int32, False, 1)


@triton.jit
def store_low_bytes_if(mask, ptr, word, BYTES: tl.constexpr):
    """Store 1, 2 or 4 of a word's bytes. Dozens of these compile far faster than as many `tl.store`s."""
    if INTERPRETED:
        tl.store(ptr.to(tl.pointer_type(tl.core.get_int_dtype(8 * BYTES, False))), word, mask=mask)
    else:
        asm: tl.constexpr = "@$1 st.global.u" + ("8", "16", "32")[BYTES // 2] + " [$2], $3;"
        tl.inline_asm_elementwise(asm, "=r,b,l,r", [mask, ptr, word], tl.int32, False, 1)


@triton.jit
def prefetch(ptr):
    """Start to bring this address's 128 bytes into the L2 cache."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [ptr], tl.int32, False, 1)


@triton.jit
def load_vector(ptr):
    """Load 16 aligned bytes of read-only global memory as a tuple of four words."""
    if INTERPRETED:
        word_ptr = ptr.to(tl.pointer_type(tl.uint32))
        return tl.load(word_ptr), tl.load(word_ptr + 1), tl.load(word_ptr + 2), tl.load(word_ptr + 3)
    else:
        asm: tl.constexpr = "ld.global.nc.v4.u32 {$0, $1, $2, $3}, [$4];"
        return tl.inline_asm_elementwise(asm, "=r,=r,=r,=r,l", [ptr], (tl.uint32,) * 4, False, 1)


@triton.jit
def load_vector_if(mask, ptr):
    """Load 16 aligned bytes, or zeros. It goes past the L1 cache, so it may read what the program wrote."""
    if INTERPRETED:
        words = ()
        for i in tl.static_range(4):
            words += (tl.load(ptr.to(tl.pointer_type(tl.uint32)) + i, mask=mask, other=0),)
        return words
    else:
        zero = tl.zeros(mask.shape, tl.uint32)
        asm: tl.constexpr = "@$4 ld.global.cg.v4.u32 {$0, $1, $2, $3}, [$5];"
        operands = [mask, ptr, zero, zero, zero, zero]
        return tl.inline_asm_elementwise(asm, "=r,=r,=r,=r,b,l,0,1,2,3", operands, (tl.uint32,) * 4, False, 1)


@triton.jit
def load_pair(ptr):
    """Load 8 aligned, read-only bytes. DRAM is asked for 256 at a time, which it serves faster."""
    if INTERPRETED:
        word_ptr = ptr.to(tl.pointer_type(tl.uint32))
        return tl.load(word_ptr), tl.load(word_ptr + 1)
    else:
        asm: tl.constexpr = "ld.global.nc.L2::256B.v2.u32 {$0, $1}, [$2];"
        return tl.inline_asm_elementwise(asm, "=r,=r,l", [ptr], (tl.uint32,) * 2, False, 1)


@triton.jit
def stream_pair(ptr):
    """Load 8 aligned, read-only bytes that are needed once, and so leave the L1 cache to others."""
    if INTERPRETED:
        return tl.load(ptr), tl.load(ptr + 1)
    else:
        asm: tl.constexpr = "ld.global.nc.L1::no_allocate.L2::256B.v2.u32 {$0, $1}, [$2];"
        return tl.inline_asm_elementwise(asm, "=r,=r,l", [ptr], (tl.uint32,) * 2, False, 1)


@triton.jit
def store_vector(mask, ptr, words):
    """Store four words to 16 aligned bytes of global memory."""
    if INTERPRETED:
        for i in tl.static_range(4):
            tl.store(ptr.to(tl.pointer_type(tl.uint32)) + i, words[i], mask=mask)
    else:
        asm: tl.constexpr = "@$1 st.global.v4.u32 [$2], {$3, $4, $5, $6};"
        operands = [mask, ptr, words[0], words[1], words[2], words[3]]
        tl.inline_asm_elementwise(asm, "=r,b,l,r,r,r,r", operands, tl.int32, False, 1)


@triton.jit
def look_up_if(mask, otherwise, table_ptr, index):
    """An entry of a read-only table of uint16s, as a uint32. `otherwise` where `mask` is false."""
    if INTERPRETED:
        entry = tl.load(table_ptr.to(tl.pointer_type(tl.uint16)) + index, mask=mask, other=0)
        return tl.where(mask, entry.to(tl.uint32), otherwise)
    else:
        asm: tl.constexpr = "{ .reg .b64 at; mad.wide.u32 at, $4, 2, $3; @$1 ld.global.nc.u16 $0, [at]; }"
        operands = [mask, otherwise, table_ptr, index]
        return tl.inline_asm_elementwise(asm, "=r,b,0,l,r", operands, tl.uint32, False, 1)


@triton.jit
def find_range_if(mask, otherwise, ranges_ptr, count, low, high):
    """The value of the last range that overlaps `low` to `high`, or 0. `otherwise` where `mask` is false.

    Each of the `count` ranges is three uint32s: its first number, its last, and its value. They are
    sorted and lie apart. A warp in which no thread has `mask` set jumps over the binary search.
    """
    if INTERPRETED:
        at = ranges_ptr.to(tl.pointer_type(tl.uint32)) + tl.zeros(mask.shape, tl.int32)
        left = tl.max(tl.where(mask, count, 0))
        while left > 1:
            probe = at + (left >> 1) * 3
            at = tl.where(tl.load(probe) <= high, probe, at)
            left -= left >> 1
        overlaps = (tl.load(at) <= high) & (tl.load(at + 1) >= low)
        return tl.where(mask, tl.where(overlaps, tl.load(at + 2), 0), otherwise)
    else:
        asm: tl.constexpr = """{
            .reg .pred holds;
            .reg .b32 left, half, first, last, value;
            .reg .b64 at, probe;
            @!$1 bra done;
            mov.b64 at, $3;
            mov.b32 left, $4;
        halve:
            shr.u32 half, left, 1;
            sub.u32 left, left, half;
            mad.wide.u32 probe, half, 12, at;
            ld.global.u32 first, [probe];
            setp.le.u32 holds, first, $6;
            selp.b64 at, probe, at, holds;
            setp.gt.u32 holds, left, 1;
            @holds bra halve;
            ld.global.u32 first, [at];
            ld.global.u32 last, [at + 4];
            ld.global.u32 value, [at + 8];
            setp.le.u32 holds, first, $6;
            setp.ge.and.u32 holds, last, $5, holds;
            selp.b32 $0, value, 0, holds;
        done:
        }"""
        operands = [mask, otherwise, ranges_ptr, count, low, high]
        return tl.inline_asm_elementwise(asm, "=r,b,0,l,r,r,r", operands, tl.uint32, False, 1)


@triton.jit
def stream_vector_if(mask, ptr):
    """Load 16 aligned, read-only bytes, or anything. DRAM is asked for the 128 around them."""
    if INTERPRETED:
        return load_vector_if(mask, ptr)
    else:
        asm: tl.constexpr = "@$4 ld.global.nc.L2::128B.v4.u32 {$0, $1, $2, $3}, [$5];"
        return tl.inline_asm_elementwise(asm, "=r,=r,=r,=r,b,l", [mask, ptr], (tl.uint32,) * 4, False, 1)


@triton.jit
def fence():
    """As all of the GPU sees them, this thread's accesses before it come before those after it."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("fence.acq_rel.gpu;", "=r", [], tl.int32, False, 1)


@triton.jit
def load_limb_if(mask, ptr):
    """`load_word_if` for a uint64."""
    if INTERPRETED:
        return tl.load(ptr.to(tl.pointer_type(tl.uint64)), mask=mask, other=0)
    else:
        asm: tl.constexpr = "mov.b64 $0, 0; @$1 ld.global.b64 $0, [$2];"
        return tl.inline_asm_elementwise(asm, "=&l,b,l", [mask, ptr], tl.uint64, False, 1)


@triton.jit
def store_limb_if(mask, ptr, limb):
    if INTERPRETED:
        tl.store(ptr.to(tl.pointer_type(tl.uint64)), limb, mask=mask)
    else:
        tl.inline_asm_elementwise(
            "@$1 st.global.b64 [$2], $3;", "=r,b,l,l", [mask, ptr, limb], tl.int32, False, 1
        )


@triton.jit
def load_low_bytes_if(mask, ptr, BYTES: tl.constexpr):
    """Load 1, 2 or 4 read-only bytes as a uint32, or anything. DRAM is asked for the 128 around them."""
    if INTERPRETED:
        unit_ptr = ptr.to(tl.pointer_type(tl.core.get_int_dtype(8 * BYTES, False)))
        return tl.load(unit_ptr, mask=mask, other=0).to(tl.uint32)
    else:
        asm: tl.constexpr = "@$1 ld.global.nc.L2::128B.u" + ("8", "16", "32")[BYTES // 2] + " $0, [$2];"
        return tl.inline_asm_elementwise(asm, "=r,b,l", [mask, ptr], tl.uint32, False, 1)
