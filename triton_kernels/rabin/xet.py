"""One level of Xet's tree: its nodes fall into groups, and each group's text is hashed to make its parent.

A node is a hash, and the place in the file at which its bytes end. It has a line in its group's text:

    | 64 hex digits: four little-endian 64-bit words | " : " | its size in decimal | a newline |

Where a group ends depends on where it starts. So what a run of nodes does is kept as a *map*, from the number
of members in the open group before the run, 0 to 8, to the number after it: a hex digit for each, the first
lowest. Maps compose, so one scan gives each run its start.

The number of nodes stays on the device, in `count`. The host sizes each level for the most there can be.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import INTERPRETED

RUNS = tl.constexpr(8 if INTERPRETED else 512)  # the interpreter's scans are slow
LINES = tl.constexpr(16)
LONGEST_LINE = tl.constexpr(87)

_HEX_DIGITS, _SIZE_AT = tl.constexpr(64), tl.constexpr(67)
_ZERO, _A, _SPACE, _COLON, _NEWLINE = (tl.constexpr(ord(each)) for each in "0a :\n")

# Any node closes its group as the ninth. One whose byte 24 is a multiple of 4 does as the third or later.
_UNCHANGED, _ORDINARY, _CLOSING = tl.constexpr(0x876543210), tl.constexpr(0x087654321), tl.constexpr(0x21)


@triton.jit
def _apply(map, members):
    return map >> 4 * members & 15


@triton.jit
def _then(first, second):
    both = tl.zeros_like(first)
    for members in tl.static_range(9):
        both |= _apply(second, _apply(first, members)) << 4 * members
    return both


@triton.jit
def _map_of(hashes_ptr, node, live):
    closing = tl.load(hashes_ptr + 32 * node + 24, mask=live, other=0) % 4 == 0
    own = tl.where(closing, tl.full(node.shape, _CLOSING, tl.int64), _ORDINARY)
    return tl.where(live, own, _UNCHANGED)


@triton.jit
def _line_length(ends_ptr, node, live):
    size = tl.load(ends_ptr + node + 1, mask=live, other=0) - tl.load(ends_ptr + node, mask=live, other=0)
    length = tl.zeros_like(size) + _SIZE_AT + 2
    for digits in tl.static_range(1, LONGEST_LINE - _SIZE_AT - 1):
        length += (size >= 10**digits).to(tl.int64)
    return tl.where(live, length, 0)


@triton.jit
def _walk(hashes_ptr, ends_ptr, count, members, groups, text, outs):
    """Go through each thread's run, counting on groups and bytes of text. With `outs`, write those."""
    run = tl.cdiv(count, RUNS)
    node, left = tl.arange(0, RUNS).to(tl.int64) * run, run
    while left > 0:
        live = node < count
        members = _apply(_map_of(hashes_ptr, node, live), members)
        closes = live & ((members == 0) | (node == count - 1))
        groups, text = groups + closes.to(tl.int64), text + _line_length(ends_ptr, node, live)
        if outs is not None:
            tl.store(outs[0] + node + 1, text, mask=live)
            tl.store(outs[1] + groups, text, mask=closes)
            tl.store(outs[2] + groups, tl.load(ends_ptr + node + 1, mask=closes), mask=closes)
        node, left = node + 1, left - 1
    return groups, text


@kernel(any_alignment=["ends_ptr"])
def find_groups(
    hashes_ptr,
    ends_ptr,
    count_ptr,
    line_starts_ptr,
    group_starts_ptr,
    parent_ends_ptr,
    parent_count_ptr,
    root_ptr,
    level: tl.int32,
    most_nodes: tl.int64,
    most_groups: tl.int64,
):
    """One program, in which each thread owns a run of nodes. Level 0 has its most, and ignores `count`.

    A lone node is the root, and has no parent. Groups after the last are empty.
    """
    count = tl.load(count_ptr, mask=level > 0, other=most_nodes)
    thread, run = tl.arange(0, RUNS), tl.cdiv(count, RUNS)
    if count == 1:
        tl.store(root_ptr + tl.arange(0, 32), tl.load(hashes_ptr + tl.arange(0, 32)))
    count = tl.where(count > 1, count, 0)

    node, before = (thread - 1).to(tl.int64) * run, tl.full([RUNS], _UNCHANGED, tl.int64)
    while run > 0:  # through the run before this thread's own
        before = _then(before, _map_of(hashes_ptr, node, (node >= 0) & (node < count)))
        node, run = node + 1, run - 1
    members, zeros = _apply(tl.associative_scan(before, 0, _then), 0), tl.zeros([RUNS], tl.int64)
    groups, text = _walk(hashes_ptr, ends_ptr, count, members, zeros, zeros, None)
    outs = line_starts_ptr, group_starts_ptr, parent_ends_ptr
    _walk(
        hashes_ptr, ends_ptr, count, members, tl.cumsum(groups, 0) - groups, tl.cumsum(text, 0) - text, outs
    )

    for i in tl.static_range(len(outs)):
        tl.store(outs[i], 0)
    group, length = tl.sum(groups), tl.sum(text)
    tl.store(parent_count_ptr, group)
    while group < most_groups:
        tl.store(group_starts_ptr + group + 1 + thread, length, mask=group + thread < most_groups)
        group += RUNS


@kernel(any_alignment=["ends_ptr"])
def write_lines(
    hashes_ptr, ends_ptr, count_ptr, line_starts_ptr, text_ptr, level: tl.int32, most_nodes: tl.int64
):
    """One program owns `LINES` nodes."""
    count = tl.load(count_ptr, mask=level > 0, other=most_nodes)
    first = tl.program_id(0).to(tl.int64) * LINES
    if (first < count) & (count > 1):
        node = tl.minimum(first + tl.arange(0, LINES), count - 1)
        start, stop = tl.load(line_starts_ptr + node), tl.load(line_starts_ptr + node + 1)
        digit = tl.arange(0, _HEX_DIGITS)[None, :]
        byte = tl.load(hashes_ptr + 32 * node[:, None] + (digit // 2 ^ 7))  # each word's highest comes first
        nibble = tl.where(digit % 2 == 0, byte >> 4, byte & 15)
        tl.store(text_ptr + start[:, None] + digit, nibble + tl.where(nibble < 10, _ZERO, _A - 10))

        for at in tl.static_range(_HEX_DIGITS, _SIZE_AT):
            tl.store(text_ptr + start + at, _COLON if at == _HEX_DIGITS + 1 else _SPACE)
        tl.store(text_ptr + stop - 1, _NEWLINE)
        size, place = tl.load(ends_ptr + node + 1) - tl.load(ends_ptr + node), stop - 2
        while tl.max(place - start) >= _SIZE_AT:
            tl.store(text_ptr + place, size % 10 + _ZERO, mask=place - start >= _SIZE_AT)
            size, place = size // 10, place - 1
