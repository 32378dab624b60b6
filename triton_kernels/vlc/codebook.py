"""From counts to an optimal length-limited canonical code: sort, package-merge, number the codewords.

These three kernels take any alphabet and any limit. `byte_code` is quicker for what it takes.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.search import last_at_most

# With this limit, a count and a symbol share one int64, and no sum of weights overflows.
MAX_COUNT = tl.constexpr(1 << 40)
SYMBOL_BITS = tl.constexpr(16)
ROWS = block_size(32)
BLOCK = tl.constexpr(256)

_UNUSED = tl.constexpr(MAX_COUNT + 1)


@triton.jit
def _sort_key(counts_ptr, symbol, size):
    count = tl.load(counts_ptr + symbol, mask=symbol < size, other=0)
    return tl.where((count > 0) & (count <= MAX_COUNT), count, _UNUSED) << SYMBOL_BITS | symbol


@kernel
def sort_symbols(counts_ptr, leaves_ptr, status_ptr, size: tl.int32):
    """One program ranks `ROWS` symbols against all, and writes their keys rarest first, unused last."""
    symbol = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    count = tl.load(counts_ptr + symbol, mask=symbol < size, other=0)
    status.report(status_ptr, status.BAD_DATA, tl.max(((count < 0) | (count > MAX_COUNT)).to(tl.int32)) > 0)
    key = _sort_key(counts_ptr, symbol, size)
    smaller = tl.zeros([ROWS, BLOCK], tl.int32)
    first = 0
    while first < size:
        smaller += _sort_key(counts_ptr, first + tl.arange(0, BLOCK), size)[None, :] < key[:, None]
        first += BLOCK
    tl.store(leaves_ptr + tl.sum(smaller, 1), key, mask=symbol < size)


@triton.jit
def _count_at_most(sorted_ptr, count, target):
    last = last_at_most(sorted_ptr, tl.zeros([BLOCK], tl.int32), count, target, count)
    return tl.where((count > 0) & (tl.load(sorted_ptr + last, mask=count > 0) <= target), last + 1, 0)


@triton.jit
def _merge(leaves_ptr, num_leaves, pairs_ptr, num_pairs, merged_ptr, leaves_upto_ptr):
    """Merge two sorted lists by searching each for the other's items. A leaf goes before an equal pair."""
    first = 0
    while first < num_leaves:
        i = first + tl.arange(0, BLOCK)
        leaf = tl.load(leaves_ptr + i, mask=i < num_leaves, other=0) >> SYMBOL_BITS
        pair = tl.load(pairs_ptr + i, mask=i < num_pairs, other=0)
        pairs_before = _count_at_most(pairs_ptr, num_pairs, leaf - 1)
        leaves_before = _count_at_most(
            leaves_ptr, num_leaves, ((tl.minimum(pair, MAX_COUNT) + 1) << SYMBOL_BITS) - 1
        )
        tl.store(merged_ptr + i + pairs_before, leaf, mask=i < num_leaves)
        tl.store(merged_ptr + i + leaves_before, pair, mask=i < num_pairs)
        tl.store(leaves_upto_ptr + i + pairs_before, i + 1, mask=i < num_leaves)
        tl.store(leaves_upto_ptr + i + leaves_before, leaves_before, mask=i < num_pairs)
        first += BLOCK


@triton.jit
def _pair_up(merged_ptr, pairs_ptr, num_pairs):
    first = 0
    while first < num_pairs:
        i = first + tl.arange(0, BLOCK)
        weight = tl.load(merged_ptr + 2 * i, mask=i < num_pairs) + tl.load(
            merged_ptr + 2 * i + 1, mask=i < num_pairs
        )
        tl.store(pairs_ptr + i, weight, mask=i < num_pairs)
        first += BLOCK


@kernel
def package_merge(
    leaves_ptr, weights_ptr, leaves_upto_ptr, lengths_ptr, status_ptr, size: tl.int32, max_length: tl.int32
):
    """One program finds the code lengths, as `reference.vlc.codebook.code_lengths` does.

    `weights` is scratch for 3 * size items. `leaves_upto[level, i]` gets the number of leaves among that
    level's items 0 to i, which is all that the walk back down needs.
    """
    pairs_ptr, merged_ptr = weights_ptr, weights_ptr + size
    num_leaves = tl.max(
        _count_at_most(leaves_ptr, size, (tl.full([BLOCK], _UNUSED, tl.int64) << SYMBOL_BITS) - 1)
    )

    level, num_merged = 0, 0
    while level < max_length:
        _pair_up(merged_ptr, pairs_ptr, num_merged // 2)
        tl.debug_barrier()
        _merge(
            leaves_ptr, num_leaves, pairs_ptr, num_merged // 2, merged_ptr, leaves_upto_ptr + level * 2 * size
        )
        tl.debug_barrier()
        num_merged = num_leaves + num_merged // 2
        level += 1
    wanted = tl.maximum(2 * num_leaves - 2, num_leaves)
    status.report(status_ptr, status.BAD_DATA, wanted > num_merged)  # too many symbols for `max_length` bits

    first = 0
    while first < size:
        i = first + tl.arange(0, BLOCK)
        length = tl.zeros([BLOCK], tl.int32)
        level, take = max_length - 1, tl.where(wanted > num_merged, 0, wanted)
        while take > 0:
            leaves_taken = tl.load(leaves_upto_ptr + level * 2 * size + take - 1)
            length += i < leaves_taken
            level, take = level - 1, 2 * (take - leaves_taken)
        symbol = tl.load(leaves_ptr + i, mask=i < size, other=0) & ((1 << SYMBOL_BITS.value) - 1)
        tl.store(lengths_ptr + symbol, length, mask=i < size)
        first += BLOCK


@kernel
def number_codewords(lengths_ptr, codewords_ptr, size: tl.int32):
    """One program numbers `ROWS` symbols. A codeword is the share of code space that earlier ones take."""
    symbol = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    length = tl.load(lengths_ptr + symbol, mask=symbol < size, other=0).to(tl.int32)
    space = tl.zeros([ROWS, BLOCK], tl.uint32)
    first = 0
    while first < size:
        other = first + tl.arange(0, BLOCK)
        other_length = tl.load(lengths_ptr + other, mask=other < size, other=0).to(tl.int32)
        share = tl.where(other_length > 0, 1 << (-other_length & 31), 0).to(tl.uint32)
        earlier = (other_length << SYMBOL_BITS | other)[None, :] < (length << SYMBOL_BITS | symbol)[:, None]
        space += tl.where(earlier, share[None, :], 0)
        first += BLOCK
    tl.store(codewords_ptr + symbol, tl.sum(space, 1) >> (-length & 31), mask=symbol < size)
