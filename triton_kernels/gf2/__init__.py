"""Binary-field arithmetic, on elements in two forms.

*Bitsliced*, a polynomial is a tuple of planes, each one word per thread. `transpose` converts to this form
and back. `unrolled` multiplies in small fields, and `leaves` in large ones, where `squares` is quicker.

*Packed*, a polynomial is a tuple of `limbs`, or one of the `lanes` of a word. `elements` hides which, and
`spec` is what these kernels know of their field:

    elementwise        sums, products and powers of elements
    fold               sums, dot products and polynomial values along a dimension
    matmul, erasure    constants times long rows, which a warp holds as `spans` and looks up by `nibbles`
    short_shards       the same for many short stripes, which a program joins in shared memory
    own_losses         many short stripes that each lost other shards, whose weights come from logarithms
    fragments          larger matrix products in small fields, as products of bits on the tensor cores
    elimination        ranks and solutions, in a working copy of the `rows`
    panels             the same for large matrices in small fields, by such products
    additive           the additive FFT, in a `tile` of shared memory
"""
