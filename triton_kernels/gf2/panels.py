"""Gauss-Jordan elimination of large matrices in fields of up to 16 bits, many columns at a time.

The working copy is cut into *panels* that are 256 bits wide, and stored one after another. An element takes
`BITS` bits: those of its dtype, or in GF(2) just one. Each of a's panels takes three launches:

1. `choose_pivots` finds a *pivot* for as many of its columns as can have one, among the rows that haven't
   been one yet. It also inverts the small matrix in which these rows and columns cross.
2. `mix_rows` multiplies the pivots, in every later panel, by that inverse. That gives the *unit rows*:
   each is 1 in its own column, and 0 in those of the other pivots.
3. `mix_rows` adds to every row the unit rows, times its own entries in the panel, which clears those.

The pivots would vanish altogether. So step 1 adds 1 to each one's entry in its own column, and it ends
as its unit row. Rows never move: in the end, b's part of the pivot of column c is row c of the solution.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status, tuples
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import fragments, lanes
from bitwarp.triton_kernels.gf2.fragments import BLOCK_ROWS, ROW_BITS, ROW_WORDS

COPIED_ROWS = tl.constexpr(32)
_SCANNED_ROWS = tl.constexpr(8)  # by a thread at a time

# In shared memory: the warps' ballots, the pivot and its entry's inverse, and their product's multiples.
_PIVOT_AT = tl.constexpr(128)
_MULTIPLES_AT = tl.constexpr(_PIVOT_AT + 64)
# For sifting: the bits of the columns that have pivots, and a square.
_TAKEN_AT = tl.constexpr(_MULTIPLES_AT + 32 * 16)
_SQUARE_AT = tl.constexpr(_TAKEN_AT + 32)


@kernel(any_alignment=["source_ptr"])
def cut_into_panels(
    source_ptr,
    work_ptr,
    rows: tl.int64,
    columns: tl.int64,
    row_step: tl.int64,
    column_step: tl.int64,
    first_panel: tl.int32,
    panels: tl.int32,
    BITS: tl.constexpr,
    F: tl.constexpr,
):
    """One program fills `COPIED_ROWS` rows of one panel. Zeros make up a whole number of both."""
    across, down = tl.cdiv(columns, ROW_BITS // BITS).to(tl.int32), tl.cdiv(rows, COPIED_ROWS).to(tl.int32)
    panel, band = tl.program_id(0) % across, tl.program_id(0) // across % down
    matrix, index = (tl.program_id(0) // across // down).to(tl.int64), tl.arange(0, COPIED_ROWS * ROW_WORDS)
    row = band.to(tl.int64) * COPIED_ROWS + index // ROW_WORDS
    column = (panel.to(tl.int64) * ROW_WORDS + index % ROW_WORDS) * (32 // BITS)
    source_ptr += matrix * rows * columns + row * row_step + column * column_step
    word, left = (
        tl.zeros(index.shape, tl.int32),
        tl.where(row < rows, tl.minimum(columns - column, 32), 0).to(tl.int32),
    )
    for lane in tl.static_range(32 // BITS):
        entry = tl.load(source_ptr + column_step * lane, mask=left > lane, other=0)
        word |= (entry.to(tl.int32) & (2**F.n - 1)) << BITS * lane
    tl.store(work_ptr + ((matrix * panels + first_panel + panel) * down + band) * index.numel + index, word)


@triton.jit
def _list_candidates(panel_ptr, skipped_ptr, listed_ptr, height, THREADS: tl.constexpr):
    """List the rows that aren't to be skipped and aren't zero in this panel, and return their number."""
    top, count = 0, 0
    while top < height:
        row = top + tl.arange(0, THREADS * _SCANNED_ROWS)
        is_free = tl.load(skipped_ptr + row, mask=row < height, other=1) == 0
        at = row.to(tl.int64)[:, None] * ROW_WORDS + tl.arange(0, ROW_WORDS)[None, :]
        words = tl.load(panel_ptr + at, mask=is_free[:, None], other=0)
        counts = (tl.max(words.to(tl.uint32), 1) != 0).to(tl.int32)
        tl.store(listed_ptr + count + tl.cumsum(counts, 0) - 1, row, mask=counts != 0)
        top, count = top + row.numel, count + tl.sum(counts)
    tl.debug_barrier()
    return count


@triton.jit
def _elect(ballots_at, is_candidate):
    """Whether this thread is the program's first candidate, and whether there is any."""
    thread = tl.arange(0, is_candidate.numel)
    warp, lane, ballot = thread // ptx.WARP, thread % ptx.WARP, ptx.ballot(is_candidate)
    ptx.store_shared_if(lane == 0, ballots_at + 4 * warp, ballot)
    tl.debug_barrier()
    warps = ptx.ballot(ptx.load_shared(ballots_at + lane % (thread.numel // ptx.WARP) * 4) != 0)
    earlier = warps & ((1 << warp) - 1).to(tl.uint32) | ballot & ((1 << lane) - 1).to(tl.uint32)
    return is_candidate & (earlier == 0), warps != 0


@triton.jit
def _load_row(address):
    return ptx.load_shared_vector(address) + ptx.load_shared_vector(address + 16)


@triton.jit
def _store_row(mask, address, row):
    ptx.store_shared_vector(mask, address, row[:4])
    ptx.store_shared_vector(mask, address + 16, row[4:])


@triton.jit
def _add_multiple(row, factor, shared, F: tl.constexpr):
    """Add the row in shared memory, times its inverse and this thread's factor, by a table of multiples."""
    thread = tl.arange(0, factor.numel)
    power, everywhere = thread // ROW_WORDS, shared + tl.zeros_like(thread)
    if F.n > 1:
        word = ptx.load_shared(shared + _PIVOT_AT + thread % ROW_WORDS * 4)
        word = lanes.multiply(word, ptx.load_shared(everywhere + _PIVOT_AT + 32) * F.ones, F)
        word = lanes.multiply(word, (1 << power % F.n).to(tl.uint32) * F.ones, F)
        ptx.store_shared_if(power < F.n, shared + _MULTIPLES_AT + thread * 4, word)
        tl.debug_barrier()
    for bit in tl.static_range(tl.constexpr(F.n)):
        multiple, added = _load_row(everywhere + (_MULTIPLES_AT + 32 * bit if F.n > 1 else _PIVOT_AT)), ()
        mask = (factor.to(tl.int32) << 31 - bit >> 31).to(tl.uint32)
        for i in tl.static_range(ROW_WORDS):
            added += (ptx.xor_and(row[i], multiple[i], mask),)
        row = added
    return row


@triton.jit
def _invert(row, columns, inverses_ptr, shared, BITS: tl.constexpr, F: tl.constexpr):
    """Eliminate among one row for each thread. Return each one's column as a pivot, or -1, and its row.

    This inverts in place: once a column is clear, it holds how much of its pivot each row has been given.
    With p for the pivot's entry and u for the row that is 1 in just that column, a row whose entry is f gains
    f (pivot + u) / p, which leaves f / p there. The pivot takes p + 1 for f, which divides it by p.
    """
    thread = tl.arange(0, row[0].numel)
    own_column, pivot_at = tl.full(thread.shape, -1, tl.int32), shared + _PIVOT_AT + tl.zeros_like(thread)
    for word in range(ROW_WORDS):
        lane, first = 0, word * (32 // BITS)
        while lane < tl.minimum(columns - first, 32 // BITS):
            shift = tl.cast(lane * BITS, tl.uint32)
            entry = row[0] >> shift & (2**F.n - 1)
            if F.n > 1:
                inverse = tl.load(inverses_ptr + entry).to(tl.uint32) & (2**F.n - 1)
            is_pivot, has_pivot = _elect(shared, (entry != 0) & (own_column < 0))
            ptx.store_shared_vector(is_pivot, pivot_at, (row[0] ^ 1 << shift,) + row[1:4])
            ptx.store_shared_vector(is_pivot, pivot_at + 16, row[4:])
            if F.n > 1:
                ptx.store_shared_if(is_pivot, pivot_at + 32, inverse)
            tl.debug_barrier()
            row = _add_multiple(row, tl.where(has_pivot, entry ^ is_pivot.to(tl.uint32), 0), shared, F)
            own_column, lane = tl.where(is_pivot, first + lane, own_column), lane + 1
        row = row[1:] + row[:1]
    return own_column, row


@triton.jit
def _remainder_square(own_column, row, shared, BITS: tl.constexpr, F: tl.constexpr):
    """The square that takes a row to what is left of it once these pivots have cleared their columns.

    Its row c is the pivot of column c, or 1 in just that column if there is none, with zeros in all the
    pivots' columns.
    """
    SIDE: tl.constexpr = ROW_BITS // BITS
    thread, is_pivot = tl.arange(0, own_column.numel), own_column >= 0
    unit = ()
    for i in tl.static_range(ROW_WORDS):
        unit += (tl.where(thread * BITS >> 5 == i, 1 << (thread * BITS & 31), 0).to(tl.uint32),)
    _store_row(thread < SIDE, shared + _SQUARE_AT + thread % SIDE * 32, unit)
    ptx.store_shared_if(
        thread < ROW_WORDS, shared + _TAKEN_AT + thread % ROW_WORDS * 4, tl.zeros_like(thread)
    )
    tl.debug_barrier()
    column = tl.where(is_pivot, own_column, thread % SIDE)
    _store_row(is_pivot, shared + _SQUARE_AT + column * 32, row)
    bits = tl.where(is_pivot, 2**BITS - 1, 0).to(tl.uint32) << (column * BITS & 31).to(tl.uint32)
    ptx.or_shared(shared + _TAKEN_AT + (column * BITS >> 5) * 4, bits)
    tl.debug_barrier()

    g, t, words = thread >> 2 & 7, thread & 3, ()
    taken = ptx.load_shared(shared + _TAKEN_AT + g * 4)
    for i in tl.static_range(SIDE // 4):
        word = ptx.load_shared(shared + _SQUARE_AT + (t * (SIDE // 4) + i) * 32 + g * 4)
        words += (word ^ word & taken,)
    return fragments.as_square(words, BITS, F)


@triton.jit
def _sift(panel_ptr, used_ptr, skipped_ptr, height, square, BITS: tl.constexpr, F: tl.constexpr):
    """Skip the rows that have been pivots or have no remainder. Return whether any row is left."""
    thread = tl.arange(0, square[0].numel)
    lane, top, is_any_left = thread % ptx.WARP, 0, thread < 0
    while top < height:
        row = thread // ptx.WARP * BLOCK_ROWS + (lane >> 2) + top
        live, at = row < height, row.to(tl.int64) * ROW_WORDS + (lane & 3) * 2
        block = fragments.load_block(panel_ptr + at, 8 * ROW_WORDS, BLOCK_ROWS, live)
        row += (lane & 1) * 8  # four lanes share two rows
        is_free = ptx.load_word_if(live, used_ptr + row) == 0
        left = fragments.multiply(block, square, BITS, F)
        upper, lower = ptx.ballot(left[0] | left[2] != 0), ptx.ballot(left[1] | left[3] != 0)
        is_left = is_free & (tl.where(lane & 1 == 0, upper, lower) >> (lane & 28).to(tl.uint32) & 15 != 0)
        ptx.store_word_if(live & (lane & 2 == 0), skipped_ptr + row, tl.where(is_left, 0, 1), False)
        is_any_left |= is_left
        top += thread.numel // ptx.WARP * BLOCK_ROWS
    tl.debug_barrier()
    return tl.max(is_any_left.to(tl.int32)) != 0


@kernel(any_alignment=["ranks_ptr"])
def choose_pivots(
    work_ptr,
    used_ptr,
    listed_ptr,
    skipped_ptr,
    pivots_ptr,
    inverse_ptr,
    inverses_ptr,
    ranks_ptr,
    status_ptr,
    height: tl.int32,
    columns: tl.int32,
    panel: tl.int32,
    panels: tl.int32,
    SIFTS: tl.constexpr,
    THREADS: tl.constexpr,
    BITS: tl.constexpr,
    F: tl.constexpr,
):
    """One program owns one matrix, and either adds to its rank or reports it if it is singular.

    `used` marks the rows that have been pivots, `pivots` gets each column's or -1, and `inverses` has those
    of the field's elements. While pivots are missing, the threads that have none take further rows. If it
    `SIFTS`, those are only rows that bring a new pivot: a product rules out all the others at once.
    """
    SIDE: tl.constexpr = ROW_BITS // BITS
    shared, thread = ptx.shared_memory(_SQUARE_AT + 32 * SIDE * SIFTS), tl.arange(0, THREADS)
    matrix = tl.program_id(0).to(tl.int64)
    work_ptr += (matrix * panels + panel) * height * ROW_WORDS
    used_ptr, listed_ptr = used_ptr + matrix * height, listed_ptr + matrix * height
    skipped_ptr += matrix * height
    pivots_ptr, inverse_ptr = (
        pivots_ptr + (matrix * panels + panel) * SIDE,
        inverse_ptr + matrix * SIDE * ROW_WORDS,
    )
    tl.store(pivots_ptr + thread, -1, mask=thread < SIDE)
    tl.store(inverse_ptr + tl.arange(0, SIDE * ROW_WORDS), 0)
    count = _list_candidates(work_ptr, used_ptr, listed_ptr, height, THREADS)

    own_row, own_column = tl.zeros_like(thread), tl.full([THREADS], -1, tl.int32)
    taken, found, wanted = 0, 0, tl.minimum(columns - panel * SIDE, SIDE)
    while (taken < count) & (found < wanted):
        place = taken + tl.cumsum((own_column < 0).to(tl.int32), 0) - 1
        is_new = (own_column < 0) & (place < count)
        own_row = tl.where(is_new, tl.load(listed_ptr + place, mask=is_new, other=0), own_row)
        row_ptr, live = work_ptr + own_row.to(tl.int64) * ROW_WORDS, is_new | (own_column >= 0)
        row = ptx.load_vector_if(live, row_ptr) + ptx.load_vector_if(live, row_ptr + 4)
        own_column, row = _invert(row, wanted, inverses_ptr, shared, BITS, F)
        # A column that has a pivot keeps one, so a later turn overwrites all of this.
        ptx.store_vector(own_column >= 0, inverse_ptr + own_column * ROW_WORDS, row[:4])
        ptx.store_vector(own_column >= 0, inverse_ptr + own_column * ROW_WORDS + 4, row[4:])
        taken, found = taken + THREADS - found, tl.sum((own_column >= 0).to(tl.int32))
        if SIFTS:
            if (count - taken > THREADS) & (found < wanted):
                square, taken, count = _remainder_square(own_column, row, shared, BITS, F), 0, 0
                if _sift(work_ptr, used_ptr, skipped_ptr, height, square, BITS, F):
                    count = _list_candidates(work_ptr, skipped_ptr, listed_ptr, height, THREADS)

    is_pivot = own_column >= 0
    tl.store(used_ptr + own_row, 1, mask=is_pivot)
    tl.store(pivots_ptr + own_column, own_row, mask=is_pivot)
    entry_ptr = work_ptr + own_row.to(tl.int64) * ROW_WORDS + (own_column * BITS >> 5)
    tl.store(entry_ptr, tl.load(entry_ptr, mask=is_pivot) ^ 1 << (own_column * BITS & 31), mask=is_pivot)
    if status_ptr is None:
        tl.store(ranks_ptr + matrix, tl.load(ranks_ptr + matrix, mask=panel > 0, other=0) + found)
    else:
        status.report(status_ptr, status.BAD_DATA, found < wanted)


@kernel
def mix_rows(
    work_ptr,
    pivots_ptr,
    inverse_ptr,
    units_ptr,
    height: tl.int32,
    band: tl.int32,
    panel: tl.int32,
    panels: tl.int32,
    CLEARS: tl.constexpr,
    BITS: tl.constexpr,
    F: tl.constexpr,
):
    """Step 3 if it `CLEARS`, or else step 2. One program, a warp, owns `band` rows of one later panel."""
    SIDE: tl.constexpr = ROW_BITS // BITS
    rows, later = height if CLEARS else SIDE, panels - panel - 1
    own_panel, bands = panel + 1 + tl.program_id(0) % later, tl.cdiv(rows, band)
    matrix, top = (tl.program_id(0) // later // bands).to(tl.int64), tl.program_id(0) // later % bands * band
    own_ptr = work_ptr + (matrix * panels + own_panel) * height * ROW_WORDS
    units_ptr += (matrix * panels + own_panel) * SIDE * ROW_WORDS

    g, t = fragments.own_place()
    words, first = (), t * (SIDE // 4)
    for i in tl.static_range(SIDE // 4):
        if CLEARS:
            word = ptx.load_word(units_ptr + first * ROW_WORDS + g + ROW_WORDS * i)
        else:
            pivot = ptx.load_word(pivots_ptr + (matrix * panels + panel) * SIDE + first + i)
            word = ptx.load_word_if(pivot >= 0, own_ptr + pivot.to(tl.int64) * ROW_WORDS + g)
        words += (word.to(tl.uint32),)
    square = fragments.as_square(words, BITS, F)

    if CLEARS:
        left_ptr, out_ptr = work_ptr + (matrix * panels + panel) * height * ROW_WORDS, own_ptr
    else:
        left_ptr, out_ptr = inverse_ptr + matrix * SIDE * ROW_WORDS, units_ptr
    end, live = tl.minimum(top + band, rows), g >= 0
    while top < end:
        at = (top + g).to(tl.int64) * ROW_WORDS + 2 * t
        left = fragments.load_block(left_ptr + at, 8 * ROW_WORDS, BLOCK_ROWS, live)
        if CLEARS:
            own = fragments.load_block(out_ptr + at, 8 * ROW_WORDS, BLOCK_ROWS, live)
        block = fragments.multiply(left, square, BITS, F)
        if CLEARS:
            block = tuples.add(block, own, 4)
        fragments.store_block(out_ptr + at, 8 * ROW_WORDS, BLOCK_ROWS, live, block)
        top += BLOCK_ROWS


@kernel(any_alignment=["out_ptr"])
def gather_solution(
    work_ptr,
    pivots_ptr,
    out_ptr,
    count: tl.int64,
    rows: tl.int64,
    columns: tl.int64,
    panels: tl.int32,
    BLOCK: tl.constexpr,
    BITS: tl.constexpr,
):
    """One program owns `BLOCK` of the `count` elements of the solutions, each of `rows` by `columns`."""
    SIDE: tl.constexpr = ROW_BITS // BITS
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    matrix, row, column = index // columns // rows, index // columns % rows, index % columns
    pivot = tl.load(pivots_ptr + matrix * panels * SIDE + row, mask=index < count, other=-1)
    panel, height = (
        matrix * panels + tl.cdiv(rows, SIDE) + column // SIDE,
        tl.cdiv(rows, COPIED_ROWS) * COPIED_ROWS,
    )
    bit = (column % SIDE).to(tl.int32) * BITS
    word = tl.load(work_ptr + (panel * height + pivot) * ROW_WORDS + bit // 32, mask=pivot >= 0, other=0)
    tl.store(
        out_ptr + index, (word >> bit % 32 & (2**BITS - 1)).to(out_ptr.dtype.element_ty), mask=index < count
    )
