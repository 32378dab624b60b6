"""The optimal canonical code for up to 256 symbols and 16 bits, in one program. A thread owns one symbol.

It is package-merge, as `reference.vlc.codebook.code_lengths` describes it. Every list is filled up with
`_HEAVY`, so that each level merges 256 leaves with 256 pairs, and needs no masks. In shared memory:

    | leaves: 256 int64 | pairs: 256 int64 | merged: 512 int64 | for each level, leaves_upto: 512 int32 |

`leaves_upto[i]` is the number of leaves among a level's items 0 to i, which is all that the walk back needs.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.vlc.codebook import MAX_COUNT
from bitwarp.triton_kernels.vlc.format import BYTE_VALUES
from bitwarp.triton_kernels.vlc.histogram import total_counts

MOST_BITS = tl.constexpr(16)

_HEAVY = tl.constexpr(1 << 54)  # above the sum of 256 counts, taken 16 times
_COMPARED = tl.constexpr(16)  # other symbols, at a time
_LIST = tl.constexpr(8 * BYTE_VALUES.value)  # bytes


@triton.jit
def _share(keys, key):
    """Put every symbol's key in shared memory. Return the addresses of the first few, for each thread."""
    tl.debug_barrier()
    ptx.store_shared(keys + 8 * tl.arange(0, BYTE_VALUES), key)
    tl.debug_barrier()
    return keys + 8 * tl.arange(0, _COMPARED)[:, None] + tl.zeros([_COMPARED, BYTE_VALUES], tl.int32)


@triton.jit
def _rank_by_weight(keys, weight):
    key = weight << 8 | tl.arange(0, BYTE_VALUES)
    others, lighter = _share(keys, key), tl.zeros([_COMPARED, BYTE_VALUES], tl.int32)
    for first in range(0, BYTE_VALUES, _COMPARED):
        lighter += ptx.load_shared(others + 8 * first, 64).to(tl.int64) < key[None, :]
    return tl.sum(lighter, 0)


@triton.jit
def number(keys, length):
    """A codeword is the share of code space that earlier ones take. A key's high word is its own share."""
    key = length << 8 | tl.arange(0, BYTE_VALUES)
    others = _share(keys, tl.where(length > 0, (1 << MOST_BITS.value) >> length, 0).to(tl.int64) << 32 | key)
    space = tl.zeros([_COMPARED, BYTE_VALUES], tl.int32)
    for first in range(0, BYTE_VALUES, _COMPARED):
        other = ptx.load_shared(others + 8 * first, 64)
        space += tl.where(other.to(tl.int32) < key[None, :], (other >> 32).to(tl.int32), 0)
    return tl.where(length > 0, tl.sum(space, 0) << length >> MOST_BITS, 0)


@triton.jit
def _weight_at(weights, index):
    return ptx.load_shared(weights + 8 * index, 64).to(tl.int64)


@triton.jit
def _merge_level(leaves, leaves_upto, leaf, pair):
    """Search each list for the other's items; a leaf goes before an equal pair. Return the next pairs."""
    pairs, merged, thread = leaves + _LIST, leaves + 2 * _LIST, tl.arange(0, BYTE_VALUES)
    ptx.store_shared(pairs + 8 * thread, pair)
    tl.debug_barrier()
    pairs_before, leaves_before = tl.zeros_like(thread), tl.zeros_like(thread)
    for i in tl.static_range(9):  # steps of 128 down to 1, and one more of 1, which can reach 256
        step = max(128 >> i, 1)
        pairs_before += tl.where(_weight_at(pairs, pairs_before + (step - 1)) < leaf, step, 0)
        leaves_before += tl.where(_weight_at(leaves, leaves_before + (step - 1)) <= pair, step, 0)
    ptx.store_shared(merged + 8 * (thread + pairs_before), leaf)
    ptx.store_shared(merged + 8 * (thread + leaves_before), pair)
    ptx.store_shared(leaves_upto + 4 * (thread + pairs_before), thread + 1)
    ptx.store_shared(leaves_upto + 4 * (thread + leaves_before), leaves_before)
    tl.debug_barrier()
    return tl.minimum(_weight_at(merged, 2 * thread) + _weight_at(merged, 2 * thread + 1), _HEAVY)


@triton.constexpr_function
def shared_size(max_length):
    return (4 + max_length) * _LIST.value


@triton.jit
def code_lengths(leaves, count, max_length):
    """Each symbol's length, and whether the counts allow a code. `leaves` is the shared memory."""
    symbol, levels = tl.arange(0, BYTE_VALUES), leaves + 4 * _LIST
    used = (count > 0) & (count <= MAX_COUNT)
    weight, num_leaves = tl.where(used, count, _HEAVY), tl.sum(used.to(tl.int32))
    rank = _rank_by_weight(leaves + 2 * _LIST, weight)
    ptx.store_shared(leaves + 8 * rank, weight)
    tl.debug_barrier()

    leaf, pair = _weight_at(leaves, symbol), tl.full([BYTE_VALUES], _HEAVY, tl.int64)
    level, num_merged = 0, 0
    while level < max_length:
        pair = _merge_level(leaves, levels + level * _LIST, leaf, pair)
        level, num_merged = level + 1, num_leaves + num_merged // 2
    wanted = tl.maximum(2 * num_leaves - 2, num_leaves)

    length, take = tl.zeros_like(symbol), tl.where(wanted > num_merged, 0, wanted)
    while take > 0:
        level -= 1
        leaves_taken = ptx.load_shared(levels + level * _LIST + 4 * (take - 1)).to(tl.int32)
        length += rank < leaves_taken
        take = 2 * (take - leaves_taken)
    return length, (tl.max((~used & (count != 0)).to(tl.int32)) == 0) & (wanted <= num_merged)


@kernel(any_alignment=["counts_ptr", "codewords_ptr", "lengths_ptr"])
def build_byte_code(
    counts_ptr, codewords_ptr, lengths_ptr, status_ptr, copies: tl.int32, size: tl.int32, max_length: tl.int32
):
    """One program builds the book, from the sum of `copies` of a histogram. The status may be None."""
    memory, symbol = ptx.shared_memory(shared_size(MOST_BITS)), tl.arange(0, BYTE_VALUES)
    length, possible = code_lengths(memory, total_counts(counts_ptr, copies, size), max_length)
    tl.store(lengths_ptr + symbol, length, mask=symbol < size)
    tl.store(codewords_ptr + symbol, number(memory, length), mask=symbol < size)
    if status_ptr is not None:
        tl.store(status_ptr, tl.where(possible, 0, status.BAD_DATA))
