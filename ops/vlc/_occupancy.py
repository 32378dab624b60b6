"""How much shared memory and how many registers the two decoding kernels get."""

from bitwarp.triton_kernels.ptx import SHARED_LIMIT
from bitwarp.triton_kernels.vlc import unpack
from bitwarp.triton_kernels.vlc.tile import THREADS

# What the programs on one of an H100's multiprocessors share: registers for each thread's place, and bytes.
_REGISTERS, _SHARED_MEMORY = 65536 // THREADS.value, 228 * 1024
_SHARED_OVERHEAD = 1024 + 256  # the driver's part of each program's shared memory, and Triton's
_HEADROOM = 1.08  # tiles vary about their typical size
_LEAST_MEMORY = unpack.shared_size(0)


def budget_for(typical_size: float, other_memory: int, least_registers: int = 64) -> tuple[int, int]:
    """Room for a tile's bits, and a cap on registers, that let as many programs as possible run at once."""
    for programs in range(_REGISTERS // least_registers, 3, -1):
        shared = min(_SHARED_MEMORY // programs - _SHARED_OVERHEAD, SHARED_LIMIT.value)
        capacity = (shared - _LEAST_MEMORY - other_memory) // 128 * 128
        if capacity >= _HEADROOM * typical_size:
            break
    return capacity, _REGISTERS // programs // 8 * 8
