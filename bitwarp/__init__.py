"""Triton kernels, as PyTorch ops, for the GPU work that isn't matrix multiplication."""

import sys as _sys

from bitwarp.ops import bucket, clmad, gf2, rabin, sfft, vlc
from bitwarp.ops._status import Status

__all__ = ["Status", "bucket", "clmad", "gf2", "rabin", "sfft", "vlc"]

# Lets `from bitwarp.gf2 import Field` work as well as `from bitwarp import gf2`.
_sys.modules.update({f"bitwarp.{name}": globals()[name] for name in __all__ if name.islower()})
