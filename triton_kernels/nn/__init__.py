"""Linear layers whose bfloat16 weights are packed, and unpacked in registers on their way to the product."""
