"""Compressed layers of any shape, on any number of tokens, against cuBLAS on the plain weight."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import Linear

from bench.case import DEVICE
from bench.sweep.draw import Draw, Job
from bitwarp import nn

_LEAST = 128  # rows and columns. A layer with fewer might not shrink, and would then stay plain


def _layers(draw: Draw) -> tuple[Linear, nn.CompressedLinear, int]:
    widest = max(_LEAST, draw.size // (2 * _LEAST))
    rows, columns = draw.split("columns", widest, 4096, 576, 1001, 14336, 50257)
    has_bias = draw.trait("bias", False, True)
    plain = Linear(columns, rows * _LEAST, has_bias, DEVICE, torch.bfloat16).requires_grad_(False)
    plain.weight.normal_(0, 0.02)
    if draw.trait("weights", "Gaussian", "bursts of outliers") != "Gaussian":
        plain.weight[::16, :64] *= 1000
    _, tokens = draw.split("tokens", draw.size >> 7, 1, 7, 33, 100, 300, 640, 3000)
    return plain, nn.CompressedLinear.from_linear(plain), tokens


def _against(run: partial[Tensor], floor: partial[Tensor], weights: Tensor) -> Job:
    """Each row of `weights` makes an output, which its norm scales, as the inputs' deviation is 1."""
    bounds = 0.1 * weights.float().norm(dim=1)
    return Job(run, lambda y: bool(((y - floor()).abs() <= bounds).all()), floor)


def _product(draw: Draw) -> Job:
    plain, layer, tokens = _layers(draw)
    x = draw.lay_out(plain.weight.new_empty(tokens, plain.in_features).normal_())
    return _against(partial(layer, x), partial(plain, x), plain.weight)


def _gradient(draw: Draw) -> Job:
    plain, layer, tokens = _layers(draw)
    gradient = draw.lay_out(plain.weight.new_empty(tokens, plain.out_features).normal_())
    run, floor = (partial(torch.matmul, gradient, each.weight) for each in (layer, plain))
    return _against(run, floor, plain.weight.T)


JOBS = {"CompressedLinear": _product, "CompressedLinear's gradient": _gradient}
