"""Large results go into a buffer whose size is guessed from a sample, so that the input is read just once.

A result that doesn't fit is written again, into a buffer of the size that the first try found. One that
leaves more than 2% of spare memory is copied. The others keep theirs, cleared, as `torch.save` writes it out.
"""

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, new_vector
from bitwarp.ops.tensors import ceil_div
from bitwarp.ops.vlc.tuning import GUESS_MARGIN
from bitwarp.triton_kernels.vlc import spare

_SPARE_SHARE = 50  # a result keeps at most one part in this many
_CLEARED = spare.CLEARED.value


def new_buffer(like: Tensor, guess: float) -> Tensor:
    return new_vector(like, int(guess * GUESS_MARGIN) + 15 & -16, torch.uint8)


class ClearSpare:
    """The launch that follows the one which fills the buffer. `spare.clear_spare` describes the arguments."""

    def __init__(self, per_byte: int) -> None:
        self._launch = Launch(spare.clear_spare, PER_BYTE=per_byte)

    def __call__(self, buffer: Tensor, sizes: Pointer, at: int, found: Pointer) -> None:
        room = buffer.numel()
        self._launch(ceil_div(room + 1, _SPARE_SHARE * _CLEARED), buffer, room, sizes, at, found)


def trimmed(buffer: Tensor, size: int) -> Tensor:
    """The result, which fits."""
    return buffer.resize_(size) if buffer.numel() - size <= size // _SPARE_SHARE else buffer[:size].clone()
