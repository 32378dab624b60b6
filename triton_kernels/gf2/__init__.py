"""Binary-field arithmetic.

Bitsliced (`transpose`, `unrolled`, `blocked`): a polynomial is a tuple of planes, each one word per thread.
Packed (the rest): it is a tuple of limbs, or shares a word with its neighbours; see `elements`.
"""
