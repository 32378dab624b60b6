"""Whether `gf2` and `rabin` use `clmad`, the GPU's carry-less multiply. Results are the same either way."""

from bitwarp.ops.clmad._choice import disabled, explain, is_used

__all__ = ["disabled", "explain", "is_used"]
