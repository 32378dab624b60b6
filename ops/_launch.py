"""Launching kernels."""

import functools
import threading
from typing import Any

import torch
from torch import Tensor
from triton import knobs
from triton.runtime import driver

from bitwarp.triton_kernels.interpreter import INTERPRETED

_compiled: dict[tuple, Any] = {}
_compiling = threading.Lock()  # Triton's choice of assembler holds for the whole process


def runs_kernels(tensor: Tensor) -> bool:
    """Whether this input goes to the kernels. Otherwise it goes to the reference."""
    return tensor.is_cuda or INTERPRETED.value


def multiprocessors(tensor: Tensor) -> int:
    """How many the tensor's GPU has. The interpreter counts as one."""
    return _count_multiprocessors(tensor.get_device()) if tensor.is_cuda else 1


@functools.cache
def _count_multiprocessors(index: int) -> int:
    return torch.cuda.get_device_properties(index).multi_processor_count


def launch(
    kernel: Any,
    grid: int | tuple[int, int],
    *args: Any,
    num_warps: int = 4,
    maxnreg: int | None = None,
    ptxas: str | None = None,
    cooperative: bool = False,
    **constants: Any,
) -> None:
    """`kernel[grid](*args, **constants)`, in a fraction of the host time once it has been compiled.

    Triton works out which compiled kernel to run on every call. This remembers its answer under a key
    that is quicker to make. `constants` must come in the order of the kernel's parameters. `ptxas` is the
    path of an assembler to use in place of Triton's. The programs of a `cooperative` launch all run at once.
    """
    x, y = (grid, 1) if isinstance(grid, int) else grid
    if INTERPRETED.value:
        kernel[x, y](*args, **constants)
        return
    active = driver.active
    device = active.get_current_device()
    traits = [kernel.fn, device, num_warps, maxnreg, ptxas, *constants.values()]
    addresses = _lower(args, traits)
    key = tuple(traits)
    compiled = _compiled.get(key)
    if compiled is None:
        assert list(constants) == kernel.arg_names[len(args) :]
        with _compiling, knobs.nvidia.scope():
            if ptxas:
                knobs.nvidia.ptxas = knobs.nvidia.ptxas_blackwell = ptxas
            options = {"num_warps": num_warps, "maxnreg": maxnreg, "launch_cooperative_grid": cooperative}
            _compiled[key] = kernel[x, y](*args, **options, **constants)
    else:
        where = x, y, 1, active.get_current_stream(device)
        no_hooks = None, None, None
        compiled.run(
            *where, compiled.function, compiled.packed_metadata, *no_hooks, *addresses, *constants.values()
        )


def _lower(args: tuple, traits: list) -> tuple:
    """Replace tensors by their addresses, and note everything that Triton may compile a kernel for."""
    lowered = []
    for arg in args:
        if type(arg) is int:
            traits += arg == 1, arg % 16 == 0, -(1 << 31) <= arg < 1 << 31
        elif type(arg) is tuple:
            traits.append(str(len(arg)))
            arg = _lower(arg, traits)
        elif arg is None:
            traits.append(None)
        else:
            traits += arg.dtype, (arg := arg.data_ptr()) % 16 == 0
        lowered.append(arg)
    return tuple(lowered)
