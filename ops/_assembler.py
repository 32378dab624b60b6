"""Having Triton assemble one of our kernels with another ptxas, unseen by any kernel that isn't ours.

Triton's own setting for this holds for the whole process, and its first answer stays in the cache key of
every later kernel. So we answer in Triton's place when it looks for an assembler, and in this thread alone.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from triton import knobs
from triton.runtime import driver

_answering = threading.Lock()


@contextlib.contextmanager
def assembling_with(ptxas: str) -> Iterator[dict[str, Any]]:
    """Yields the options that the launch must add. They put this assembler in the kernel's own cache key."""
    from triton.backends.nvidia import compiler  # it is private, and only this path may depend on it

    tool, thread = knobs.NvidiaTool.from_path(ptxas), threading.get_ident()
    with _answering:
        compiler.get_ptxas_version(driver.active.get_current_target().arch)  # Triton remembers its own
        own = compiler.get_ptxas
        compiler.get_ptxas = lambda arch: tool if threading.get_ident() == thread else own(arch)
        try:
            yield {"ptx_version": compiler.ptx_get_version(tool.version)}
        finally:
            compiler.get_ptxas = own
