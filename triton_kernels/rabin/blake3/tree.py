r"""Merging nodes. One thread owns one *group*: up to 8 nodes in a row of a range, each over `span` leaves.

    nodes    0   1   2   3   4   5       the pairs that it merges, in turn:
              \ /     \ /     \ /        (0, 1) (2, 3) (4, 5)
               0       2       4         (0, 2)
                \_____/        |         (0, 4)
                   0___________/

A list of groups has, for each, its range and the number there of its first leaf. Its order doesn't matter.

That keeps all threads busy, but makes 7 merges in turn for 3 levels. So once there are `FEW_NODES` in all,
one program takes each range to its root, with a thread for each pair of a level.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import INTERPRETED, block_size
from bitwarp.triton_kernels.rabin.blake3 import compression
from bitwarp.triton_kernels.rabin.blake3.compression import BLOCK, PARENT, ROOT

FAN_IN = tl.constexpr(8)
GROUPS = block_size(128)
PAIRS = tl.constexpr(128)  # at a time, by `finish_ranges`
FEW_NODES = tl.constexpr(16 if INTERPRETED else 2048)  # the interpreter pays by the program


@triton.jit
def read(numbers_ptr, index, live):
    """An int64, or zero. Triton's passes would search all of the rounds for each `tl.load` of a tensor."""
    return ptx.load_limb_if(live, numbers_ptr + index).to(tl.int64)


@triton.jit
def add_groups(list_ptr, length_ptr, live, owner, leaf, num_leaves, span):
    """Given new nodes over `span` leaves, list those that start a group, unless they are alone in it."""
    starts = (live & (leaf & (span * FAN_IN - 1) == 0) & (leaf + span < num_leaves)).to(tl.int32)
    count = tl.sum(starts)
    if count > 0:
        place = tl.atomic_add(length_ptr, count.to(tl.int64), sem="relaxed") + tl.cumsum(starts, 0) - 1
        ptx.store_limb_if(starts != 0, list_ptr + 2 * place, owner)
        ptx.store_limb_if(starts != 0, list_ptr + 2 * place + 1, leaf)


@triton.jit
def _merge_pair(values_ptr, digest_ptr, left, reach, num_leaves, key, mode, one):
    """Merge a range's node at leaf `left` with the one `reach` leaves on, if there is one."""
    paired, left_ptr = left + reach < num_leaves, values_ptr + 32 * left
    message = compression.load_value(paired, left_ptr) + compression.load_value(paired, left_ptr + 32 * reach)
    is_root = 2 * reach >= num_leaves
    flags, size = mode | tl.where(is_root, PARENT | ROOT, PARENT), tl.full((), BLOCK, tl.int32)
    value = compression.start_value(key, left)
    value = compression.compress(value, message, tl.zeros_like(reach), size, flags, one)
    compression.store_value(paired, tl.where(is_root, digest_ptr, left_ptr), value)


@kernel(any_alignment=["list_ptr", "next_list_ptr"])
def merge_groups(
    firsts_ptr,
    values_ptr,
    digests_ptr,
    list_ptr,
    next_list_ptr,
    lengths_ptr,
    key,
    mode: tl.int32,
    one: tl.int32,
    level: tl.int32,
    span: tl.int64,
):
    """`lengths` has that of each pass's list, and this is pass number `level`."""
    length, start = tl.load(lengths_ptr + level), tl.program_id(0).to(tl.int64) * GROUPS
    if start < length:
        group = start + tl.arange(0, GROUPS)
        live = group < length
        owner, leaf = read(list_ptr, 2 * group, live), read(list_ptr, 2 * group + 1, live)
        first = read(firsts_ptr, owner, live)
        num_leaves = read(firsts_ptr, owner + 1, live) - first
        most = tl.minimum(tl.max(num_leaves - leaf), span * FAN_IN)
        nodes_ptr, digest_ptr = values_ptr + 32 * first, digests_ptr + 32 * owner

        left, reach = tl.zeros_like(span), span  # in leaves, from the group's start
        while reach < most:
            _merge_pair(nodes_ptr, digest_ptr, leaf + left, reach, num_leaves, key, mode, one)
            left += 2 * reach
            if left + reach >= most:
                left, reach = tl.zeros_like(span), 2 * reach
        add_groups(next_list_ptr, lengths_ptr + level + 1, live, owner, leaf, num_leaves, span * FAN_IN)


@kernel(any_alignment=["list_ptr"])
def finish_ranges(
    firsts_ptr,
    values_ptr,
    digests_ptr,
    list_ptr,
    lengths_ptr,
    key,
    mode: tl.int32,
    one: tl.int32,
    level: tl.int32,
    span: tl.int64,
):
    """The last pass. There is a program for each group, and that of a range's first does all of the range."""
    group = tl.program_id(0)
    listed = group < tl.load(lengths_ptr + level)
    owner = tl.load(list_ptr + 2 * group, mask=listed, other=0)
    if tl.load(list_ptr + 2 * group + 1, mask=listed, other=1) == 0:
        first = tl.load(firsts_ptr + owner)
        num_leaves = tl.load(firsts_ptr + owner + 1) - first
        nodes_ptr, digest_ptr = values_ptr + 32 * first, digests_ptr + 32 * owner
        done, reach = tl.zeros_like(span), span  # in leaves
        while reach < num_leaves:
            left = done + 2 * reach * tl.arange(0, PAIRS)
            _merge_pair(nodes_ptr, digest_ptr, left, reach, num_leaves, key, mode, one)
            done += 2 * reach * PAIRS
            if done + reach >= num_leaves:
                done, reach = tl.zeros_like(span), 2 * reach
                tl.debug_barrier()
