"""All of the project's inline PTX, as small primitives.

Each has a second body in portable Triton, which the interpreter runs. There, shared memory is a
scratch buffer in global memory; one is enough because the interpreter runs programs in turn.

Triton doesn't know about the shared memory declared here. A kernel that uses it places its own
barriers, and gives the primitives tensors of at least one element per thread. Addresses in shared
memory are int32 byte offsets, and words are uint32.
"""

import numpy as np
import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import INTERPRETED

WARP = tl.constexpr(32)

# A kernel gets 48 KiB without opting in to more. Triton's own scans and reductions need a little of it.
SHARED_LIMIT = tl.constexpr(47 * 1024 + 512)
_scratch = np.zeros(SHARED_LIMIT.value, np.uint8)
_SCRATCH_ADDRESS = tl.constexpr(_scratch.ctypes.data)


@triton.jit
def _in_scratch(address, DTYPE: tl.constexpr):
    return (address.to(tl.int64) + _SCRATCH_ADDRESS).to(tl.pointer_type(DTYPE))


@triton.jit
def shared_memory(BYTES: tl.constexpr):
    """Declare the program's shared memory, and return its 128-byte-aligned address.

    Call it once, and not just after a branch: the compiler may then copy the declaration into both arms.
    """
    tl.static_assert(BYTES <= SHARED_LIMIT)
    if INTERPRETED:
        at = tl.arange(0, triton.next_power_of_2(BYTES))
        tl.store(_in_scratch(at, tl.uint8), 0xA5, mask=at < BYTES)  # it starts as garbage on a GPU too
        return tl.full((), 0, tl.int32)
    else:
        return tl.inline_asm_elementwise(
            "{ .shared .align 128 .b8 block[$1]; mov.u32 $0, block; }", "=r,n", [BYTES], tl.int32, False, 1
        )


@triton.jit
def load_shared(address, BITS: tl.constexpr = 32):
    """Load 8, 16 or 32 bits as a uint32, or 64 as a uint64."""
    if INTERPRETED:
        value = tl.load(_in_scratch(address, tl.core.get_int_dtype(BITS, False)))
        return value if BITS >= 32 else value.to(tl.uint32)
    elif BITS == 8:
        return tl.inline_asm_elementwise("ld.shared.u8 $0, [$1];", "=r,r", [address], tl.uint32, False, 1)
    elif BITS == 16:
        return tl.inline_asm_elementwise("ld.shared.u16 $0, [$1];", "=r,r", [address], tl.uint32, False, 1)
    elif BITS == 32:
        return tl.inline_asm_elementwise("ld.shared.u32 $0, [$1];", "=r,r", [address], tl.uint32, False, 1)
    else:
        return tl.inline_asm_elementwise("ld.shared.u64 $0, [$1];", "=l,r", [address], tl.uint64, False, 1)


@triton.jit
def load_shared_vector(address):
    """Load 16 aligned bytes as a tuple of four words."""
    if INTERPRETED:
        ptr = _in_scratch(address, tl.uint32)
        return tl.load(ptr), tl.load(ptr + 1), tl.load(ptr + 2), tl.load(ptr + 3)
    else:
        asm: tl.constexpr = "ld.shared.v4.u32 {$0, $1, $2, $3}, [$4];"
        return tl.inline_asm_elementwise(asm, "=r,=r,=r,=r,r", [address], (tl.uint32,) * 4, False, 1)


@triton.jit
def store_shared(address, value):
    """Store a 32- or 64-bit value."""
    if INTERPRETED:
        tl.store(_in_scratch(address, value.dtype), value)
    elif value.dtype.primitive_bitwidth == 32:
        tl.inline_asm_elementwise("st.shared.b32 [$1], $2;", "=r,r,r", [address, value], tl.int32, False, 1)
    else:
        tl.inline_asm_elementwise("st.shared.b64 [$1], $2;", "=r,r,l", [address, value], tl.int32, False, 1)


@triton.jit
def store_shared_if(mask, address, word):
    if INTERPRETED:
        tl.store(_in_scratch(address + tl.zeros(word.shape, tl.int32), word.dtype), word, mask=mask)
    else:
        asm: tl.constexpr = "@$1 st.shared.b32 [$2], $3;"
        tl.inline_asm_elementwise(asm, "=r,b,r,r", [mask, address, word], tl.int32, False, 1)


@triton.jit
def store_shared_vector(mask, address, words):
    if INTERPRETED:
        for i in tl.static_range(4):
            store_shared_if(mask, address + 4 * i, words[i])
    else:
        asm: tl.constexpr = "@$1 st.shared.v4.u32 [$2], {$3, $4, $5, $6};"
        operands = [mask, address, words[0], words[1], words[2], words[3]]
        tl.inline_asm_elementwise(asm, "=r,b,r,r,r,r,r", operands, tl.int32, False, 1)


