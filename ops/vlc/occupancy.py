"""How much shared memory and how many registers the two decoding kernels get.

The less room a program has for its tile's bits, the more programs run at once, but a tile that doesn't fit
takes several rounds. So each kernel has a few budgets, and the data's entropy picks one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from bitwarp.ops.gpu import Multiprocessor, all_multiprocessors, multiprocessor
from bitwarp.ops.launch import Launch
from bitwarp.ops.vlc.tuning import BLOB_NEEDS, HEADROOM, MOST_REGISTERS
from bitwarp.triton_kernels.ptx import SHARED_LIMIT
from bitwarp.triton_kernels.vlc import decode, decompress, unpack_plain
from bitwarp.triton_kernels.vlc.tile import THREADS

_SHARED_OVERHEAD = 1024 + 256  # the driver's part of each program's shared memory, and Triton's


class Budget(NamedTuple):
    capacity: int
    registers: int
    programs: int


class BudgetedKernel:
    """A kernel, with the room in KiB that each budget must have, and what else a program needs."""

    def __init__(self, kernel: Any, rooms: list[int], memory: int, registers: int, **constants: Any) -> None:
        self._kernel, self._rooms, self._constants = kernel, rooms, constants
        self.memory, self.registers = memory, registers

    def budgets(self, shared: Multiprocessor) -> list[Budget]:
        """Smallest first. Each has all that is left when as many programs as possible run at once."""
        registers, found = shared.registers // THREADS.value, set()
        for room in self._rooms:
            fitting = shared.shared_memory // (_SHARED_OVERHEAD + self.memory + (room << 10))
            programs = min(fitting, registers // self.registers)
            memory = min(shared.shared_memory // programs - _SHARED_OVERHEAD, SHARED_LIMIT.value)
            capacity = (memory - self.memory) // 128 * 128
            found.add(Budget(capacity, min(registers // programs // 8 * 8, MOST_REGISTERS), programs))
        return sorted(found)

    def bind(self, like: Tensor, early: bool = False, make: type[Launch] = Launch) -> Callable[..., None]:
        """The launch, for a number of tiles, their typical size in bytes, and the kernel's arguments."""
        budgets = self.budgets(multiprocessor(like))
        at_once = budgets[-1].programs * all_multiprocessors(like)
        launches = [
            (
                capacity / HEADROOM,
                make(self._kernel, maxnreg=registers, early=early, **self._constants, CAPACITY=capacity),
            )
            for capacity, registers, _ in budgets
        ]
        untried = [launch for _, launch in launches]

        def run(tiles: int, typical_size: float, *args: Any) -> None:
            if untried:  # compile for every budget, so that other data never has to wait for the compiler
                for launch in untried.copy():
                    launch(0, *args)
                untried.clear()
            for room, launch in launches:  # noqa: B007
                if typical_size <= room and tiles > at_once:  # few tiles all run at once with the most room
                    break
            launch(tiles, *args)

        return run


STREAMS = BudgetedKernel(decode.decode_bytes, [12, 22, 29, 33], decode.SHARED_SIZE.value, registers=64)


def _for_blobs(
    kernel: Any, needs: dict[int, tuple[list[int], int]]
) -> dict[tuple[int, bool], BudgetedKernel]:
    """By width, and whether there is a base."""
    return {
        (width, based): BudgetedKernel(
            kernel,
            rooms[-1:] if based else rooms,
            unpack_plain.shared_size(width),
            registers,
            WIDTH=width,
            BASED=based,
        )
        for width, (rooms, registers) in needs.items()
        for based in (False, True)
    }


BLOBS = _for_blobs(decompress.unpack_tiles, BLOB_NEEDS)
# Rows are few, so it matters most that they all run at once.
ROWS = _for_blobs(decompress.unpack_rows, BLOB_NEEDS | {2: BLOB_NEEDS[1]})
