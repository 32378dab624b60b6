"""The product for many tokens, on Hopper: x @ weight.T + bias, or if it is *transposed*, x @ weight + bias.

Some warps of a program unpack the weight into shared memory, while others have the tensor cores multiply it:

    packed weight --- `unpackers` ---> +------------+
                                       | the `ring` | ---> `multipliers` ---> `results` ---> y
    x ------------ copy engine ------> +------------+

One warp can't do both in time: a tile takes it about 1,200 cycles, mostly of latency, and it stands still
while its products are issued. Start with `shares`, which says who owns what. `product` has the kernel.
"""
