"""Layers whose bfloat16 weights are packed, and are unpacked on the chip, on their way to the product.

Start with `layout`, which `pack` writes and `reader` reads. `product` multiplies few tokens by what is read,
and on Hopper `batched/` multiplies many. `schedule` lets both serve a stack of experts. For the most tokens,
`unpack` writes the plain weight out instead, and cuBLAS multiplies.
"""
