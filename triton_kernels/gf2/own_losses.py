"""Reed-Solomon for a batch of short stripes that each lost other shards.

Such stripes share no weights, so they can't be joined, and a recipe would take longer to make than to follow.
Here each thread finds the weights that it needs, by logarithms. As in `recipes`, the first k shards are the
*points*, and the weight of point g in a wanted shard t is scale(t) / scale(g) / (t + g). The points are the
numbers 0 to k - 1, but for a few *lost* ones and as many *substitutes*. So a scale takes few factors:

    scale(x) = base(x) * product of (x + substitute) / product of (x + lost)

Factors of zero are left out. base(x) is the product of x + p over 0 to k - 1, or 1 for a Cauchy code.

One program owns a *tile* of stripes, and has a *record* of each in shared memory:

    | a bit for each shard that was seen | numbers | the logarithms of their scales | substitutes |

The numbers are those of the points, the spare shards and the lost ones. The last two kinds are *wanted*:
spares to be compared, and lost ones to be stored. Lost ones and substitutes are padded alike, which cancels.

A thread's *job* is four units, of `UNIT` bytes each, of a group of `LANES` wanted shards of one stripe.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx, status
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.gf2 import lanes
from bitwarp.triton_kernels.gf2.short_shards import divide
from bitwarp.triton_kernels.tuples import repeat

THREADS = tl.constexpr(256)  # one for each element of the field
UNITS = tl.constexpr(4)
RECORD_BYTES = tl.constexpr(16 << 10)
_ORDER = tl.constexpr(255)  # of x
_NO_SHARD = tl.constexpr(255)  # as a lost one, which is below k

# Places in shared memory. Entry i of the multiples is x^i to x^(i + 7), for sums of up to three logarithms.
_LOGS, _BASES, _MULTIPLES = tl.constexpr(0), tl.constexpr(256), tl.constexpr(512)
_RECORDS = tl.constexpr(_MULTIPLES + 8 * 3 * _ORDER)


class Tile(NamedTuple):
    memory: tl.tensor
    stripes: tl.tensor
    k: tl.tensor
    given: tl.tensor
    listed: tl.tensor
    """How many shards a stripe has, and how many numbers its record."""
    numbers: tl.tensor
    pitch: tl.tensor
    """The address of the first record's numbers, and the bytes from one record to the next."""


@triton.jit
def _byte(address):
    return ptx.load_shared(address, 8).to(tl.int32)


@triton.jit
def _set_byte(mask, address, value):
    ptx.store_shared_low_bytes_if(mask, address, value, 1)


@triton.jit
def _fill_tables(memory, F: tl.constexpr):
    """Thread i finds x^i in one lane, while the next lane squares x^8. The logarithm of zero is 0."""
    thread = tl.arange(0, THREADS)
    pair = ((1 << (thread & 7)) | (F.tail[0] << 8)).to(tl.uint32)
    for bit in tl.static_range(3, 8):
        pair = lanes.multiply(pair, tl.where(thread >> bit & 1 == 1, pair >> 8, 1) | pair & 0xFF00, F)
    power, is_new = pair & 255, thread < _ORDER
    _set_byte(thread >= 0, memory + _LOGS + tl.where(is_new, power.to(tl.int32), 0), thread % _ORDER)
    for half in tl.static_range(2):
        word = tl.zeros_like(power)
        for byte in tl.static_range(4):
            word, power = word | power << 8 * byte, lanes.times_x(power, F)
        for lap in tl.static_range(3):
            ptx.store_shared_if(is_new, memory + _MULTIPLES + (thread + _ORDER * lap) * 8 + 4 * half, word)


@triton.jit
def _fill_bases(memory, factors):
    thread, total = tl.arange(0, THREADS), tl.zeros([THREADS], tl.int32)
    while factors > 0:
        factors -= 1
        total += _byte(memory + _LOGS + (thread ^ factors))
    _set_byte(thread >= 0, memory + _BASES + thread, total % _ORDER)


@triton.jit
def _read_numbers(tile, indices_ptr, total):
    """Return whether a thread met one that is out of range. It becomes 0, which leads nowhere outside."""
    is_bad, done = tl.zeros([THREADS], tl.int1), tl.zeros_like(total)
    while done < tile.stripes * tile.given:
        at = done + tl.arange(0, THREADS)
        stripe, row = divide(at, tile.given)
        index = tl.load(indices_ptr + at, mask=stripe < tile.stripes, other=0).to(tl.int64)
        is_outside = (index < 0) | (index >= total)
        number = tl.where(is_outside, 0, index).to(tl.int32)
        _set_byte(stripe < tile.stripes, tile.numbers + stripe * tile.pitch + row, number)
        is_bad, done = is_bad | is_outside, done + THREADS
    return is_bad


@triton.jit
def _see(live, seen, number):
    """Set a number's bit. Return whether it was set already."""
    address, bit = seen + (number >> 5) * 4, (1 << (number & 31)).to(tl.uint32)
    word = ptx.load_shared_if(live, address)
    ptx.store_shared_if(live, address, word | bit)
    return word & bit != 0


