"""Shared memory. Addresses are int32 byte offsets, and words are uint32.

Triton doesn't know about the memory declared here. A kernel that uses it places its own barriers, and gives
the primitives tensors of at least one element per thread. In the interpreter it is a scratch buffer in
global memory; one is enough because the interpreter runs programs in turn.
"""

import numpy as np
import triton
import triton.language as tl

from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.ptx.bits import swap_bytes
from bitwarp.triton_kernels.ptx.warp import assert_no_copies

# A kernel gets 48 KiB without opting in to more. Triton's own scans and reductions need a little of it.
SHARED_LIMIT = tl.constexpr(47 * 1024 + 512)
OPTED_IN_LIMIT = tl.constexpr(226 * 1024)  # Hopper's, less the static block
_scratch = np.zeros(OPTED_IN_LIMIT.value + 128, np.uint8)
# Triton keys its cache by constants, so a compiled kernel must not see one that differs between processes.
_SCRATCH_ADDRESS = tl.constexpr(_scratch.ctypes.data if INTERPRETED else 0)


@triton.jit
def _in_scratch(address, DTYPE: tl.constexpr):
    return (address.to(tl.int64) + _SCRATCH_ADDRESS).to(tl.pointer_type(DTYPE))


@triton.jit
def _garbage(BYTES: tl.constexpr):
    """The interpreter's shared memory, which starts as it might on a GPU."""
    at = tl.arange(0, triton.next_power_of_2(BYTES))
    tl.store(_in_scratch(at, tl.uint8), 0xA5, mask=at < BYTES)
    return tl.full((), 0, tl.int32)


@triton.jit
def shared_memory(BYTES: tl.constexpr):
    """Declare the program's shared memory, and return its 128-byte-aligned address.

    Call it once, and not just after a branch: the compiler may then copy the declaration into both arms.
    """
    tl.static_assert(BYTES <= SHARED_LIMIT)
    if INTERPRETED:
        return _garbage(BYTES)
    else:
        return tl.inline_asm_elementwise(
            "{ .shared .align 128 .b8 block[$1]; mov.u32 $0, block; }", "=r,n", [BYTES], tl.int32, False, 1
        )


@triton.jit
def opted_in_memory(BYTES: tl.constexpr):
    """`shared_memory` past its limit, for a `Launch` with `shared=BYTES`. Triton must need none of its own.

    PTX can name a launch's memory only outside a function. It lies right behind the static block.
    """
    tl.static_assert(BYTES <= OPTED_IN_LIMIT)
    return _garbage(BYTES) if INTERPRETED else shared_memory(128) + 128


@triton.jit
def shared_of_any_size(BYTES: tl.constexpr):
    """Whichever of the two it takes. The `Launch` needs `shared=opted_in(BYTES)`."""
    return shared_memory(BYTES) if BYTES <= SHARED_LIMIT else opted_in_memory(BYTES)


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
def load_shared_if(mask, address):
    """Load a word, or zero where `mask` is false."""
    if INTERPRETED:
        return tl.load(_in_scratch(address, tl.uint32), mask=mask, other=0)
    else:
        asm: tl.constexpr = "mov.b32 $0, 0; @$1 ld.shared.b32 $0, [$2];"
        return tl.inline_asm_elementwise(asm, "=&r,b,r", [mask, address], tl.uint32, False, 1)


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
def store_shared_byte_if(mask, address, word):
    """Store the word's lowest byte."""
    if INTERPRETED:
        tl.store(_in_scratch(address, tl.uint8), word.to(tl.uint8), mask=mask)
    else:
        asm: tl.constexpr = "@$1 st.shared.u8 [$2], $3;"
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
    assert_no_copies(address)
    if INTERPRETED:
        tl.atomic_add(_in_scratch(address, tl.int32), 1)
    else:
        tl.inline_asm_elementwise("red.shared.add.u32 [$1], 1;", "=r,r", [address], tl.int32, False, 1)


@triton.jit
def add_shared_if(mask, address, word):
    """Atomically add to a word. Given 32 elements, every warp adds them."""
    if INTERPRETED:
        tl.atomic_add(_in_scratch(address, word.dtype), word, mask=mask)
    else:
        asm: tl.constexpr = "@$1 red.shared.add.u32 [$2], $3;"
        tl.inline_asm_elementwise(asm, "=r,b,r,r", [mask, address, word], tl.int32, False, 1)


@triton.jit
def or_shared(address, word):
    """Atomically OR into a word."""
    if INTERPRETED:
        tl.atomic_or(_in_scratch(address, tl.uint32), word)
    else:
        asm: tl.constexpr = "red.shared.or.b32 [$1], $2;"
        tl.inline_asm_elementwise(asm, "=r,r,r", [address, word], tl.int32, False, 1)


@triton.jit
def copy_to_shared(mask, address, byte_ptr):
    """Start to copy 16 aligned bytes."""
    if INTERPRETED:
        byte = tl.arange(0, 16)[None, :]
        data = tl.load(byte_ptr[:, None] + byte, mask=mask[:, None], other=0)
        tl.store(_in_scratch(address[:, None] + byte, tl.uint8), data, mask=mask[:, None])
    else:
        asm: tl.constexpr = "@$1 cp.async.cg.shared.global [$2], [$3], 16;"
        tl.inline_asm_elementwise(asm, "=r,b,r,l", [mask, address, byte_ptr], tl.int32, False, 1)


@triton.jit
def copy_last_bytes(address, byte_ptr, count, thread):
    """Copy fewer than 16 bytes, and add zeros up to 16. `cp.async` would touch all 16 in the buffer."""
    byte = tl.load(byte_ptr + thread, mask=thread < count, other=0)
    store_shared_byte_if(thread < 16, address + thread, byte.to(tl.int32))


@triton.jit
def finish_copies():
    """Wait until every thread's `copy_to_shared` has landed. This is a barrier."""
    if not INTERPRETED:
        tl.inline_asm_elementwise("cp.async.wait_all;", "=r", [], tl.int32, False, 1)
    tl.debug_barrier()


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
def store_shared_low_bytes_if(mask, address, word, BYTES: tl.constexpr):
    """Store 1, 2 or 4 of a word's bytes."""
    if INTERPRETED:
        tl.store(_in_scratch(address, tl.core.get_int_dtype(8 * BYTES, False)), word, mask=mask)
    else:
        asm: tl.constexpr = "@$1 st.shared.u" + ("8", "16", "32")[BYTES // 2] + " [$2], $3;"
        tl.inline_asm_elementwise(asm, "=r,b,r,r", [mask, address, word], tl.int32, False, 1)
