"""Inputs past 2^32 bytes, where any 32-bit index wraps."""

import pytest
import torch
from torch.nn import functional

from bench.case import free_memory
from bitwarp import Status, bucket, gf2, rabin, sfft, vlc
from bitwarp.nn.weight import compressed_anyway
from support import bits, compressed, random_bytes, small_integers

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


def test_assign_and_two_passes(device):
    unit = torch.randint(1000, (PERIOD,), dtype=torch.int16, device=device)
    keys, options = unit.repeat(REPEATS // 2), {"num_buckets": 1000, "lo": 0, "hi": 999}
    ids, counts = bucket.assign(keys, **options)
    assert repeats(ids, unit.int())
    assert torch.equal(counts, unit.bincount(minlength=1000) * (REPEATS // 2))
    del ids
    result = bucket.sort(keys, **options)
    assert torch.equal(result.offsets.diff(), counts)
    assert all((part == key).all() for key, part in enumerate(result.keys.split(counts.tolist())))


def test_partition(device):
    unit = torch.randint(4, (PERIOD,), device=device)
    result = bucket.partition(unit.repeat(REPEATS // 8), num_buckets=4)
    starts = torch.arange(REPEATS // 8, device=device)[:, None] * PERIOD
    for key, part in enumerate(result.order.split(result.offsets.diff().tolist())):
        assert torch.equal(part, (starts + (unit == key).nonzero().T).flatten())


def test_rabin(device):
    unit, offsets = random_bytes(PERIOD, device), torch.arange(REPEATS + 1, device=device) * PERIOD
    result = rabin.fingerprints(unit.repeat(REPEATS), offsets)
    expected = rabin.fingerprints(unit, offsets[:2])
    assert result.offsets[-1] == REPEATS * len(expected.values)
    assert repeats(result.values, expected.values)
    assert repeats(result.positions, expected.positions)


def test_digests_chunks_and_xet(device):
    blake3, unit = pytest.importorskip("blake3").blake3, random_bytes(PERIOD, device)
    data, offsets = unit.repeat(REPEATS), torch.arange(REPEATS + 1, device=device) * PERIOD
    whole, content = blake3(), bits(unit)
    for _ in range(REPEATS):
        whole.update(content)
    assert bits(rabin.digests(data, offsets[::REPEATS])) == whole.digest()
    assert bits(rabin.digests(data, offsets)) == blake3(content).digest() * REPEATS
    assert torch.equal(
        rabin.xet_chunks(data, offsets=offsets), (offsets[:-1, None] + rabin.xet_chunks(unit)).flatten()
    )
    assert rabin.xet_hash(data) == rabin.xet_hash(data.split(1 << 30))
    assert not rabin.duplicates(data, offsets).any()


@pytest.mark.parametrize("packet_size", [1460, PERIOD * REPEATS])
def test_a_link(device, packet_size):
    """The second half repeats the first, from further back than 2^31 bytes. Then all comes from the store."""
    data = random_bytes(PERIOD * REPEATS // 2, device).repeat(2)
    offsets = torch.arange(0, len(data) + packet_size, packet_size, device=device).clamp(max=len(data))
    encoder, decoder = rabin.Encoder(len(data), device), rabin.Decoder(len(data), device)
    for most in 0.51, 0.01:
        wire = encoder.encode(data, offsets)
        assert len(wire[0]) < most * len(data)
        assert all(map(torch.equal, decoder.decode(*wire), (data, offsets)))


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
    assert repeats(field.pow(a, 11), field.pow(unit, 11))
    assert repeats(field.div(a, a), field.div(unit, unit))
    assert repeats(gf2.clmul(a, a), gf2.clmul(unit, unit))
    assert torch.equal(field.dot(a, a), field.dot(unit, unit))  # an odd number of repeats
    assert torch.equal(field.evaluate(a, one), field.sum(unit))
    assert torch.equal(gf2.ghash(unit[:16], a), gf2.ghash(unit[:16], *a.split(1 << 30)))
    shards = a[: 2 * (2**31 - 16)].view(2, -1)
    assert torch.equal(field.matmul(one.expand(2), shards), shards[0] ^ shards[1])


def test_erasure_codes(device):
    code, unit = gf2.ReedSolomon(1, 1, "cauchy"), random_bytes(PERIOD, device)
    for size in PERIOD * REPEATS, PERIOD * (REPEATS // 16 * 16):
        data = unit.repeat(1, size // PERIOD)
        assert torch.equal(code.decode(code.encode(data), [1]), data)
    code, stripe = gf2.ReedSolomon(3, 2), random_bytes(3 * PERIOD, device).view(3, -1)
    assert repeats(code.encode(stripe.repeat(REPEATS // 2, 1, 1)).flatten(), code.encode(stripe).flatten())


def test_verifying_shards(device):
    code, unit = gf2.ReedSolomon(1, 1), random_bytes(PERIOD, device)  # its parity is a copy
    for size in PERIOD * REPEATS, PERIOD * (REPEATS // 16 * 16):
        shards = unit.repeat(2, size // PERIOD)
        assert code.verify(shards)
        shards[1, -1] ^= 1
        assert not code.verify(shards)
        del shards
    stripes = unit.repeat(REPEATS // 2 + 1, 2, 1)
    stripes[-1, 0, -1] ^= 1
    assert code.verify(stripes).tolist() == [True] * (REPEATS // 2) + [False]


def test_transforms_and_systems(device):
    field, unit = gf2.Field(8), random_bytes(3907 * 256, device)
    a, rows = unit.repeat(REPEATS), unit.view(-1, 256)
    assert repeats(field.fft(a.view(-1, 256)).flatten(), field.fft(rows).flatten())
    assert repeats(field.pow(a, a), field.pow(unit, unit))
    assert repeats(field.rank(a.view(-1, 16, 16)), field.rank(rows.view(-1, 16, 16)))
    field, values = gf2.Field(32), a[: 1 << 31].view(torch.int32)
    coefficients = field.ifft(field.extend(values, 4))
    assert torch.equal(coefficients[: len(values)], field.ifft(values))
    assert not coefficients[len(values) :].any()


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


def test_vlc_with_long_codewords_and_no_index(device):
    unit = random_bytes(PERIOD, device)
    symbols = unit.repeat(REPEATS)
    book = vlc.Codebook.from_counts([1] * 16 + [100] * 240, max_length=15).to(device)
    encoded = vlc.encode(symbols, book)
    found = vlc.Encoded.from_stream(encoded.stream, book, len(symbols))
    assert torch.equal(found.tile_starts, encoded.tile_starts)
    assert torch.equal(found.segment_ends, encoded.segment_ends)
    assert repeats(vlc.decode(found, book, out=symbols.zero_()), unit)
    with pytest.raises(ValueError, match="ends early"):
        vlc.Encoded.from_stream(encoded.stream[:-1], book, len(symbols))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16])
def test_blobs(device, dtype):
    unit = (torch.randn(PERIOD, device=device).abs() * 40).to(dtype)
    tensor = unit.repeat(REPEATS // dtype.itemsize)
    assert torch.equal(vlc.decompress(vlc.compress(tensor)), tensor)


def test_sfft(device):
    unit = torch.zeros(PERIOD, dtype=torch.complex64, device=device)
    unit[[7, 999_999]] = torch.tensor([2, 1j], device=device)
    x = torch.fft.ifft(unit).repeat(2200)  # more than 2^31 samples
    result, tones = sfft.fft(x, 2, "sparse"), sfft.tones(x, 2, PERIOD, method="sparse")
    assert result.indices.tolist() == [7 * 2200, 999_999 * 2200]
    assert result.values.tolist() == pytest.approx([4400, 2200j], rel=1e-4)
    assert tones.frequencies.tolist() == pytest.approx([7, -4], rel=1e-6)
    assert tones.amplitudes.tolist() == pytest.approx([2 / PERIOD, 1 / PERIOD], rel=1e-3)


def test_dense_fft(device):
    unit, times = torch.zeros(5000, dtype=torch.complex64, device=device), 1 << 18
    unit[[7, 4999]] = torch.tensor([2, 1j], device=device)
    result = sfft.fft(torch.fft.ifft(unit).repeat(times), 2, "dense")  # more than 2^31 floats
    assert result.indices.tolist() == [7 * times, 4999 * times]
    assert result.values.tolist() == pytest.approx([2 * times, 1j * times], rel=1e-4)


def test_partition_into(device):
    unit, times = torch.randint(4, (PERIOD,), device=device), REPEATS // 8
    ids = unit.repeat(times)
    out = bucket.Partitioned(torch.empty_like(ids), (torch.empty_like(ids),), ids.new_empty(5))
    assert bucket.partition_into(out, ids, ids) == Status.OK
    assert torch.equal(out.offsets.diff(), unit.bincount() * times)
    assert torch.equal(out.payloads[0], ids[out.order])
    assert (out.payloads[0].diff() >= 0).all()
    assert (out.order.diff() <= 0).sum() == 3  # it is stable


def test_rabin_into(device):
    unit, offsets = random_bytes(PERIOD, device), torch.arange(REPEATS + 1, device=device) * PERIOD
    data, expected = unit.repeat(REPEATS), rabin.fingerprints(unit, offsets[:2], mask_bits=3)
    out = rabin.Fingerprints(
        *offsets.new_empty((2, REPEATS * len(expected.values))), torch.empty_like(offsets)
    )
    assert out.values.nbytes > 1 << 32
    assert rabin.fingerprints_into(out, data, offsets, mask_bits=3) == Status.OK
    assert repeats(out.values, expected.values)
    assert repeats(out.positions, expected.positions)

    ends, count, options = out.values, offsets.new_empty(()), {"mask_bits": 13, "min_size": 2048}
    assert rabin.chunk_into(ends, count, data, **options) == Status.OK
    assert torch.equal(ends[:count], rabin.chunk(data, **options))

    data[-1] ^= 1
    assert rabin.duplicates_into(firsts := torch.empty_like(offsets[1:]), data, offsets) == Status.OK
    assert firsts.tolist() == [0] * (REPEATS - 1) + [REPEATS - 1]


def test_vlc_into(device):
    unit = random_bytes(PERIOD, device)
    symbols, book = unit.repeat(REPEATS), vlc.Codebook.empty(256, device=device)
    assert vlc.histogram_into(counts := torch.empty_like(book.codewords), symbols) == Status.OK
    assert torch.equal(counts, unit.bincount() * REPEATS)
    assert vlc.codebook_into(book, counts) == Status.OK
    encoded = vlc.Encoded.empty(len(symbols), len(symbols), device=device)
    assert vlc.encode_into(encoded, symbols, book) == Status.OK
    assert encoded.nbits == (counts * book.lengths).sum() > 8 << 32
    assert vlc.decode_into(symbols.zero_(), encoded, book) == Status.OK
    assert repeats(symbols, unit)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16])
def test_blobs_into(device, dtype):
    unit = (torch.randn(PERIOD, device=device).abs() * 40).to(dtype)
    tensor = unit.repeat(3 * REPEATS // 2 // dtype.itemsize)
    blob = unit.new_empty(vlc.compress_bound(tensor), dtype=torch.uint8)
    assert vlc.compress_into(blob[: 1 << 32], tensor) == Status.OVERFLOW
    assert vlc.compress_into(blob, tensor) == Status.OK
    assert 1 << 32 < vlc.compressed_size(blob) < tensor.nbytes
    assert vlc.decompress_into(tensor.zero_(), blob) == Status.OK
    assert repeats(tensor, unit)


def test_compressed_linear(device):
    """The packed weight is over 2^32 bytes too, and the plain one over 2^31 values."""
    unit, copies = small_integers(1003, 4096).to(device), 800
    unit[::7, ::5] *= 2**-8
    layer = compressed(unit.repeat(copies, 1))
    assert (layer.nbytes > 1 << 32, repeats(layer.weight, unit)) == (True, True)
    for tokens in 3, 70:
        x = small_integers(tokens, 4096).to(device)
        assert torch.equal(layer(x), (x.double() @ unit.double().T).float().bfloat16().repeat(1, copies))
    x = small_integers(40, 1003).to(device)
    assert torch.equal(
        functional.pad(x, (1003 * (copies - 1), 0)) @ layer.weight, (x.double() @ unit.double()).bfloat16()
    )
    assert torch.equal(
        functional.embedding(torch.arange(-1003, 0, device=device) + 1003 * copies, layer.weight), unit
    )


def test_a_stack_of_experts(device):
    unit, experts = small_integers(1024, 4096).to(device), 800
    weight = unit.repeat(experts, 1, 1)
    weight[-1] *= 2
    stack = compressed_anyway(weight)
    del weight
    for tokens in 2, 40:
        x = small_integers(tokens, 4096).to(device)
        y, expected = x.expand(experts, -1, -1) @ stack.mT, (x.double() @ unit.double().T).bfloat16()
        assert (repeats(y[:-1].flatten(0, 1), expected), torch.equal(y[-1], 2 * expected)) == (True, True)


def test_combine(device):
    unit, count = small_integers(1003, 2048).to(device), 1003 * 1100
    slots = torch.arange(count, device=device).flip(0)[:, None].expand(-1, 2)
    assert repeats(bucket.combine(unit.repeat(1100, 1), slots), 2 * unit.flip(0))
