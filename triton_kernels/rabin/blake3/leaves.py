"""Hashing leaves. One thread owns one, and reads its blocks of 64 bytes in turn, straight from the data.

A block may start at any byte, so it is cut out of five aligned vectors of 16. The fifth is the next's first:

    vectors   | 0 | 1 | 2 | 3 | 4 |
    block       |<---- 64 --->|
              ^-^ skew

The data's last vector may be partial. It is read from a copy, the `tail`.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, search, status, totals, tuples
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.rabin import packets
from bitwarp.triton_kernels.rabin.blake3 import compression, tree
from bitwarp.triton_kernels.rabin.blake3.compression import BLOCK, LEAF, LEAF_END, LEAF_START, ROOT

COUNTED = tl.constexpr(1024)
LEAVES = block_size(32)
MOST_LEVELS = tl.constexpr(32)


@kernel(any_alignment=["offsets_ptr"])
def count_leaves(
    data_ptr,
    offsets_ptr,
    counts_ptr,
    state_ptr,
    lengths_ptr,
    tail_ptr,
    status_ptr,
    size: tl.int64,
    num_ranges: tl.int64,
):
    """One program fills `COUNTED` of `counts`: a zero, and then each range's leaves. An empty range has one.

    The first program also clears the running totals' state and the lists' lengths, and copies the tail.
    If it is the only one, it leaves the running totals themselves, and sets the status.
    """
    entry = tl.program_id(0).to(tl.int64) * COUNTED + tl.arange(0, COUNTED)
    start, end, valid = packets.before(offsets_ptr, entry, num_ranges, size)
    count = tl.where(entry > 0, tl.maximum(tl.cdiv(end - start, LEAF), 1), 0)
    if num_ranges < COUNTED:
        count = tl.cumsum(count, 0)
        tl.store(status_ptr, tl.max(tl.where(valid, 0, status.BAD_DATA)))
    else:
        count = tl.where(valid, count, totals.INVALID)
    tl.store(counts_ptr + entry, count, mask=entry <= num_ranges)
    totals.clear_state(state_ptr)
    if tl.program_id(0) == 0:
        tl.store(lengths_ptr + tl.arange(0, MOST_LEVELS), 0)
        byte = tl.arange(0, 16)
        tl.store(tail_ptr + byte, tl.load(data_ptr + (size & -16) + byte, mask=byte < (size & 15), other=0))


@triton.jit
def _load_vector(live, ptr, last_ptr, tail_ptr):
    return ptx.stream_vector_if(live, tl.where(ptr.to(tl.int64) == last_ptr.to(tl.int64), tail_ptr, ptr))


@triton.jit
def _cut_out(words, skew):
    """16 words from byte `skew` of 20. Registers have no index, so it moves by 8 bytes, 4, and the rest."""
    eights, fours, message = (), (), ()
    for i in tl.static_range(18):
        eights += (tl.where(skew & 8 != 0, words[i + 2], words[i]),)
    for i in tl.static_range(17):
        fours += (tl.where(skew & 4 != 0, eights[i + 1], eights[i]),)
    for i in tl.static_range(16):
        message += (ptx.funnel_right(fours[i + 1], fours[i], 8 * skew),)
    return message


@triton.jit
def _first_bytes(message, count):
    """With zeros after them."""
    kept, partial = (), ((1 << 8 * (count & 3)) - 1).to(tl.uint32)
    for i in tl.static_range(16):
        kept += (tl.where(count >= 4 * i + 4, message[i], tl.where(count > 4 * i, message[i] & partial, 0)),)
    return kept


@kernel(any_alignment=["offsets_ptr"])
def hash_leaves(
    data_ptr,
    offsets_ptr,
    firsts_ptr,
    tail_ptr,
    values_ptr,
    digests_ptr,
    list_ptr,
    lengths_ptr,
    status_ptr,
    key,
    mode: tl.int32,
    one: tl.int32,
    size: tl.int64,
    num_ranges: tl.int64,
):
    """`firsts` has each range's first leaf, and then their number. A lone leaf gives its range's digest."""
    total, first_own = tl.load(firsts_ptr + num_ranges), tl.program_id(0).to(tl.int64) * LEAVES
    if (first_own < total) & (tl.load(status_ptr) == 0):
        live = first_own + tl.arange(0, LEAVES) < total
        own = tl.minimum(first_own + tl.arange(0, LEAVES), total - 1)
        owner = search.last_at_most_by_warp(firsts_ptr, num_ranges, first_own) + tl.zeros_like(own)
        most = tl.full((), LEAVES, tl.int32)
        owners, every = tl.minimum(num_ranges - owner, most), tl.full([LEAVES], True, tl.int1)
        owner = search.last_at_most(firsts_ptr, owner, owners, own, most, tree.read, every)
        first, stop = tree.read(firsts_ptr, owner, every), tree.read(firsts_ptr, owner + 1, every)
        start, end = tree.read(offsets_ptr, owner, every), tree.read(offsets_ptr, owner + 1, every)
        leaf, num_leaves = own - first, stop - first
        start += leaf * LEAF
        left = tl.minimum(end - start, LEAF).to(tl.int32)

        skew, ptr, last_ptr = (start & 15).to(tl.int32), data_ptr + (start & -16), data_ptr + (size & -16)
        value, flags = compression.start_value(key, own), mode | tl.full([LEAVES], LEAF_START, tl.int32)
        vector = _load_vector(left > 0, ptr, last_ptr, tail_ptr)
        longest, whole = tl.max(left), tl.full((), BLOCK, tl.int32)
        while longest > BLOCK:  # all blocks but the last
            going, words = left > BLOCK, vector
            for i in tl.static_range(1, 4):
                words += ptx.stream_vector_if(going, ptr + 16 * i)
            words += _load_vector(going, ptr + BLOCK, last_ptr, tail_ptr)
            newer = compression.compress(value, _cut_out(words, skew), leaf, whole, flags, one)
            value, vector = tuples.where(going, newer, value), tuples.where(going, words[16:], vector)
            ptr, left = ptr + BLOCK * going.to(tl.int32), left - BLOCK * going.to(tl.int32)
            flags, longest = tl.where(going, mode, flags), longest - BLOCK

        words = vector
        for i in tl.static_range(1, 5):
            words += _load_vector(16 * i < skew + left, ptr + 16 * i, last_ptr, tail_ptr)
        is_root = num_leaves == 1
        flags |= tl.where(is_root, LEAF_END | ROOT, LEAF_END)
        value = compression.compress(value, _first_bytes(_cut_out(words, skew), left), leaf, left, flags, one)
        compression.store_value(
            live, tl.where(is_root, digests_ptr + 32 * owner, values_ptr + 32 * own), value
        )
        tree.add_groups(list_ptr, lengths_ptr, live, owner, leaf, num_leaves, 1)
