"""How the sums become y.

A *fragment* is a strip's sums for 8 tokens. Those of a split unit go to memory as they lie in the lanes, and
`add_splits` adds them in a fixed order, so that every run gives the same bits:

    partial    [split][unit][strip][fragment][lane][4 sums]
"""

from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels import ptx
from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.nn.batched import shares
from bitwarp.triton_kernels.nn.product import GROUP
from bitwarp.triton_kernels.tuples import repeat

STRIP = tl.constexpr(16)
STRIPS = tl.constexpr(shares.OUTPUTS // STRIP)
MOST_SPLITS = tl.constexpr(8)
ADDED_TOKENS = tl.constexpr(16)


class Destination(NamedTuple):
    y_ptr: tl.tensor
    """Its rows are padded to a multiple of four outputs."""
    partial_ptr: tl.tensor
    bias_ptr: tl.tensor
    biased: tl.tensor
    """How many of an expert's outputs have a bias: all or none."""


@triton.jit
def _load_biases(destination, share, strip):
    """Of this lane's two rows of a fragment."""
    biases, bias_ptr = (), destination.bias_ptr + share.expert * destination.biased
    for i in tl.static_range(2):
        output = share.first_output + STRIP * strip + 8 * i + tl.arange(0, ptx.WARP) // 4
        biases += (tl.load(bias_ptr + output, output < destination.biased, 0).to(tl.float32),)
    return biases


@triton.jit
def _round_fragment(sums, biases):
    """Four neighbouring outputs of token `lane // 4`, as bfloat16. The lanes have 0, 8, 4 and 12 on.

    Transposed, a lane has a pair of each 8 outputs. It trades one, so that a token's store fills a sector.
    """
    lane = tl.arange(0, ptx.WARP)
    top = ptx.transpose_fragment(ptx.round_to_pair(sums[0] + biases[0], sums[1] + biases[0]))
    bottom = ptx.transpose_fragment(ptx.round_to_pair(sums[2] + biases[1], sums[3] + biases[1]))
    is_odd = lane % 2 == 1
    traded = ptx.from_lane(tl.where(is_odd, top, bottom), lane ^ 1)
    return tl.where(is_odd, bottom, traded).to(tl.uint64) << 32 | tl.where(is_odd, traded, top)


@triton.jit
def _store_fragments(destination, sums, work, share, strip, first):
    """`sums` has those of some fragments, from the `first` on."""
    lane = tl.arange(0, ptx.WARP)
    biases = _load_biases(destination, share, strip)
    pitch = work.outputs + 3 & -4
    token = share.first_token + GROUP * first + lane // 4
    output = share.first_output + STRIP * strip + lane % 2 * 8 + (lane & 2) * 2
    four_ptr, left = destination.y_ptr + token.to(tl.int64) * pitch + output, share.end_token - token
    left = tl.where(output < work.outputs, left, 0)
    for i in tl.static_range(len(sums) // 4):
        ptx.store_limb_if(left > GROUP * i, four_ptr, _round_fragment(sums[4 * i : 4 * i + 4], biases))
        four_ptr += GROUP * pitch.to(tl.int64)


@triton.jit
def _point_at_partial(destination, work, index, strip, fragment):
    """This lane's sums, of share `index`. There are no more such shares than programs."""
    strips_before = (index - work.whole_units) * STRIPS + strip
    return (
        destination.partial_ptr
        + strips_before * work.batch * STRIP
        + 4 * tl.arange(0, ptx.WARP)
        + fragment * GROUP * STRIP
    )


@triton.jit
def store_strip(destination, sums, work, share, index, strip):
    if index < work.whole_units:
        _store_fragments(destination, sums, work, share, strip, 0)
    else:
        first_ptr = _point_at_partial(destination, work, index, strip, 0)
        tokens = share.end_token - share.first_token
        for i in tl.static_range(len(sums) // 4):
            words = ()
            for j in tl.static_range(4 * i, 4 * i + 4):
                words += (sums[j].to(tl.uint32, bitcast=True),)
            ptx.store_vector(tokens > GROUP * i, first_ptr + i * GROUP * STRIP, words)


@triton.jit
def _add_fragment(destination, work, share, index, strip, fragment):
    """`index` is that of the unit's first split."""
    total = repeat(tl.zeros([ptx.WARP], tl.float32), 4)
    is_stored = (tl.arange(0, ptx.WARP) >= 0) & (share.first_token + GROUP * fragment < share.end_token)
    for split in tl.static_range(MOST_SPLITS):
        sums_ptr = _point_at_partial(destination, work, index + split * work.split_units, strip, fragment)
        words, new = ptx.load_vector_if(is_stored & (split < work.splits), sums_ptr), ()
        for j in tl.static_range(4):
            new += (total[j] + words[j].to(tl.float32, bitcast=True),)
        total = new
    return total


@kernel(any_alignment=["bias_ptr"])
def add_splits(
    y_ptr,
    partial_ptr,
    bias_ptr,
    biased: tl.int32,
    schedule_ptr,
    tokens: tl.int32,
    outputs: tl.int32,
    most_splits: tl.int32,
    batch: tl.int32,
    programs: tl.int32,
):
    """Program (i, j) owns the jth `ADDED_TOKENS` of the ith split unit, and each warp a strip of them.

    `programs` is how many the product had.
    """
    FRAGMENTS: tl.constexpr = ADDED_TOKENS // GROUP
    destination = Destination(y_ptr, partial_ptr, bias_ptr, biased)
    strip = ptx.warp_index()
    first = tl.program_id(1) * FRAGMENTS
    if schedule_ptr is not None:
        ptx.wait_for_kernel_ahead()
    work = shares.measure(schedule_ptr, tokens, batch, outputs, 0, programs, most_splits)
    if tl.program_id(0) < work.split_units:
        index = work.whole_units + tl.program_id(0)
        share, totals = shares.find(work, schedule_ptr, index), ()
        ptx.wait_for_kernel_ahead()
        for i in tl.static_range(FRAGMENTS):
            totals += _add_fragment(destination, work, share, index, strip, first + i)
        _store_fragments(destination, totals, work, share, strip, first)
