"""Which tokens meet which weight. Both products work on *batches*: the tokens that a program takes at a time.

A packed weight may be a stack of *experts*, each padded to whole blocks. x then has each expert's tokens in a
run, and a *schedule* lists the batches of all the runs:

    | batches | 3 unused | for each batch: its expert, and the run's first batch, first token and end token |

A plain layer is one expert, and its schedule is None.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels import prepare, ptx
from bitwarp.triton_kernels.entry import kernel

ENTRY = tl.constexpr(4)  # int32s
_EXPERTS = tl.constexpr(256)  # at a time


@triton.jit
def count_batches(schedule_ptr, tokens, batch):
    return tl.cdiv(tokens, batch) if schedule_ptr is None else tl.load(schedule_ptr)


@triton.jit
def find_unit(schedule_ptr, unit, parts, tokens, batch):
    """A *unit* is one batch and one of the `parts` of a weight. Neighbours share the part, and so the L2.

    Returns its expert, its part, its first token, and the end of its run, which may be past the batch.
    """
    expert, first_token, end_token = 0, 0, tokens
    if schedule_ptr is not None:
        entry_ptr = schedule_ptr + ENTRY * (1 + unit // parts)
        unit -= tl.load(entry_ptr + 1) * parts
        expert, first_token, end_token = tl.load(entry_ptr), tl.load(entry_ptr + 2), tl.load(entry_ptr + 3)
    batches = tl.cdiv(end_token - first_token, batch)
    return expert, unit // batches, first_token + unit % batches * batch, end_token


@triton.jit
def _list_batches(offsets_ptr, schedule_ptr, experts, batch):
    """A thread lists the batches of one expert."""
    first, total = 0, 0
    while first < experts:
        expert = first + tl.arange(0, _EXPERTS)
        start = tl.load(offsets_ptr + expert, expert < experts, 0).to(tl.int32)
        end = tl.load(offsets_ptr + expert + 1, expert < experts, 0).to(tl.int32)
        batches = tl.cdiv(end - start, batch)
        first_batch, i, most = total + tl.cumsum(batches, 0) - batches, 0, tl.max(batches)
        while i < most:
            entry_ptr = schedule_ptr + ENTRY * (1 + first_batch + i)
            ptx.store_vector(i < batches, entry_ptr, (expert, first_batch, start, end))
            i += 1
        first, total = first + _EXPERTS, total + tl.sum(batches)
    tl.store(schedule_ptr, total)


@kernel(any_alignment=["offsets_ptr"])
def write_schedule(
    offsets_ptr, schedule_ptr, y_ptr, experts: tl.int32, tokens: tl.int64, pitch: tl.int64, batch: tl.int32
):
    """Program 0 writes it, from the rising offsets of the runs. All clear y for the tokens after the last."""
    ptx.wait_for_kernel_ahead()
    if tl.program_id(0) == 0:
        _list_batches(offsets_ptr, schedule_ptr, experts, batch)
    prepare.fill(y_ptr, tl.load(offsets_ptr + experts) * pitch, tokens * pitch, 0.0)