@triton.jit
def _list_losses(tile):
    """A thread takes a stripe, and returns whether a number is repeated. Even then its lists stay inside."""
    live = tl.arange(0, THREADS) < tile.stripes
    record = tl.where(live, tl.arange(0, THREADS), 0) * tile.pitch
    seen, numbers = tile.memory + _RECORDS + record, tile.numbers + record
    lost, substitutes, most = numbers + tile.given, numbers + 2 * tile.listed, tile.listed - tile.given
    i = tl.zeros_like(most)
    while i < tile.numbers - (tile.memory + _RECORDS):
        ptx.store_shared_if(live, seen + i, tl.zeros_like(seen))
        i += 4
    i = tl.zeros_like(most)
    while i < most:
        _set_byte(live, lost + i, tl.full([THREADS], _NO_SHARD, tl.int32))
        _set_byte(live, substitutes + i, tl.full([THREADS], _NO_SHARD, tl.int32))
        i += 1

    repeats, count, i = tl.zeros([THREADS], tl.int1), tl.zeros([THREADS], tl.int32), tl.zeros_like(most)
    while i < tile.k:
        number = _byte(numbers + i)
        repeats |= _see(live, seen, number)
        is_substitute = live & (number >= tile.k) & (count < most)
        _set_byte(is_substitute, substitutes + count, number)
        count, i = count + is_substitute.to(tl.int32), i + 1
    count, i = tl.zeros([THREADS], tl.int32), tl.zeros_like(most)
    while i < tile.k:
        word = ptx.load_shared_if(live, seen + (i >> 5) * 4).to(tl.int32)
        is_lost = live & (word >> (i & 31) & 1 == 0) & (count < most)
        _set_byte(is_lost, lost + count, tl.zeros_like(count) + i)
        count, i = count + is_lost.to(tl.int32), i + 1
    while i < tile.given:
        repeats |= _see(live, seen, _byte(numbers + i))
        i += 1
    return repeats


@triton.jit
def _find_scales(tile):
    """A thread takes a number."""
    logs, most, done = tile.memory + _LOGS, tile.listed - tile.given, tl.zeros_like(tile.k)
    while done < tile.stripes * tile.listed:
        stripe, row = divide(done + tl.arange(0, THREADS), tile.listed)
        numbers = tile.numbers + tl.minimum(stripe, tile.stripes - 1) * tile.pitch
        number = _byte(numbers + row)
        scale, i = _byte(tile.memory + _BASES + number) + most * _ORDER, tl.zeros_like(most)
        while i < most:
            substitute, lost = _byte(numbers + 2 * tile.listed + i), _byte(numbers + tile.given + i)
            scale += _byte(logs + (number ^ substitute)) - _byte(logs + (number ^ lost))
            i += 1
        _set_byte(stripe < tile.stripes, numbers + tile.listed + row, scale.to(tl.uint32) % _ORDER)
        done += THREADS


@triton.jit
def _load_units(ptr, step, left, UNIT: tl.constexpr):
    """Those within `left` bytes. The others are arbitrary."""
    units = ()
    for i in tl.static_range(UNITS):
        units += (ptx.load_low_bytes_if(left > step * i, ptr + step * i, UNIT),)
    return units


@triton.jit
def _store_units(ptr, step, left, units, UNIT: tl.constexpr):
    for i in tl.static_range(UNITS):
        ptx.store_low_bytes_if(left > step * i, ptr + step * i, units[i], UNIT)


