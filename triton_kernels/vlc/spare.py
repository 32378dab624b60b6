"""What follows a result in a buffer whose size was guessed."""

import triton.language as tl

from bitwarp.triton_kernels.entry import kernel

CLEARED = tl.constexpr(16384)  # bytes, by one program


@kernel
def clear_spare(buffer_ptr, room: tl.int64, sizes_ptr, at: tl.int64, found_ptr, PER_BYTE: tl.constexpr):
    """Clear what follows the result, as far as the programs reach from the buffer's end.

    `sizes[at]` is the result's size, in units of which `PER_BYTE` make a byte. `found` gets it in bytes.
    """
    size = tl.cdiv(tl.load(sizes_ptr + at), PER_BYTE)
    byte = room - (tl.program_id(0).to(tl.int64) + 1) * CLEARED + tl.arange(0, CLEARED)
    tl.store(buffer_ptr + byte, 0, mask=byte >= size)
    tl.store(found_ptr, size, mask=tl.program_id(0) == 0)
