"""Prefix codes. A code is two lists, indexed by symbol; a length of 0 means that there is no codeword."""
