"""Prefix codes: build a codebook, pack codewords into a bitstream, and read them back."""
