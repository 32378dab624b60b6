"""Inputs of any size, on any device, for the programs in `jobs`."""

import functools

import torch

from bitwarp.ops.nn.links import link
from bitwarp.reference import nn
from support import random_bytes, skewed_bytes, small_integers


def rows(device, size=100):
    return random_bytes(size, device).int(), torch.randn(size, device=device)


def packets(device, size=200):
    return random_bytes(size, device), torch.tensor([0, size * 9 // 20, size], device=device)


def repeating_packets(device, size=200):
    data, offsets = packets(device, size)
    return data[torch.arange(size, device=device) % (size // 3 + 1)], offsets


def repeating_digests(device, size=100):
    return (random_bytes(32 * (size // 20 + 1), device).view(-1, 32).repeat(2, 1),)


def elements(device, size=50):
    return torch.randint(1 << 13, (2, size), dtype=torch.int16, device=device).unbind()


def wide_elements(device, size=50):
    return torch.randint(1 << 62, (2, size, 2), device=device).unbind()


def matrices(device, size=210):
    return torch.randint(1 << 62, (2, 3, size // 3 + 1, 2), device=device).unbind()


def shards(device, size=200):
    return random_bytes(12, device).view(3, 4), random_bytes(size // 4 * 4, device).view(4, size // 4)


def systems(device, size=200):
    """A triangle with no zero on its diagonal is invertible."""
    count = size // 1000 + 2
    a, b = random_bytes(18 * count, device).view(2, count, 3, 3)
    return (a | 1).triu().flip(1), b


def keyed_message(device, size=100):
    return random_bytes(16, device), random_bytes(size, device)


def symbols(device, size=300):
    return (skewed_bytes(size, device),)


def counted_symbols(device, size=300):
    return random_bytes(size, device), 1 + random_bytes(256, device).long()


def wide_symbols(device, size=300):
    return (3 * skewed_bytes(size, device).int(),)


def floats(device, size=300):
    return (torch.randn(size, device=device),)


def weights(device, size=300):
    return (torch.randn(size // 64 + 60, 128, device=device).bfloat16(),)


@functools.cache
def empty_lists(device):
    """They outlive any copy of the packed bytes that are linked to them."""
    return torch.full((64,), 255, dtype=torch.uint8, device=device)


def activations(device, size=300):
    """The weight needs no patch. The tokens are too few for cuBLAS."""
    packed = torch.tensor(nn.pack(small_integers(63, 126).view(torch.uint16).numpy())[0]).to(device)
    x, bias = small_integers(size // 150 % 120 + 2, 126), small_integers(63)
    return x.to(device), link(packed, empty_lists(device)), bias.to(device)


def tones(device, size=1000):
    """Three tones, on bins that lie well apart."""
    bins = (torch.randperm(3) * 8 + 1 + torch.randint(3, (3,))) * (size + 99) // 24
    angles = torch.arange(size + 99, device=device)[:, None] * bins.to(device) % (size + 99)
    waves = torch.exp(2j * torch.pi / (size + 99) * angles)
    return ((waves * torch.tensor([1, 2j, 3], device=device)).sum(1) / (size + 99),)
