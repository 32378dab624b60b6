"""Programs on the paths that only large inputs take, for the tests of threads, streams and interrupts.

They have one size each, and need a GPU. Their families' tests compare them with the reference.
"""

import functools

import torch
from torch.nn import functional

from bitwarp import gf2, nn, sfft
from jobs import BYTE_FIELD, INPUTS, SYNCING
from support import ON_HOPPER, compressed, gaussian, random_bytes


@functools.cache
def _layers(device):
    weights = gaussian(16, 768, 1024, device=device), gaussian(16, 1024, 384, device=device)
    return compressed(gaussian(4096, 4096, device=device)), nn.CompressedExperts.from_weights(*weights)


def layers(x, ids, weights):
    linear, experts = _layers(x.device)
    return linear(x), functional.embedding(ids, linear.weight), experts(x[:, :1024], ids, weights)


def _tokens(device):
    ids = torch.randint(16, (100, 4), device=device)
    return gaussian(100, 4096, device=device), ids, torch.rand(100, 4, device=device)


def on_tensor_cores(a, triangle):
    return (
        BYTE_FIELD.matmul(a, a),
        gf2.Field(1).matmul(a, a),
        BYTE_FIELD.solve(triangle, a[:96, :40]),
        BYTE_FIELD.rank(a[:96, :96]),
    )


def _matrices(device):
    a = random_bytes(1 << 20, device).view(1024, 1024)
    return a, (a[:96, :96] | 1).triu().flip(0)


def short_stripes(data):
    code = gf2.ReedSolomon(3, 2)
    shards = torch.cat([data, code.encode(data)], 1)
    return shards, code.verify(shards), code.decode(shards[:, 1:], [1, 2, 3, 4])


def _stripes(device):
    return (random_bytes(2049 * 3 * 24, device).view(2049, 3, 24),)


def checked_tones(x):
    """The floats are rounded, as only so much of them must be the same on each run."""
    bins, tones = sfft.fft(x, 3), sfft.tones(x, 3)
    sizes = (bins.values.abs() / len(x)).round(), tones.amplitudes.round()
    return bins.indices, (tones.frequencies * len(x)).round(), *sizes, bins.is_sparse, tones.is_sparse


def tones_in_noise(x):
    return checked_tones(x)


def _tones(device, n, noise=0.0):
    spectrum = torch.zeros(n, dtype=torch.complex64, device=device)
    bins = (torch.randperm(3) + 1) * (n // 9) + torch.randint(n // 99, (3,))
    spectrum[bins] = torch.tensor([2, 3j, 4], device=device)
    return (torch.fft.ifft(spectrum, norm="forward").add_(torch.randn_like(spectrum), alpha=noise),)


KERNELS = {
    layers: {"gather_rows", *["multiply_batches", "add_splits"] * ON_HOPPER},
    on_tensor_cores: {"multiply_bits", "choose_pivots", *["multiply_blocks"] * ON_HOPPER},
    short_stripes: {"rebuild_short_shards", "verify_short_shards"},
    checked_tones: {"fold_signal", "compare"},
    tones_in_noise: {"gather_blocks", "sum_segments"},
}
"""Those that each is there for."""

ALL_INPUTS = INPUTS | {
    layers: _tokens,
    on_tensor_cores: _matrices,
    short_stripes: _stripes,
    checked_tones: functools.partial(_tones, n=1 << 24),
    tones_in_noise: functools.partial(_tones, n=1 << 26, noise=0.3),
}
ALL_SYNCING = SYNCING | {on_tensor_cores, short_stripes, checked_tones, tones_in_noise}
