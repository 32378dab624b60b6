"""Inputs past 2^32 bytes, where any 32-bit index wraps."""

import pytest
import torch

from bench.case import free_memory
from bitwarp import bucket, gf2, rabin, sfft, vlc
from support import random_bytes

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("huge")]

PERIOD = 1_000_003
REPEATS = 5400  # 5 GiB in all


@pytest.fixture(autouse=True)
def _room():
    if free_memory() < 40 << 30:
        pytest.skip("needs 40 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()


def repeats(tensor, unit):
    return torch.equal(tensor.view(-1, *unit.shape), unit.expand(len(tensor) // len(unit), *unit.shape))


def test_bucket(device):
    unit = random_bytes(PERIOD, device) % 4
    result = bucket.sort(unit.repeat(REPEATS), num_buckets=4)
    assert torch.equal(result.offsets.diff(), unit.bincount() * REPEATS)
    for key, part in enumerate(result.keys.split(result.offsets.diff().tolist())):
        assert (part == key).all()


def test_rabin(device):
    unit, offsets = random_bytes(PERIOD, device), torch.arange(REPEATS + 1, device=device) * PERIOD
    result, expected = (
        rabin.fingerprints(unit.repeat(REPEATS), offsets),
        rabin.fingerprints(unit, offsets[:2]),
    )
    assert result.offsets[-1] == REPEATS * len(expected.values)
    assert repeats(result.values, expected.values)
    assert repeats(result.positions, expected.positions)


@pytest.mark.parametrize("n", [8, 128])
def test_gf2(device, n):
    field = gf2.Field(n)
    zero = field.tensor(0)
    unit = random_bytes(PERIOD * zero.nbytes, device).view(field.dtype).view(-1, *zero.shape)
    sliced = field.bitslice(torch.cat([unit] * (REPEATS // zero.nbytes)))
    assert repeats(field.unbitslice(field.mul(sliced, sliced)), field.mul(unit, unit))


def test_gf2_packed(device):
    field, unit = gf2.Field(8), random_bytes(PERIOD, device)
    a, one = unit.repeat(REPEATS - 1), field.tensor(1, device)
    assert repeats(field.square(a), field.square(unit))
    assert torch.equal(field.dot(a, a), field.dot(unit, unit))  # an odd number of repeats
    assert torch.equal(field.evaluate(a, one), field.sum(unit))
    assert torch.equal(gf2.ghash(unit[:16], a), gf2.ghash(unit[:16], *a.split(1 << 30)))
    shards = a[: 2 * (2**31 - 16)].view(2, -1)
    assert torch.equal(field.matmul(one.expand(2), shards), shards[0] ^ shards[1])


def test_chunks_and_duplicates(device):
    data = random_bytes(PERIOD, device).repeat(REPEATS)
    ends = rabin.chunk(data, mask_bits=13, min_size=2048)
    stream = rabin.chunk_stream(data.split(1 << 30), mask_bits=13, min_size=2048)
    assert torch.equal(ends, torch.cat([each.start + each.ends for each in stream]))
    firsts = rabin.duplicates(data, torch.arange(REPEATS + 1, device=device) * PERIOD)
    assert firsts.tolist() == [0] * REPEATS


def test_vlc(device):
    unit = random_bytes(PERIOD, device)
    symbols = unit.repeat(REPEATS)
    book = vlc.Codebook.from_data(symbols)
    encoded = vlc.encode(symbols, book)
    assert encoded.nbits == REPEATS * vlc.encode(unit, book).nbits
    assert torch.equal(vlc.decode(encoded, book), symbols)
    assert torch.equal(vlc.decode(encoded, book, len(symbols) - PERIOD), unit)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16])
def test_blobs(device, dtype):
    unit = (torch.randn(PERIOD, device=device).abs() * 40).to(dtype)
    tensor = unit.repeat(REPEATS // dtype.itemsize)
    assert torch.equal(vlc.decompress(vlc.compress(tensor)), tensor)


def test_sfft(device):
    unit = torch.zeros(PERIOD, dtype=torch.complex64, device=device)
    unit[[7, 999_999]] = torch.tensor([2, 1j], device=device)
    result = sfft.fft(torch.fft.ifft(unit).repeat(2200), 2, "sparse")  # more than 2^31 samples
    assert result.indices.tolist() == [7 * 2200, 999_999 * 2200]
    assert result.values.tolist() == pytest.approx([4400, 2200j], rel=1e-4)