@triton.jit
def _add_products(totals, multiples, units, UNIT: tl.constexpr, F: tl.constexpr):
    """`totals` has `UNIT` words for each wanted shard, and `multiples` two, from its weight's entry."""
    words = units
    if UNIT == 1:
        front, back = ptx.pick_bytes(units[0], units[1], 0x40), ptx.pick_bytes(units[2], units[3], 0x40)
        words = (ptx.pick_bytes(front, back, 0x5410),)
    for bit in tl.static_range(8):
        updated = ()
        for lane in tl.static_range(len(totals) // UNIT):
            multiple = ptx.pick_bytes(multiples[2 * lane], multiples[2 * lane + 1], 0x1111 * bit)
            for i in tl.static_range(UNIT):
                has_bit = lanes.where_bit(words[i], bit, F)
                updated += (ptx.xor_and(totals[UNIT * lane + i], multiple, has_bit),)
        totals = updated
    return totals


@triton.jit
def _do_job(
    tile, job, shards_ptr, out_ptr, size, strides, UNIT: tl.constexpr, LANES: tl.constexpr, F: tl.constexpr
):
    """Return the job's stripe, and whether a spare shard disagrees. The first group copies the data too."""
    parts, groups = tl.cdiv(size, UNITS * UNIT), tl.maximum(tl.cdiv(tile.listed - tile.k, LANES), 1)
    stripe, part = divide(job, parts)
    stripe, group = divide(stripe, groups)
    left, step = tl.where(stripe < tile.stripes, size - part * UNIT, 0), parts * UNIT
    stripe = tl.minimum(stripe, tile.stripes - 1)
    numbers = tile.numbers + stripe * tile.pitch
    shards_ptr += stripe * strides[1] + part * UNIT
    out_ptr += stripe * tile.k * size + part * UNIT

    first, wanted, entries = tile.k + group * LANES, (), ()
    for lane in tl.static_range(LANES):
        at = numbers + tl.minimum(first + lane, tile.listed - 1)
        wanted += (_byte(at),)
        entries += (tile.memory + _MULTIPLES + (_byte(at + tile.listed) + 2 * _ORDER) * 8,)

    totals, row = repeat(tl.zeros([THREADS], tl.uint32), LANES * UNIT), tl.zeros_like(size)
    following = _load_units(shards_ptr, step, left, UNIT)
    while row < tile.k:
        units, shards_ptr = following, shards_ptr + strides[0]
        following = _load_units(shards_ptr, step, tl.where(row + 1 < tile.k, left, 0), UNIT)
        ptx.sync_warp()  # or ptxas would sink those loads
        point, scale, multiples = _byte(numbers + row), _byte(numbers + tile.listed + row), ()
        for lane in tl.static_range(LANES):
            below = scale + _byte(tile.memory + _LOGS + (point ^ wanted[lane]))
            entry = ptx.load_shared(entries[lane] - below * 8, 64)
            multiples += (entry.to(tl.uint32), (entry >> 32).to(tl.uint32))
        totals = _add_products(totals, multiples, units, UNIT, F)
        copied = tl.where((group == 0) & (point < tile.k), left, 0)
        _store_units(out_ptr + point * size, step, copied, units, UNIT)
        row += 1

    differs = tl.zeros([THREADS], tl.int1)
    for lane in tl.static_range(LANES):
        place, sums = first + lane, ()
        for i in tl.static_range(UNITS):
            sums += (totals[UNITS * lane + i] if UNIT == 4 else totals[lane] >> 8 * i & 255,)
        is_lost = (place >= tile.given) & (place < tile.listed) & (wanted[lane] < tile.k)
        _store_units(out_ptr + wanted[lane] * size, step, tl.where(is_lost, left, 0), sums, UNIT)
        if tile.k + lane < tile.given:
            compared = tl.where(place < tile.given, left, 0)
            spare = _load_units(shards_ptr + (place - tile.k) * strides[0], step, compared, UNIT)
            for i in tl.static_range(UNITS):
                differs |= (compared > step * i) & (spare[i] != sums[i])
    return stripe, differs


@kernel(any_alignment=["shards_ptr", "indices_ptr", "out_ptr", "sound_ptr"])
def decode_short_stripes(
    shards_ptr,
    indices_ptr,
    out_ptr,
    sound_ptr,
    status_ptr,
    k: tl.int32,
    m: tl.int32,
    given: tl.int32,
    base_factors: tl.int32,
    stripes: tl.int64,
    size: tl.int32,
    shard_stride: tl.int64,
    stripe_stride: tl.int64,
    per_tile: tl.int32,
    jobs: tl.int32,
    pitch: tl.int32,
    UNIT: tl.constexpr,
    LANES: tl.constexpr,
    F: tl.constexpr,
):
    """Each stripe takes `jobs`, and `pitch` bytes for its record. `base_factors` is k, or 0 for Cauchy.

    A stripe's byte of `sound` is cleared if its spare shards disagree. With no spares, it isn't touched.
    """
    memory = ptx.shared_memory(_RECORDS + RECORD_BYTES)
    first = tl.program_id(0).to(tl.int64) * per_tile
    own = tl.minimum(stripes - first, per_tile).to(tl.int32)
    numbers = memory + _RECORDS + tl.cdiv(k + m, 32) * 4
    tile = Tile(memory, own, k, given, given + tl.minimum(k, m), numbers, pitch)

    is_bad = _read_numbers(tile, indices_ptr + first * given, k + m)
    _fill_tables(memory, F)
    tl.debug_barrier()
    is_bad |= _list_losses(tile)
    _fill_bases(memory, base_factors)
    tl.debug_barrier()
    _find_scales(tile)
    tl.debug_barrier()

    shards_ptr, out_ptr = shards_ptr + first * stripe_stride, out_ptr + first * k * size
    done = tl.zeros_like(own)
    while done < own * jobs:
        job, strides = done + tl.arange(0, THREADS), (shard_stride, stripe_stride)
        stripe, differs = _do_job(tile, job, shards_ptr, out_ptr, size, strides, UNIT, LANES, F)
        ptx.store_low_bytes_if(differs, sound_ptr + first + stripe, tl.zeros_like(stripe), 1)
        is_bad, done = is_bad | differs, done + THREADS
    status.report(status_ptr, status.BAD_DATA, tl.max(is_bad.to(tl.int32)) == 1)
