"""Triton kernels, as PyTorch ops, for the GPU work that isn't matrix multiplication."""

from bitwarp.ops import _publish, bucket, clmad, gf2, rabin, sfft, vlc
from bitwarp.ops._status import Status

__version__ = "1.0.0"
__all__ = ["Status", "bucket", "clmad", "gf2", "rabin", "sfft", "vlc"]

_publish.publish(Status, bucket, clmad, gf2, rabin, sfft, vlc)
