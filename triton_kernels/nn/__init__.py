"""Linear layers whose bfloat16 weights are packed, and unpacked in registers on their way to the product.

Start with `layout`, which `pack` writes and `reader` reads. `product` multiplies by what is read. For many
tokens, `unpack` writes the plain weight out instead, and cuBLAS multiplies.
"""
