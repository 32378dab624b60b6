"""Launching kernels."""

import contextlib
from typing import Any

import triton
from torch import Tensor
from triton.runtime import driver

from bitwarp.ops._assembler import assembling_with
from bitwarp.triton_kernels.interpreter import INTERPRETED
from bitwarp.triton_kernels.strided import Hidden

# The quick launch calls Triton's private launcher, so it serves only the versions it has been tested with.
QUICK = triton.__version__.startswith(("3.6.", "3.7.", "3.8.", "3.9."))

_compiled: dict[tuple, Any] = {}


def runs_kernels(tensor: Tensor) -> bool:
    """Whether this input goes to the kernels. Otherwise it goes to the reference."""
    return tensor.is_cuda or INTERPRETED.value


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
        assembler: Any = assembling_with(ptxas) if ptxas else contextlib.nullcontext({})
        with assembler as assembler_options:
            compiled = kernel[x, y](
                *args,
                num_warps=num_warps,
                maxnreg=maxnreg,
                launch_cooperative_grid=cooperative,
                enable_fp_fusion=True,  # Triton's default differs between versions
                **assembler_options,
                **constants,
            )
        if QUICK:
            _compiled[key] = compiled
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
        elif type(arg) is Hidden:
            traits.append(str(len(arg)))
        elif arg is None:
            traits.append(None)
        else:
            traits += arg.dtype, (arg := arg.data_ptr()) % 16 == 0
        lowered.append(arg)
    return tuple(lowered)
