"""Triton kernels, as PyTorch ops, for bit-level GPU work.

Each family is a module, which loads on first use.
"""

import enum
import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from bitwarp import _saved

__version__ = "1.2.0"
__all__ = ["Status", "bucket", "clmad", "gf2", "nn", "rabin", "sfft", "vlc"]


class Status(enum.IntFlag):
    """The flags in the int32 scalar tensor that every `*_into` function returns.

    Reading one, as in `Status(int(status))`, waits for the device. With any flag set, the function
    has stayed inside its buffers, but their contents are not the answer.
    """

    OK = 0
    OVERFLOW = 1
    """The caller's buffer is too small."""
    BAD_DATA = 2
    """The input's values are invalid. The form that syncs raises `ValueError` and says how."""


_saved.let_load(Status)

if TYPE_CHECKING:
    from bitwarp import bucket, clmad, gf2, nn, rabin, sfft, vlc
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(f"module 'bitwarp' has no attribute {name!r}")
        return importlib.import_module(f"bitwarp.{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