@triton.jit
def increment_shared(address):
    """Atomically add 1 to a word. Threads that name the same word cost one pass between them."""
    if INTERPRETED:
        tl.atomic_add(_in_scratch(address, tl.int32), 1)
    else:
        tl.inline_asm_elementwise("red.shared.add.u32 [$1], 1;", "=r,r", [address], tl.int32, False, 1)


@triton.jit
def or_shared(address, word):
    """Atomically OR into a word."""
    if INTERPRETED:
        tl.atomic_or(_in_scratch(address, tl.uint32), word)
    else:
        asm: tl.constexpr = "red.shared.or.b32 [$1], $2;"
        tl.inline_asm_elementwise(asm, "=r,r,r", [address, word], tl.int32, False, 1)


@triton.jit
def copy_to_shared(mask, address, byte_ptr, available):
    """Start to copy 16 aligned bytes. Only the first `available` are read; the rest arrive as zeros."""
    size = tl.minimum(tl.maximum(available, 0), 16).to(tl.int32)
    if INTERPRETED:
        byte = tl.arange(0, 16)[None, :]
        data = tl.load(byte_ptr[:, None] + byte, mask=mask[:, None] & (byte < size[:, None]), other=0)
        tl.store(_in_scratch(address[:, None] + byte, tl.uint8), data, mask=mask[:, None])
    else:
        asm: tl.constexpr = "@$1 cp.async.cg.shared.global [$2], [$3], 16, $4;"
        tl.inline_asm_elementwise(asm, "=r,b,r,l,r", [mask, address, byte_ptr, size], tl.int32, False, 1)


