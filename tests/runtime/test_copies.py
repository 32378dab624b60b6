"""Dense copies of strided and misaligned tensors."""

import math
import random

import pytest
import torch

from bitwarp.ops import copies
from bitwarp.ops.memory import as_bytes
from bitwarp.ops.tensors import aligned, contiguous
from support import ON_GPU

# A shape, its strides, and where it starts.
LAYOUTS = {
    "misaligned": ((17001,), (1,), 1),
    "a step": ((17002,), (2,), 0),
    "transposed": ((259, 131), (1, 259), 0),
    "few rows": ((2, 6, 3001), (18006, 1, 6), 3),
    "short rows": ((1500, 3), (8, 1), 0),
    "short matrices": ((40, 14, 32), (448, 1, 14), 0),
    "many rows": ((600, 32), (1, 600), 0),
    "expanded": ((3, 50, 70), (1, 0, 3), 0),
    "one column": ((9, 1), (5, 7), 0),
}


def view_of_noise(shape, strides, start, dtype, device):
    """It ends where its memory does."""
    count = start + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    noise = torch.randint(256, (count * dtype.itemsize,), dtype=torch.uint8, device=device)
    return noise.view(dtype).as_strided(shape, strides, start)


def check_copy(tensor):
    copy = aligned(tensor)
    assert (copy.shape, copy.dtype, copy.is_contiguous()) == (tensor.shape, tensor.dtype, True)
    assert torch.equal(as_bytes(copy), as_bytes(tensor.contiguous())), (tensor.shape, tensor.stride())


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(copies, "LEAST_ELEMENTS", 2)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_copy_has_the_same_bits(device, at_any_size, layout, dtype):
    check_copy(view_of_noise(*LAYOUTS[layout], dtype, device))


@pytest.mark.parametrize("seed", range(4))
def test_so_do_copies_of_random_views(device, at_any_size, seed):
    draw = random.Random(seed)
    for _ in range(200 if ON_GPU else 12):
        shape = [1 << 30]
        while math.prod(shape) > (1 << 24 if ON_GPU else 40_000):
            shape = draw.choices([1, 2, 3, 7, 16, 33, 64, 130, 257, 1316, 20001], k=draw.randint(1, 5))
        strides, stride = [0] * len(shape), draw.choice([1, 1, 2, 3])
        for d in draw.sample(range(len(shape)), len(shape)):
            strides[d], stride = stride, stride * shape[d] + draw.choice([0, 0, 1, 4])
        dtype = draw.choice([torch.uint8, torch.uint8, torch.int16, torch.int32, torch.complex128])
        check_copy(view_of_noise(shape, strides, draw.randrange(5), dtype, device))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [((1 << 22,), (1025,), 1), ((65537, 65539), (1, 65537), 0)])
def test_offsets_may_pass_32_bits(device, layout):
    check_copy(view_of_noise(*layout, torch.uint8, device))


def test_torch_copies_small_tensors_and_those_of_the_reference(cpu):
    assert copies.copy_by_tiles(torch.zeros(2 * copies.LEAST_ELEMENTS, dtype=torch.uint8)[::2]) is None
    assert copies.copy_by_tiles(torch.zeros(9, device="cuda" if ON_GPU else cpu)[::2]) is None


def test_what_is_dense_is_not_copied():
    whole = torch.zeros(9)
    assert aligned(whole) is whole
    assert contiguous(part := whole[1:]) is part
