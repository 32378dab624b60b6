"""A set of digests, numbered in order of first appearance. One thread owns one digest of a batch.

`keys` has the digests by number. A *table* finds them: it has a number plus 1 in the first free slot from
where the digest hashes to, and zeros elsewhere. It is at most half full. The hash takes in all 32 bytes and a
secret seed, which follows the table's slots, so digests that are alike don't crowd together.

Adding goes in steps, so that the numbers don't depend on which thread comes first:

    find_digests  finds the known digests. Each new one leaves its earliest row in a table of the batch's own
    rank_firsts   marks those earliest rows, and numbers them by a running total over the marks
    commit        gives every new row its earliest's number, and adds those to the set if they all fit

A CUDA graph keeps its arguments, but a set moves when it grows. So in a graph a kernel `follows` the set's
*home*, five int64s that say where it is now, and its arguments of the same names are only stand-ins.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import status, totals
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.interpreter import block_size
from bitwarp.triton_kernels.scramble import scramble

ROWS = block_size(128)
RANKED = tl.constexpr(1024)  # at a time, by `rank_firsts`

_KEYS_AT, _TABLE_AT, _COUNT_AT, _CAPACITY, _SLOTS = map(tl.constexpr, range(5))  # in a home


@triton.jit
def _current(value, home_ptr, follows):
    return tl.where(follows != 0, tl.load(home_ptr, mask=follows != 0, other=0), value)


@triton.jit
def _moved(ptr, home_ptr, follows):
    """Moving it in steps of 16 bytes lets the compiler see that it stays aligned."""
    address = ptr.to(tl.int64)
    steps = (_current(address, home_ptr, follows) - address) >> 4
    return ptr + steps * (128 // ptr.dtype.element_ty.primitive_bitwidth)


@triton.jit
def _own_rows(num_rows):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return row, row < num_rows


@triton.jit
def _load_digests(digests_ptr, row, live):
    words_ptr = digests_ptr.to(tl.pointer_type(tl.int64)) + 4 * row[:, None] + tl.arange(0, 4)[None, :]
    return tl.load(words_ptr, mask=live[:, None], other=0)


@triton.jit
def _holds(digests_ptr, row, live, digest):
    return live & (tl.min((_load_digests(digests_ptr, row, live) == digest).to(tl.int32), 1) != 0)


@triton.jit
def _first_slot(digest, seed, slots):
    """The high word of a product scales a hash to the table, with no division."""
    keys = scramble((seed + tl.arange(0, 4)).to(tl.uint64))[None, :]
    mixed = scramble(tl.sum(scramble(digest.to(tl.uint64) ^ keys), 1))
    return tl.umulhi(mixed, slots.to(tl.uint64) + tl.zeros_like(mixed)).to(tl.int64)


@triton.jit
def _next(slot, slots):
    return tl.where(slot + 1 < slots, slot + 1, 0)


@triton.jit
def _claim(live, table_ptr, slot, entry, idle_ptr):
    """Put an entry in a slot if that is free, and return what was there.

    Triton's compare-and-swap has no mask. The other threads swap zero for zero, each at its `idle_ptr`.
    """
    seen = tl.load(table_ptr + slot, mask=live, other=0, volatile=True)  # spares a crowded slot its atomics
    free, zero = live & (seen == 0), tl.zeros_like(entry)
    found = tl.atomic_cas(
        tl.where(free, table_ptr + slot, idle_ptr), zero, tl.where(free, entry, 0), sem="relaxed"
    )
    return tl.where(free, found, seen)


@kernel(any_alignment=["numbers_ptr"])
def find_digests(
    digests_ptr,
    numbers_ptr,
    keys_ptr,
    table_ptr,
    own_table_ptr,
    own_slots: tl.int64,
    num_rows: tl.int64,
    slots: tl.int64,
    home_ptr,
    follows: tl.int32,
):
    """A digest that isn't known gets -1, less its slot in `own_table` if there is one."""
    keys_ptr = _moved(keys_ptr, home_ptr + _KEYS_AT, follows)
    table_ptr = _moved(table_ptr, home_ptr + _TABLE_AT, follows)
    slots = _current(slots, home_ptr + _SLOTS, follows)
    seed = tl.load(table_ptr + slots)
    row, live = _own_rows(num_rows)
    digest, number = _load_digests(digests_ptr, row, live), tl.full([ROWS], -1, tl.int64)
    slot, searching = _first_slot(digest, seed, slots), live
    while tl.max(searching.to(tl.int32)) != 0:
        entry = tl.load(table_ptr + slot, mask=searching, other=0)
        found = _holds(keys_ptr, entry - 1, entry != 0, digest)
        number, searching = tl.where(found, entry - 1, number), (entry != 0) & (found == 0)
        slot = _next(slot, slots)

    if own_table_ptr is not None:
        slot, searching = _first_slot(digest, seed, own_slots), live & (number < 0)
        while tl.max(searching.to(tl.int32)) != 0:
            entry = _claim(searching, own_table_ptr, slot, row + 1, own_table_ptr + tl.minimum(row, num_rows))
            found = _holds(digests_ptr, entry - 1, searching & (entry != 0), digest)
            tl.atomic_min(own_table_ptr + slot, row + 1, mask=found & (row + 1 < entry), sem="relaxed")
            number = tl.where(searching, -1 - slot, number)
            searching, slot = searching & (entry != 0) & (found == 0), _next(slot, own_slots)
    tl.store(numbers_ptr + row, number, mask=live)


