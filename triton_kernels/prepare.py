"""Setting memory up for the kernels that follow: a small table, cleared counters and a cleared status.

The table travels in the launch's own arguments, as hidden 32-bit words. That takes a third of the host time
of a copy from pinned memory, and a CUDA graph keeps it.
"""

import triton
import triton.language as tl

from bitwarp.triton_kernels.entry import kernel
from bitwarp.triton_kernels.strided import reveal

TABLE_WORDS = tl.constexpr(48)
CLEARED = tl.constexpr(2048)  # by one program at a time


@triton.jit
def lodge(table_ptr, words):
    for i in tl.static_range(len(words)):
        tl.store(table_ptr.to(tl.pointer_type(tl.uint32)) + i, reveal(words[i]).to(tl.uint32))


@triton.jit
def fill(ptr, first, end, value):
    """All the launch's programs share the work."""
    first += tl.program_id(0).to(tl.int64) * CLEARED
    while first < end:
        at = first + tl.arange(0, CLEARED)
        tl.store(ptr + at, value, mask=at < end)
        first += tl.num_programs(0).to(tl.int64) * CLEARED


@kernel(any_alignment=["counters_ptr"])
def prepare(
    table_ptr, words, counters_ptr, num_counters: tl.int64, status_ptr, notes_ptr, num_notes: tl.int64
):
    """Each pointer may be None. The notes are a second array to clear."""
    if counters_ptr is not None:
        fill(counters_ptr, 0, num_counters, 0)
    if notes_ptr is not None:
        fill(notes_ptr, 0, num_notes, 0)
    if tl.program_id(0) == 0:
        if table_ptr is not None:
            lodge(table_ptr, words)
        if status_ptr is not None:
            tl.store(status_ptr, 0)
