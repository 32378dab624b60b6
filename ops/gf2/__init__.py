"""Arithmetic in the binary fields GF(2^n)."""

from bitwarp.ops.gf2._clmul import clmul
from bitwarp.ops.gf2._field import Field
from bitwarp.ops.gf2._hashes import ghash, polyval
from bitwarp.ops.gf2._polynomials import Bitsliced, Polynomials

__all__ = ["Bitsliced", "Field", "Polynomials", "clmul", "ghash", "polyval"]