@kernel(any_alignment=["numbers_ptr"])
def rank_firsts(
    numbers_ptr,
    own_table_ptr,
    marks_ptr,
    state_ptr,
    count_ptr,
    num_rows: tl.int64,
    share: tl.int64,
    home_ptr,
    follows: tl.int32,
):
    """A new digest gets -1, less its earliest row. One program owns a share of `marks`, as `totals` has it.

    They start with the number of digests so far, and each row's follows.
    """
    known = tl.load(_moved(count_ptr, home_ptr + _COUNT_AT, follows))
    ticket = totals.take_ticket(state_ptr)
    first = ticket.to(tl.int64) * share
    end = tl.minimum(first + share, num_rows + 1)
    while first < end:
        row = first - 1 + tl.arange(0, RANKED)
        number = tl.load(numbers_ptr + row, mask=(row >= 0) & (row < num_rows), other=0)
        entry = tl.load(own_table_ptr - 1 - number, mask=number < 0, other=0)
        tl.store(numbers_ptr + row, -entry, mask=number < 0)
        mark = tl.where(row < 0, known, (entry == row + 1).to(tl.int64))
        tl.store(marks_ptr + 1 + row, mark, mask=row < num_rows)
        first += RANKED
    tl.debug_barrier()
    totals.accumulate(marks_ptr, state_ptr, None, None, num_rows + 1, share, ticket, RANKED)


@kernel(any_alignment=["numbers_ptr"])
def commit(
    digests_ptr,
    numbers_ptr,
    ranks_ptr,
    keys_ptr,
    table_ptr,
    count_ptr,
    status_ptr,
    num_rows: tl.int64,
    capacity: tl.int64,
    slots: tl.int64,
    home_ptr,
    follows: tl.int32,
):
    """`ranks` is the marks' running totals. The numbers are written even if the digests don't fit."""
    keys_ptr = _moved(keys_ptr, home_ptr + _KEYS_AT, follows)
    table_ptr = _moved(table_ptr, home_ptr + _TABLE_AT, follows)
    count_ptr = _moved(count_ptr, home_ptr + _COUNT_AT, follows)
    capacity = _current(capacity, home_ptr + _CAPACITY, follows)
    slots = _current(slots, home_ptr + _SLOTS, follows)
    seed = tl.load(table_ptr + slots)
    row, live = _own_rows(num_rows)
    earliest = -1 - tl.load(numbers_ptr + row, mask=live, other=0)
    number, total = tl.load(ranks_ptr + earliest, mask=earliest >= 0, other=0), tl.load(ranks_ptr + num_rows)
    tl.store(numbers_ptr + row, number, mask=earliest >= 0)
    if total <= capacity:
        searching = earliest == row
        digest = _load_digests(digests_ptr, row, searching)
        words_ptr = keys_ptr.to(tl.pointer_type(tl.int64)) + 4 * number[:, None] + tl.arange(0, 4)[None, :]
        tl.store(words_ptr, digest, mask=searching[:, None])
        slot = _first_slot(digest, seed, slots)
        while tl.max(searching.to(tl.int32)) != 0:
            searching &= _claim(searching, table_ptr, slot, number + 1, table_ptr + row % slots) != 0
            slot = _next(slot, slots)
    if tl.program_id(0) == 0:
        tl.store(count_ptr, total, mask=total <= capacity)
        tl.store(status_ptr, tl.where(total <= capacity, 0, status.OVERFLOW))