@triton.jit
def finish_copies():
    """Wait until every thread's `copy_to_shared` has landed. This is a barrier."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("cp.async.wait_all;", "=r", [], tl.int32, False, 1)
    tl.debug_barrier()


@triton.jit
def sync_warp():
    """A barrier for shared memory that only one warp uses. Loads aren't moved across it."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("bar.warp.sync -1;", "=r", [], tl.int32, False, 1)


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
def load_pair_if(mask, ptr):
    """Load 8 aligned, read-only bytes, or zeros. DRAM is asked for 256 at a time, which it serves faster."""
    if INTERPRETED:
        word_ptr = ptr.to(tl.pointer_type(tl.uint32))
        return tl.load(word_ptr, mask=mask, other=0), tl.load(word_ptr + 1, mask=mask, other=0)
    else:
        zero = tl.zeros(mask.shape, tl.uint32)
        asm: tl.constexpr = "@$2 ld.global.nc.L2::256B.v2.u32 {$0, $1}, [$3];"
        return tl.inline_asm_elementwise(
            asm, "=r,=r,b,l,0,1", [mask, ptr, zero, zero], (tl.uint32,) * 2, False, 1
        )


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
def ballot(vote):
    """The word whose bit i is the vote of thread i in this thread's warp."""
    if INTERPRETED:
        bits = tl.reshape(vote, (vote.numel // WARP, WARP)).to(tl.uint32) << tl.arange(0, WARP).to(tl.uint32)
        return tl.reshape(tl.broadcast_to(tl.sum(bits, 1, keep_dims=True), bits.shape), vote.shape)
    else:
        asm: tl.constexpr = "vote.sync.ballot.b32 $0, $1, -1;"
        return tl.inline_asm_elementwise(asm, "=r,b", [vote], tl.uint32, False, 1)


@triton.jit
def popcount(word):
    if INTERPRETED:
        word -= (word >> 1) & 0x55555555
        word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
        return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)
    else:
        return tl.inline_asm_elementwise("popc.b32 $0, $1;", "=r,r", [word], tl.int32, True, 1)


@triton.jit
def funnel_left(high, low, shift):
    """The upper word of `high:low << (shift % 32)`."""
    if INTERPRETED:
        return ((((high.to(tl.uint64) << 32) | low) << (shift & 31).to(tl.uint64)) >> 32).to(tl.uint32)
    else:
        asm: tl.constexpr = "shf.l.wrap.b32 $0, $2, $1, $3;"
        return tl.inline_asm_elementwise(asm, "=r,r,r,r", [high, low, shift], tl.uint32, True, 1)


@triton.jit
def funnel_right(high, low, shift):
    """The lower word of `high:low >> (shift % 32)`."""
    if INTERPRETED:
        return (((high.to(tl.uint64) << 32) | low) >> (shift & 31).to(tl.uint64)).to(tl.uint32)
    else:
        asm: tl.constexpr = "shf.r.wrap.b32 $0, $2, $1, $3;"
        return tl.inline_asm_elementwise(asm, "=r,r,r,r", [high, low, shift], tl.uint32, True, 1)


@triton.jit
def crosses_word(position, moved):
    """Whether two bit positions, at most a word apart, lie in different words. It is one instruction."""
    if INTERPRETED:
        return ((position ^ moved) & 32) != 0
    else:
        asm: tl.constexpr = "{ .reg .b32 t; lop3.b32 t, $1, $2, 32, 0x28; setp.ne.u32 $0, t, 0; }"
        return tl.inline_asm_elementwise(asm, "=b,r,r", [position, moved], tl.int1, True, 1)


@triton.jit
def pick_bytes(a, b, ORDER: tl.constexpr):
    """The word whose byte i is named by hex digit i of `ORDER`: 0 to 3 are `a`'s bytes, 4 to 7 are `b`'s."""
    if INTERPRETED:
        word = 0
        for i in tl.static_range(4):
            source = b if ORDER >> 4 * i & 4 else a
            word = (source >> 8 * (ORDER >> 4 * i & 3) & 255) << 8 * i | word
        return word
    else:
        asm: tl.constexpr = "prmt.b32 $0, $1, $2, $3;"
        return tl.inline_asm_elementwise(asm, "=r,r,r,n", [a, b, ORDER], tl.uint32, True, 1)


@triton.jit
def xor_and(a, b, c):
    """`a ^ (b & c)` in one instruction. Left to itself, the compiler regroups long sums and needs more."""
    if INTERPRETED:
        return a ^ (b & c)
    else:
        return tl.inline_asm_elementwise(
            "lop3.b32 $0, $1, $2, $3, 0x78;", "=r,r,r,r", [a, b, c], a.dtype, True, 1
        )


@triton.jit
def pick_bits(a, b, MASK: tl.constexpr):
    """`b`'s bits where `MASK` is set and `a`'s elsewhere, in one instruction."""
    if INTERPRETED:
        return a ^ ((a ^ b) & MASK)
    else:
        asm: tl.constexpr = "lop3.b32 $0, $1, $2, $3, 0xD8;"
        return tl.inline_asm_elementwise(asm, "=r,r,r,n", [a, b, MASK], tl.uint32, True, 1)


@triton.jit
def swap_bytes(word):
    return pick_bytes(word, word, 0x0123)


@triton.jit
def index_by_byte(table, word, BYTE: tl.constexpr, STRIDE: tl.constexpr):
    """`table + STRIDE * (byte BYTE of word)`, in one instruction that leaves the integer pipe free."""
    if INTERPRETED:
        return table + ((word >> (8 * BYTE)) & 255).to(tl.int32) * STRIDE
    else:
        asm: tl.constexpr = "dp4a.u32.u32 $0, $1, $2, $3;"
        return tl.inline_asm_elementwise(
            asm, "=r,r,n,r", [word, STRIDE << (8 * BYTE), table], tl.int32, True, 1
        )


@triton.jit
def index_by(table, index, STRIDE: tl.constexpr):
    """`table + STRIDE * index` for a 16-bit index, likewise."""
    if INTERPRETED:
        return table + index.to(tl.int32) * STRIDE
    else:
        asm: tl.constexpr = "dp2a.lo.u32.u32 $0, $1, $2, $3;"
        return tl.inline_asm_elementwise(asm, "=r,r,n,r", [index, STRIDE, table], tl.int32, True, 1)


@triton.jit
def add_even_bytes(total, word):
    """`total` plus bytes 0 and 2 of the word, likewise."""
    if INTERPRETED:
        return total + (word & 255) + ((word >> 16) & 255)
    else:
        return tl.inline_asm_elementwise(
            "dp4a.u32.u32 $0, $1, 0x10001, $2;", "=r,r,r", [word, total], tl.uint32, True, 1
        )


@triton.jit
def shift_queue_if(mask, front, middle, back, address):
    """Where `mask` holds, move a queue of three words on by one, and refill it from shared memory.

    The word that leaves the back has its bytes swapped. `address` is that of the back, and moves on too.
    """
    if INTERPRETED:
        moved = tl.where(mask, middle, front), tl.where(mask, swap_bytes(back), middle)
        refill = tl.load(_in_scratch(address + 4, tl.uint32), mask=mask, other=back)
        return moved + (refill, tl.where(mask, address + 4, address))
    else:
        asm: tl.constexpr = """
            @$4 mov.b32 $0, $1;
            @$4 prmt.b32 $1, $2, 0, 0x0123;
            @$4 ld.shared.b32 $2, [$3 + 4];
            @$4 add.s32 $3, $3, 4;
        """
        operands = [mask, front, middle, back, address]
        return tl.inline_asm_elementwise(
            asm, "=r,=r,=r,=r,b,0,1,2,3", operands, (tl.uint32,) * 3 + (tl.int32,), False, 1
        )


@triton.jit
def not_before(value, earlier):
    """`value`, a non-negative int32, made to depend on `earlier` so that its uses come after that."""
    if INTERPRETED:
        return value
    else:
        asm: tl.constexpr = "{ .reg .b32 t; or.b32 t, $2, 0x80000000; min.u32 $0, $1, t; }"
        return tl.inline_asm_elementwise(asm, "=r,r,r", [value, earlier], tl.int32, True, 1)
