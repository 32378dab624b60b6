"""How a product is shared out.

y's columns are the *outputs*, and x's are the *depth*. A *unit* is 128 outputs for one *batch* of tokens. Its
program walks the depth in *steps* of 64. Each step takes two *squares* of the weight, of two tiles each:

       x @ weight.T      step 0     step 1              x @ weight      square 0   square 1
             square 0  | tile 0 | | ...    |                  step 0  | tile 0 | | tile 2 |
                       | tile 1 | |        |                          | tile 1 | | tile 3 |
             square 1  | tile 2 | |        |                  step 1  | ...    | |        |
                       | tile 3 | |        |

The programs take the units in turn, in the order of `schedule.find_unit`. If the last round would leave most
of them idle, the depth of its units is *split*. A *share* is what a program takes at a time: a whole unit, or
one split of one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from bitwarp.triton_kernels.nn import schedule

SIDE = tl.constexpr(64)  # of a square
OUTPUTS = tl.constexpr(2 * SIDE)
WARPGROUPS = tl.constexpr(4)


@dataclass(frozen=True)
class Batching:
    """What the kernel knows when it is compiled. It calls it `T`."""

    batch: int
    """Tokens: a multiple of 16."""
    transposed: bool
    multipliers: int
    """How many warpgroups multiply, while the others unpack: 2, or 1 for a batch of up to 128."""
    slots: int
    """How many steps the ring holds."""


class Work(NamedTuple):
    tokens: tl.tensor
    batch: tl.tensor
    outputs: tl.tensor
    steps: tl.tensor
    """In the whole depth."""
    whole_units: tl.tensor
    split_units: tl.tensor
    splits: tl.tensor
    shares: tl.tensor


class Share(NamedTuple):
    expert: tl.tensor
    first_token: tl.tensor
    end_token: tl.tensor
    """That of the expert's run, which may be past the batch."""
    first_output: tl.tensor
    first_step: tl.tensor
    steps: tl.tensor


@triton.jit
def measure(schedule_ptr, tokens, batch, outputs, depth, programs, most_splits):
    """`most_splits` is no more than the steps."""
    units = schedule.count_batches(schedule_ptr, tokens, batch) * tl.cdiv(outputs, OUTPUTS)
    splits = tl.minimum(programs // tl.maximum(units % programs, 1), most_splits)
    split = tl.where(splits > 1, units % programs, 0)
    whole = units - split
    return Work(tokens, batch, outputs, tl.cdiv(depth, SIDE), whole, split, splits, whole + split * splits)


@triton.jit
def find(work, schedule_ptr, index):
    """After the whole units come the first splits of all others, then their second ones, and so on."""
    unit, start, end = index, 0, work.steps
    if index >= work.whole_units:
        split = (index - work.whole_units) // work.split_units
        unit = index - split * work.split_units
        start, end = split * work.steps // work.splits, (split + 1) * work.steps // work.splits
    parts = tl.cdiv(work.outputs, OUTPUTS)
    expert, part, first_token, end_token = schedule.find_unit(
        schedule_ptr, unit, parts, work.tokens, work.batch
    )
    return Share(expert, first_token, end_token, part * OUTPUTS, start, end - start)
