"""What the kernels for packed elements know about a field when they are compiled. They call it `F`."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Spec:
    n: int
    bits: int
    """The width of a limb, which is 64, or of each of the lanes that share a 32-bit word."""
    lanes: int
    limbs: int
    run: int
    """The elements in a vector of 16 bytes: 1 if each is whole vectors, 0 if neither divides the other."""
    slack: int
    """Products are reduced with the element moved up this far, so that x^n lies just past its top."""
    ones: int
    """The element 1 in every lane."""
    tail: tuple[int, ...]
    """The limbs of the modulus, moved up likewise, without x^n."""
    inverse: int
    """Barrett's constant for one limb: x^128 div (x^64 + the top limb of `tail`), without x^64 and x^0."""
    modulus: int
    reciprocal: int
    """x^64 div the modulus, which reduces a product that fits in one limb."""
    sparse: bool
    """Whether a reduction is short enough to be unrolled for every limb."""
    clmad: bool
    reflected: bool
    """Whether memory holds each byte with its bits reversed, as in GHASH."""
