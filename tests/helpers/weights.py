"""A plain layer and a compressed one with the same small weight."""

import torch
from torch.nn import Linear

from bitwarp import nn
from support import bits, small_integers

BFLOAT16 = torch.bfloat16
SHAPE = 64, 128


def twins(device):
    plain = Linear(128, 64, False, device, BFLOAT16).requires_grad_(False)
    plain.weight.copy_(small_integers(*SHAPE))
    return plain, nn.CompressedLinear.from_linear(plain)


def assert_alike(layer, plain):
    """The product is taken with a few columns of the identity, so it is exact."""
    x = torch.eye(128, dtype=plain.weight.dtype, device=plain.weight.device)[::9]
    assert bits(layer.weight) == bits(plain.weight)
    assert torch.equal(layer(x), plain(x))


def is_compressed(layer):
    return layer.nbytes != layer.weight.nbytes
