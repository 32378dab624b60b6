"""BLAKE3: the reference against the `blake3` package, and the kernels against that package too."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, rabin
from bitwarp.triton_kernels.rabin.blake3.tree import FEW_NODES
from support import ON_GPU, bits, byte_tensor, misaligned, random_bytes

blake3 = pytest.importorskip("blake3").blake3

KEY, FEW = bytes(range(200, 232)), FEW_NODES.value
ABOUT_BLOCKS = [*range(131), *(64 * blocks + step for blocks in range(3, 34) for step in (-1, 0, 1))]
ABOUT_LEAVES = [1024 * leaves + step for leaves in [*range(2, 19), 63, 64, 65, 72, 73] for step in (-1, 0, 1)]


def check(sizes, device, key=None, skipped=0):
    offsets = list(itertools.accumulate(sizes, initial=skipped))
    data = np.random.default_rng(len(sizes)).bytes(offsets[-1])
    got = rabin.digests(byte_tensor(data, device), torch.tensor(offsets, device=device), key)
    expected = [blake3(data[start:stop], key=key).digest() for start, stop in itertools.pairwise(offsets)]
    assert got.shape == (len(sizes), 32)
    assert [
        size for size, row, each in zip(sizes, got.cpu(), expected, strict=True) if bits(row) != each
    ] == []


@pytest.mark.sanitize
@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "keyed"])
def test_every_length_about_the_blocks_and_the_tree(anywhere, key):
    check(ABOUT_BLOCKS + ABOUT_LEAVES, anywhere, key, skipped=3)


@pytest.mark.sanitize
@pytest.mark.parametrize("leaves", [FEW, FEW + 1, 8 * FEW + 7])
def test_the_last_pass_takes_over_at_any_level(device, leaves):
    check([1024 * leaves + 1], device)
    check([1025, 1024 * (leaves - 11), 0, 9 * 1024 + 1], device, KEY)


def test_the_last_pass_takes_a_wide_level_in_parts(device, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.rabin.digests._FEW_NODES", 2048)
    check([1024 * 515, 1024 * 257 + 1], device)


@pytest.mark.parametrize("ranges", [1023, 1024])
def test_as_many_ranges_as_one_program_counts(device, ranges):
    check([3] * (ranges - 1) + [1025], device)
    with pytest.raises(ValueError, match="offsets must"):
        rabin.digests(random_bytes(ranges - 1, device), torch.arange(ranges + 1, device=device))


@pytest.mark.gpu
def test_every_length_up_to_three_leaves_and_about_the_higher_levels(device):
    check(range(3100), device)
    check(
        [
            1024 * (leaves + near) + step
            for leaves in (512, 4096, 32_768)
            for near in (-1, 0, 1, 8)
            for step in (0, 1)
        ],
        device,
    )


@pytest.mark.sanitize
@pytest.mark.parametrize("sizes", [[], [0], [0, 0], [16], [15, 2], [128]], ids=str)
def test_little_or_no_data(device, sizes):
    check(sizes, device, bytes(32))


@pytest.mark.gpu
@pytest.mark.sanitize
def test_data_that_ends_at_any_byte_of_a_vector(device):
    for size in [*range(60, 82), *range(1020, 1042)]:
        check([size - 3], device, skipped=3)


SIZES = st.integers(0, 100) | st.integers(0, 3000) | st.integers(0, 3_000_000 if ON_GPU else 9000)


@given(st.lists(SIZES, max_size=40), st.none() | st.binary(min_size=32, max_size=32), st.integers(0, 40))
def test_any_mix_of_lengths(fast_device, sizes, key, skipped):
    check(sizes, fast_device, key, skipped)


@pytest.mark.gpu
def test_many_small_ranges_around_large_ones(device):
    check([*[1, 0, 40] * 50_000, 70_000_001, *[1025] * 20_000, 9_000_000], device, KEY)


def test_into_a_buffer_at_any_address(anywhere):
    data, offsets = random_bytes(60, anywhere), torch.tensor([0, 9, 60], dtype=torch.int32, device=anywhere)
    out = misaligned(data.new_zeros(2, 32))
    assert rabin.digests_into(out, data, offsets, key=bytearray(KEY)) == Status.OK
    assert bits(out[1]) == blake3(bits(data[9:]), key=KEY).digest()


@pytest.mark.sanitize
@pytest.mark.parametrize("offsets", [[0, 5, 4, 9], [0, 10], [-(2**63), 2**63 - 1, 0], [10]], ids=str)
def test_bad_offsets(anywhere, offsets):
    data, offsets = random_bytes(9, anywhere), torch.tensor(offsets, device=anywhere)
    with pytest.raises(ValueError, match="offsets must"):
        rabin.digests(data, offsets)
    assert rabin.digests_into(data.new_empty(len(offsets) - 1, 32), data, offsets) == Status.BAD_DATA


def test_bad_keys_and_buffers():
    data, offsets = random_bytes(9, "cpu"), torch.tensor([0, 9])
    for key in b"", bytes(31), bytes(33), memoryview(bytes(128)).cast("I"):
        with pytest.raises(ValueError, match="key must be 32 bytes"):
            rabin.digests(data, offsets, key)
    for key in "x" * 32, 32, list(KEY):
        with pytest.raises(TypeError, match="key must be 32 bytes"):
            rabin.digests(data, offsets, key)
    with pytest.raises(ValueError, match=r"out must have shape \(1, 32\)"):
        rabin.digests_into(data.new_empty(32), data, offsets)
