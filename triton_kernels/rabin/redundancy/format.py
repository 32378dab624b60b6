"""The wire's constants, and the layout of one wire packet.

    narrow   | count: 1 |          count x (used: 2, copied: 2, distance: 5) | literals |
    wide     | 255 | count: 5 |    count x (used: 5, copied: 5, distance: 5) | literals |

A reference follows `used` of its packet's literals, and with it the packet's references have `copied` that
many bytes. As both are running totals, a reader can start at any reference.
"""

from typing import NamedTuple

import triton
import triton.language as tl

VERSION = tl.constexpr(1)
HEADER_SIZE, CHECKSUM_AT = tl.constexpr(13), tl.constexpr(5)
WIDE = tl.constexpr(255)
NARROW_FIELD, WIDE_FIELD = tl.constexpr(2), tl.constexpr(5)
LONGEST = tl.constexpr(1 << 14)  # bytes that one reference copies

# The encoder's choices. A decoder doesn't depend on them.
POLY, WINDOW, MASK_BITS = tl.constexpr(0xBFE6B8A5BF378D83), tl.constexpr(32), tl.constexpr(5)
CELL, SHORTEST, FILTERED = tl.constexpr(64), tl.constexpr(32), tl.constexpr(8)


class Layout(NamedTuple):
    """Where a wire packet's parts lie in the wire."""

    count: tl.tensor
    field: tl.tensor
    """The bytes in each of a reference's first two numbers."""
    table: tl.tensor
    literals: tl.tensor


class Reference(NamedTuple):
    used: tl.tensor
    copied: tl.tensor
    distance: tl.tensor


@triton.jit
def _layout(start, count, wide):
    field, table = tl.where(wide, WIDE_FIELD, NARROW_FIELD), start + tl.where(wide, 1 + WIDE_FIELD, 1)
    return Layout(count, field, table, table + count * (2 * field + WIDE_FIELD))


@triton.jit
def choose_layout(start, count, length):
    """For a packet of `length` bytes with `count` references, whose wire packet begins at `start`."""
    return _layout(start, count, (count >= WIDE) | ((count > 0) & (length >= 256**NARROW_FIELD)))


@triton.jit
def read_number(ptr, width, live, MOST: tl.constexpr = WIDE_FIELD):
    """Little-endian, of `width` bytes. Zero where it isn't `live`."""
    number = tl.zeros(live.shape, tl.int64)
    for i in tl.static_range(MOST):
        number |= tl.load(ptr + i, mask=live & (width > i), other=0).to(tl.int64) << 8 * i
    return number


@triton.jit
def write_number(ptr, width, number, live, MOST: tl.constexpr = WIDE_FIELD):
    for i in tl.static_range(MOST):
        tl.store(ptr + i, (number >> 8 * i).to(tl.uint8), mask=live & (width > i))


@triton.jit
def write_header(wire_ptr, start, checksum):
    """`start` is what comes before the checksum, as a number."""
    byte = tl.arange(0, 16).to(tl.int64)
    number, at = tl.where(byte < CHECKSUM_AT, start, checksum), tl.where(byte < CHECKSUM_AT, 0, CHECKSUM_AT)
    tl.store(wire_ptr + byte, (number >> 8 * (byte - at & 7)).to(tl.uint8), mask=byte < HEADER_SIZE)


@triton.jit
def read_layout(wire_ptr, start, stop):
    """If the packet is too short for its table, its literals begin after its `stop`."""
    first = read_number(wire_ptr + start, 1, start < stop, 1)
    wide = first == WIDE
    count = read_number(wire_ptr + start + 1, WIDE_FIELD, wide & (start + WIDE_FIELD < stop))
    return _layout(start, tl.where(wide, count, first), wide)


@triton.jit
def write_layout(wire_ptr, start, layout, live):
    number = tl.where(layout.field == WIDE_FIELD, layout.count << 8 | WIDE, layout.count)
    write_number(wire_ptr + start, (layout.table - start).to(tl.int32), number, live, 1 + WIDE_FIELD)


@triton.jit
def read_reference(wire_ptr, layout, number):
    """All zeros for a number outside the table."""
    ptr = wire_ptr + layout.table + number * (2 * layout.field + WIDE_FIELD)
    live = (number >= 0) & (number < layout.count)
    return Reference(
        read_number(ptr, layout.field, live),
        read_number(ptr + layout.field, layout.field, live),
        read_number(ptr + 2 * layout.field, WIDE_FIELD, live),
    )


@triton.jit
def write_reference(wire_ptr, layout, number, reference, live):
    ptr = wire_ptr + layout.table + number * (2 * layout.field + WIDE_FIELD)
    write_number(ptr, layout.field, reference.used, live)
    write_number(ptr + layout.field, layout.field, reference.copied, live)
    write_number(ptr + 2 * layout.field, WIDE_FIELD, reference.distance, live)
