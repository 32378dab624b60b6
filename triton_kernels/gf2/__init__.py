"""Bitsliced arithmetic. A polynomial is a tuple of planes, each a tensor of one word per thread."""
