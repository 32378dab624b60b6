"""A small kernel for each PTX primitive: `python primitives.py FILE` saves what their portable twins give.

A probe gets four words for each of 128 threads, the address of its 16 bytes of shared memory, which hold
those words, and the pointer to them in global memory. It returns up to four results for each thread. What it
leaves in either memory is a result too.
"""

import inspect
import re
import sys

import torch
import triton
import triton.language as tl

from bitwarp.ops.clmad.verdicts import assembler
from bitwarp.ops.launch import Launch
from bitwarp.triton_kernels import carryless, ptx
from bitwarp.triton_kernels.interpreter import INTERPRETED

THREADS = tl.constexpr(128)


@triton.jit
def _bits(NAME: tl.constexpr, a, b, c, d):
    if NAME == "popcount":
        return (ptx.popcount(a),)
    elif NAME == "trailing_zeros":
        return (ptx.trailing_zeros((a << (b & 31)).to(tl.int32)),)
    elif NAME == "funnel_left":
        return (ptx.funnel_left(a, b, c),)
    elif NAME == "funnel_right":
        return (ptx.funnel_right(a, b, c),)
    elif NAME == "crosses_word":
        return (ptx.crosses_word(a, a + (b & 31)),)
    elif NAME == "add_if_clear":
        return ptx.add_if_clear(a, b, 3, 1 << 30), ptx.add_if_clear(a, b, 0, 1)
    elif NAME == "pick_bytes":
        return ptx.pick_bytes(a, b, 0x7531), ptx.pick_bytes(a, b, 0x0426), ptx.pick_bytes(a, b, 0x3333)
    elif NAME == "xor_and":
        return (ptx.xor_and(a, b, c),)
    elif NAME == "pick_bits":
        return (ptx.pick_bits(a, b, 0x7F0F3355),)
    elif NAME == "swap_bytes":
        return (ptx.swap_bytes(a),)
    elif NAME == "spread_signs":
        return ptx.spread_signs(a, 8), ptx.spread_signs(a, 16)
    elif NAME == "reflect_bytes":
        return (ptx.reflect_bytes(a),)
    elif NAME == "index_by_byte":
        table = (b >> 8).to(tl.int32)
        return ptx.index_by_byte(table, a, 0, 4), ptx.index_by_byte(table, a, 3, 8)
    elif NAME == "index_by":
        return (ptx.index_by((b >> 8).to(tl.int32), a & 0xFFFF, 2),)
    elif NAME == "add_even_bytes":
        return (ptx.add_even_bytes(a, b),)
    elif NAME == "multiply_wide":
        return ptx.multiply_wide(a, b), ptx.multiply_wide(a, b) >> 32
    elif NAME == "clmad":
        x, y = a.to(tl.uint64) << 32 | b, c.to(tl.uint64) << 32 | d
        low, high = carryless.multiply_add(x, y, y, x, True)
        return low, low >> 32, high, high >> 32
    elif NAME == "ballot":
        return (ptx.ballot(a < b),)
    elif NAME == "count_common_bits":
        return ptx.count_common_bits((a, b, c, d), (a ^ c >> 1, b + d))
    elif NAME == "same_bit":
        return ptx.same_bit(a, 0), ptx.same_bit(a, 30)
    elif NAME == "sum_through_lane":
        return (ptx.sum_through_lane((a >> 8).to(tl.int32)),)
    elif NAME == "last_lane":
        return (ptx.last_lane(a.to(tl.int32)),)
    elif NAME == "from_lane":
        return ptx.from_lane(a, b), ptx.from_lane(a, b, 16)
    elif NAME == "round_to_bfloat16":
        ties = (a & 0x7FFF0000 | 0x8000).to(tl.float32, bitcast=True)
        rounded = ptx.round_to_bfloat16(b.to(tl.float32, bitcast=True)), ptx.round_to_bfloat16(ties)
        return rounded[0].to(tl.uint16, bitcast=True), rounded[1].to(tl.uint16, bitcast=True)
    elif NAME == "multiply_fragments":  # on values from 1 to 2 and their negatives, whose sums are exact
        words = ()
        for i in tl.static_range(6):
            words += (((a, b, c, d)[i % 4] >> (i // 4 * 8)) & 0x807F807F | 0x3F803F80,)
        sums = ptx.multiply_fragments(
            ((a & 7).to(tl.float32), (b & 7).to(tl.float32)) * 2, words[:4], words[4:]
        )
        return sums[0] * 16384, sums[1] * 16384, sums[2] * 16384, sums[3] * 16384
    elif NAME == "round_to_pair":
        floats = (
            (a & 0xBFFFFFFF).to(tl.float32, bitcast=True),
            (b & 0xBFFF0000 | 0x8000).to(tl.float32, bitcast=True),
        )
        return (ptx.round_to_pair(floats[0], floats[1]),)
    elif NAME == "transpose_fragment":
        return (ptx.transpose_fragment(a),)
    elif NAME == "not_before":
        return (ptx.not_before((a >> 1).to(tl.int32), b),)
    else:
        tl.static_assert(NAME == "warp_index")  # the interpreter has one warp, so its twin gives zero
        warp = tl.zeros([THREADS], tl.int32) if INTERPRETED else tl.arange(0, THREADS) // ptx.WARP
        return (ptx.warp_index() - warp,)


@triton.jit
def _global(NAME: tl.constexpr, a, b, c, d, ptr):
    some, words = (a & 1) == 0, (d, c, b, a)
    if NAME == "load_word":
        words = (ptx.load_word(ptr + 1),)
    elif NAME == "load_word_if":
        words = (ptx.load_word_if(some, ptr + 1),)
    elif NAME == "load_limb_if":
        words = (ptx.load_limb_if(some, ptr + 2) >> 16,)
    elif NAME == "store_limb_if":
        ptx.store_limb_if(some, ptr + 2, a.to(tl.uint64) << 32 | b)
    elif NAME == "load_vector":
        words = ptx.load_vector(ptr)
    elif NAME == "stream_vector_if":
        words = ptx.stream_vector_if(some, ptr)
        words = (tl.where(some, words[3], 1), tl.where(some, words[0] ^ words[1] ^ words[2], 2))
    elif NAME == "load_vector_if":
        words = ptx.load_vector_if(some, ptr)
    elif NAME == "load_pair":
        words = ptx.load_pair(ptr)
    elif NAME == "stream_pair":
        words = ptx.stream_pair(ptr + 2)
    elif NAME == "look_up_if":
        words = (ptx.look_up_if(some, d, ptr, b & 7),)
    elif NAME == "find_range_if":
        thread = tl.arange(0, THREADS)
        ranges_ptr = ptr - 4 * thread
        for i in tl.static_range(3):  # range t is from 16t + 5 to 16t + 12
            tl.store(ranges_ptr + 3 * thread + i, (16 * thread + 5, 16 * thread + 12, c.to(tl.int32))[i])
        tl.debug_barrier()
        low = b & 2047
        words = (
            ptx.find_range_if(some, d, ranges_ptr, 100, low, low + (c & 7)),
            ptx.find_range_if(thread >= 32, d, ranges_ptr, 1, b & 15, b & 15),
        )
    elif NAME == "load_low_bytes_if":
        words = ()
        for i in tl.static_range(3):
            unit = ptx.load_low_bytes_if(some, ptr.to(tl.pointer_type(tl.uint8)) + 4 - 2**i, 2**i)
            words += (tl.where(some, unit, 0),)
    elif NAME == "store_word":
        ptx.store_word(ptr + 1, d.to(tl.int32))
    elif NAME == "store_word_if":
        ptx.store_word_if(some, ptr, d.to(tl.int32), False)
        ptx.store_word_if(~some, ptr + 1, c.to(tl.int32), True)
    elif NAME == "store_low_bytes_if":
        for i in tl.static_range(3):
            ptx.store_low_bytes_if(some, (ptr + i).to(tl.pointer_type(tl.uint8)) + 4 - 2**i, d, 2**i)
    elif NAME == "store_vector":
        ptx.store_vector(some, ptr, words)
    else:
        tl.static_assert(NAME == "prefetch")
        ptx.prefetch(ptr)
    return words


@triton.jit
def _shared(NAME: tl.constexpr, a, b, c, d, start, ptr):
    thread = tl.arange(0, THREADS)
    some, words, own = (a & 1) == 0, (d, c, b, a), start + 16 * thread
    anywhere, byte_ptr = start + (b & 0x7F0).to(tl.int32), ptr.to(tl.pointer_type(tl.uint8))
    if NAME == "load_shared":
        narrow = (
            ptx.load_shared(anywhere + 3, 8),
            ptx.load_shared(anywhere + 6, 16),
            ptx.load_shared(anywhere),
        )
        words = narrow + (ptx.load_shared(anywhere + 8, 64) >> 16,)
    elif NAME == "load_shared_if":
        words = (ptx.load_shared_if(some, anywhere),)
    elif NAME == "load_shared_vector":
        words = ptx.load_shared_vector(anywhere)
    elif NAME == "store_shared":
        ptx.store_shared(own, d)
        ptx.store_shared(own + 8, a.to(tl.uint64) << 32 | b)
    elif NAME == "store_shared_if":
        ptx.store_shared_if(some, own, d)
    elif NAME == "store_shared_byte_if":
        ptx.store_shared_byte_if(some, own + 5, d)
    elif NAME == "store_shared_low_bytes_if":
        for i in tl.static_range(3):
            ptx.store_shared_low_bytes_if(some, own + 4 * i + 4 - 2**i, d, 2**i)
    elif NAME == "store_shared_vector":
        ptx.store_shared_vector(some, own, words)
    elif NAME == "increment_shared":
        ptx.increment_shared(anywhere)
    elif NAME == "add_shared_if":
        ptx.add_shared_if(some, anywhere, d)
    elif NAME == "or_shared":
        ptx.or_shared(anywhere, c & d)
    elif NAME == "copy_to_shared":
        ptx.copy_to_shared(some, start + 16 * (THREADS - 1 - thread), byte_ptr)
        ptx.finish_copies()
    elif NAME == "copy_last_bytes":
        ptx.copy_last_bytes(start + 32, byte_ptr - 16 * thread + 1001, 11, thread)
    elif NAME == "shift_queue_if":
        words = ptx.shift_queue_if(some, b, c, d, anywhere)
        words = words[:3] + (words[3] - start,)
    else:
        tl.static_assert(NAME == "sync_warp")
        ptx.store_shared(own, d)
        ptx.sync_warp()
        words = (ptx.load_shared(start + 16 * (thread ^ 5)),)
    return words


@triton.jit
def probe(words_ptr, out_ptr, KIND: tl.constexpr, NAME: tl.constexpr):
    start, thread = ptx.shared_memory(16 * THREADS), tl.arange(0, THREADS)
    ptr, words = words_ptr + 4 * thread, ()
    for i in tl.static_range(4):
        words += (tl.load(ptr + i).to(tl.uint32),)
        ptx.store_shared(start + 16 * thread + 4 * i, words[i])
    tl.debug_barrier()
    if KIND == "bits":
        results = _bits(NAME, words[0], words[1], words[2], words[3])
    elif KIND == "global":
        results = _global(NAME, words[0], words[1], words[2], words[3], ptr)
    else:
        results = _shared(NAME, words[0], words[1], words[2], words[3], start, ptr)
    tl.debug_barrier()
    for i in tl.static_range(len(results)):
        tl.store(out_ptr + 8 * thread + i, results[i].to(tl.int32))
    for i in tl.static_range(4):
        tl.store(out_ptr + 8 * thread + 4 + i, ptx.load_shared(start + 16 * thread + 4 * i).to(tl.int32))


KINDS = {
    name: kind
    for kind, helper in {"bits": _bits, "global": _global, "shared": _shared}.items()
    for name in re.findall(r'NAME == "(\w+)"', inspect.getsource(helper.fn))
}
"""Each primitive that has a probe of its own, and which of the three holds it."""


def run(name, device):
    """The words as the probe leaves them, then its results and its shared memory."""
    words = torch.randint(-(2**31), 2**31, (THREADS.value, 4), generator=torch.Generator().manual_seed(0))
    words[:16] = torch.cartesian_prod(*[torch.tensor([0, -1])] * 4)
    words, out = words.int().to(device), torch.zeros((THREADS.value, 8), dtype=torch.int32, device=device)
    ptxas = assembler(words.device) if name == "clmad" else None
    Launch(probe, ptxas=ptxas, KIND=KINDS[name], NAME=name)(1, words, out)
    return torch.cat([words, out], 1).cpu()


if __name__ == "__main__":
    torch.save({name: run(name, "cpu") for name in KINDS}, sys.argv[1])
