"""Helpers that several test modules share."""

import functools
import heapq
import math
import os
import random
import sys
import traceback
import wave
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import bitwarp
from bitwarp.ops import compiling, plans, register
from bitwarp.ops.threads import Task
from bitwarp.reference import polynomial

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("BITWARP_TEST_DATA", ROOT.parent / "shared" / "data"))
ON_GPU = torch.cuda.is_available() and os.environ.get("TRITON_INTERPRET") != "1"
ON_HOPPER = ON_GPU and torch.cuda.get_device_capability()[0] == 9
FAMILIES = [getattr(bitwarp, name) for name in bitwarp.__all__ if name.islower()]
RESTIC_POLY = 0x3DA3358B4DC173
FIBONACCI = [round(((1 + 5**0.5) / 2) ** i / 5**0.5) for i in range(1, 51)]


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"public test data is missing: no {name} in {DATA} (set BITWARP_TEST_DATA)")
    return DATA / name


def uninterpreted(*folders):
    """The environment of a child process that compiles its kernels, and imports from these folders first."""
    path = [*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(path)}


def use_kernels(predicate, set_attribute=setattr):
    """Choose which tensors go to the kernels. The others go to the reference, never a faster way."""
    set_attribute(compiling, "_PATIENCE", math.inf)
    set_attribute(compiling, "_SMALL", math.inf)
    set_attribute(compiling, "_spent", Counter())
    set_attribute(register, "runs_kernels", predicate)
    set_attribute(register, "is_reference_only", lambda: True)
    set_attribute(plans, "_plans", {})


def by_reference(function, *tensors):
    """What it gives on the CPU, with no kernel."""
    with pytest.MonkeyPatch.context() as patch:
        use_kernels(lambda tensor: False, patch.setattr)
        return function(*(tensor.cpu() for tensor in tensors))


def busy_workers():
    """How many of the package's threads are running a task. `threading` doesn't list them."""
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return sum(any(frame.f_code is Task._run.__code__ for frame, _ in stack) for stack in stacks)


def on_gpu(*values):
    """Parameters that would take the interpreter too long."""
    return [pytest.param(*(v if isinstance(v, tuple) else [v]), marks=pytest.mark.gpu) for v in values]


def random_elements(n, count, seed=0):
    generator = random.Random(seed)
    return [generator.getrandbits(n) for _ in range(count)]


def random_tensor(field, shape, device, seed=0):
    flat = field.tensor(random_elements(field.n, math.prod(shape), seed), device)
    return flat.view((*shape, *flat.shape[1:]))


def extreme_pairs(n, count=40):
    """Two lists of n-bit values: every pair of four extremes, and random ones."""
    extremes = [0, 1, (1 << n) - 1, 1 << (n - 1)]
    return [x for x in extremes for _ in extremes] + random_elements(
        n, count, 1
    ), extremes * 4 + random_elements(n, count, 2)


@functools.cache
def dense_modulus(n):
    generator = random.Random(n)
    candidates = iter(lambda: 3 << (n - 1) | generator.getrandbits(n) | 1, None)
    return next(filter(polynomial.is_irreducible, candidates))


@functools.cache
def restic_input():
    """The 32 MiB that restic's tests draw from Go's lagged Fibonacci generator."""
    state = np.zeros((8 << 20) + 273, np.uint64)
    state[:607] = np.fromfile(data_file("rabin/go_rand_seed23_first607.u64le"), "<u8")
    for i in range(607, 8 << 20, 273):
        state[i : i + 273] = state[i - 607 : i - 334] + state[i - 273 : i]
    return (state[: 8 << 20] >> np.uint64(31)).astype("<u4").tobytes()


def read_wav(name, device):
    with wave.open(str(data_file(f"fft/{name}"))) as recording:
        samples = np.frombuffer(recording.readframes(recording.getnframes()), "<i2")
    return torch.tensor(samples, dtype=torch.float32, device=device)


def synthesize(n, bins, amplitudes, phases, device, real):
    time = torch.arange(n, dtype=torch.float64, device=device) / n
    x = sum(
        a * torch.exp(1j * (math.tau * f * time + p))
        for f, a, p in zip(bins, amplitudes, phases, strict=True)
    )
    return x.real.float() if real else x.cfloat()


def with_noise(x, decibels):
    return x + torch.randn_like(x) * x.norm() / math.sqrt(x.numel()) * 10 ** (-decibels / 20)


def byte_tensor(data, device):
    return torch.tensor(np.frombuffer(data, np.uint8), device=device)


def random_bytes(size, device):
    return torch.randint(256, (size,), dtype=torch.uint8, device=device)


def skewed_bytes(size, device):
    return (torch.rand(size, device=device) ** 8 * 256).byte()


def gaussian(*shape, device="cpu"):
    return (torch.randn(shape, device=device) * 0.02).bfloat16()


def small_integers(*shape):
    """In bfloat16. Sums of their products are exact in float32, and so the same in any order."""
    return (torch.randint(1, 4, shape) * (2 * torch.randint(2, shape) - 1)).bfloat16()


def compressed(weight, bias=None):
    plain = torch.nn.Linear(1, 1, device="meta")
    plain.weight, plain.bias = torch.nn.Parameter(weight), None if bias is None else torch.nn.Parameter(bias)
    return bitwarp.nn.CompressedLinear.from_linear(plain)


def huffman_cost(counts):
    """The bits that a Huffman code with no limit on its lengths takes."""
    heap, total = sorted(count for count in counts if count), 0
    while len(heap) > 1:
        merged = heapq.heappop(heap) + heapq.heappop(heap)
        heapq.heappush(heap, merged)
        total += merged
    return total


def bits(tensor):
    """A tensor's bytes, for comparisons in which NaN equals itself and -0.0 differs from 0.0."""
    flat = tensor.detach().resolve_conj().contiguous().as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).cpu().numpy().tobytes()


def misaligned(tensor):
    """An equal, contiguous tensor that starts one element into its allocation."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def strided(tensor):
    """An equal tensor with a gap after every element."""
    return tensor.new_empty((*tensor.shape, 2))[..., 0].copy_(tensor)
