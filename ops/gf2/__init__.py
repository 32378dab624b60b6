"""Arithmetic in the binary fields GF(2^n)."""

from bitwarp.ops.gf2._field import Bitsliced, Field

__all__ = ["Bitsliced", "Field"]
