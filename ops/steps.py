"""The launches that several families share."""

import functools

import torch
from torch import Tensor

from bitwarp.ops.launch import Launch
from bitwarp.ops.memory import Pointer, new_vector
from bitwarp.ops.tensors import ceil_div, upload
from bitwarp.triton_kernels import prepare, totals
from bitwarp.triton_kernels.strided import hide

TABLE_WORDS, TOTALS_STATE = prepare.TABLE_WORDS.value, totals.STATE_SIZE.value
TOTALS_PROGRAMS = totals.MOST_PROGRAMS.value

_CLEARED, _SUMMED = prepare.CLEARED.value, totals.SUMMED.value
_PADDING = hide(0) * TABLE_WORDS


def as_table(words: tuple[int, ...] | list[int]) -> tuple[int, ...]:
    """Up to `TABLE_WORDS` numbers of 32 bits, as the argument that a kernel lodges in memory."""
    return hide(*words) + _PADDING[len(words) :]


_known_table = functools.lru_cache(maxsize=256)(as_table)


class Prepare:
    """Set memory up for the kernels that follow. Every call must set up the same parts."""

    def __init__(self, launch: type[Launch] = Launch) -> None:
        self._launch = launch(prepare.prepare)

    def __call__(
        self,
        counters: Pointer = None,
        size: int = 0,
        status: Pointer = None,
        notes: Pointer = None,
        num_notes: int = 0,
    ) -> None:
        """Clear `size` counters, a status, and a short second array."""
        self._launch(size // _CLEARED + 1, None, None, counters, size, status, notes, num_notes)

    def send(self, words: tuple[int, ...], like: Tensor) -> Tensor:
        """Send int32s to the device, with no sync."""
        if len(words) > TABLE_WORDS:
            return upload(words, torch.int32, like)
        table = new_vector(like, TABLE_WORDS, torch.int32)
        self._launch(1, table, _known_table(words), None, 0, None, None, 0)
        return table


class RunningTotals:
    """Replace counts by their running totals. `triton_kernels/totals.py` describes the arguments."""

    def __init__(self) -> None:
        self._launch = Launch(totals.running_totals, num_warps=8)

    def __call__(
        self, counts: Pointer, size: int, state: Pointer, total: Pointer = None, status: Pointer = None
    ) -> None:
        share = ceil_div(size, _SUMMED * TOTALS_PROGRAMS) * _SUMMED
        self._launch(ceil_div(size, share), counts, state, total, status, size, share)
