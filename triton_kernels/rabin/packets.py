"""Checking packets' offsets, which come from the caller."""

import triton
import triton.language as tl

from bitwarp.triton_kernels import status
from bitwarp.triton_kernels.entry import kernel

CHECKED = tl.constexpr(1024)


@triton.jit
def checked(start, end, size):
    """Its start and end, and whether they are valid. A packet with invalid ones counts as empty."""
    valid = (start >= 0) & (start <= end) & (end <= size)
    return tl.where(valid, start, 0), tl.where(valid, end, 0), valid


@triton.jit
def before(offsets_ptr, entry, num_packets, size):
    """`checked` of the packet that ends at each entry of the offsets.

    Entry 0 takes an empty packet at the first offset, so that offset is checked even if there is no packet.
    Entries past the last repeat the last.
    """
    entry = tl.minimum(entry, num_packets)
    return checked(tl.load(offsets_ptr + tl.maximum(entry - 1, 0)), tl.load(offsets_ptr + entry), size)


@kernel(any_alignment=["offsets_ptr"])
def check_offsets(offsets_ptr, status_ptr, size: tl.int64, num_packets: tl.int64):
    """One program owns `CHECKED` offsets. The status starts as zero."""
    entry = tl.program_id(0).to(tl.int64) * CHECKED + tl.arange(0, CHECKED)
    valid = before(offsets_ptr, entry, num_packets, size)[2]
    status.report(status_ptr, status.BAD_DATA, tl.min(valid.to(tl.int32)) == 0)
