"""A GPU that isn't there, for child processes that don't interpret.

CPU tensors go to the kernels. Triton compiles and launches as it does for users, up to its driver. That is
replaced by one that notes each launch and runs nothing, so results are arbitrary.
"""

import sys
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaLauncher

from bitwarp.ops import gpu
from bitwarp.ops.clmad import probe, verdicts
from launches import watch_launches
from support import use_kernels

# By architecture, the KiB of shared memory on a multiprocessor, from the CUDA programming guide.
SHARED_MEMORY = {80: 164, 86: 100, 89: 100, 90: 228, 100: 228, 120: 100}
REGISTERS = 1 << 16

launches = []


class Noted(NamedTuple):
    """What Triton's C function got for one launch."""

    metadata: object
    setup: tuple
    """The grid, the stream, the function, and how to launch it."""
    hooks: tuple
    """What the hooks are told, and the two hooks."""
    args: tuple


class Launcher(CudaLauncher):
    """Triton's, but for the C function, which needs CUDA's driver."""

    arg_annotations, kernel_signature, gsan_enabled = "annotations", "signature", False

    def __init__(self, source, metadata):
        vars(self).update(metadata._asdict(), metadata=metadata)

    def launch(self, *got):
        if triton.__version__.startswith("3.6."):
            parts = got[:10], got[10:13], got[13:]
        else:
            parts = got[:8] + got[11:-1], got[8:11], got[-1]
        launches.append(Noted(self.metadata, *parts))


def pretend(architecture):
    memory = SHARED_MEMORY[architecture] << 10
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 7,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        launcher_cls=Launcher,
        utils=SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": memory - 1024},
            load_binary=lambda name, code, shared, device: (None, hash(code), 0, 0, 1024),
        ),
    )
    triton.runtime.driver.set_active(driver)
    gpu.INTERPRETER = gpu.Multiprocessor(memory, REGISTERS)
    watch_launches()
    use_kernels(lambda tensor: True)
    found, verdict = probe.Verdict(probe.find_ptxas(), ""), verdicts.verdict
    verdicts.verdict = lambda device: verdict(device) if verdicts.is_disabled.get() else found


def run_check(checks):
    """In a child process, call the function that the command line names, for the architecture that it gives.

    A check raises if something is wrong, and so does any warning.
    """
    warnings.simplefilter("error")
    pretend(int(sys.argv[2]))
    checks[sys.argv[1]]()
