import hashlib
import itertools
import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, rabin
from bitwarp.reference import rabin as reference
from support import RESTIC_POLY, bits, byte_tensor, data_file, on_gpu, random_bytes, restic_input


@pytest.fixture
def small_regions(monkeypatch):
    """Guesses are then often wrong."""
    monkeypatch.setattr("bitwarp.ops.rabin.chunking.CHUNKS_PER_REGION", 1)
    monkeypatch.setattr("bitwarp.ops.rabin.chunking.LEAST_REGION", 1)


def check(data, *options):
    assert rabin.chunk(data, RESTIC_POLY, *options).tolist() == reference.chunk(
        bits(data), RESTIC_POLY, *options
    )


def patchwork(sizes, device):
    """Random bytes, zeros, which hit everywhere, and a constant, which never does, in turn."""
    parts = [random_bytes(size, device) for size in sizes]
    return torch.cat([part if i % 3 == 0 else part.fill_(7 * (i % 3 - 1)) for i, part in enumerate(parts)])


def restic_case(name):
    cuts = json.loads(data_file("rabin/restic_cuts.json").read_text())
    shortest, longest, mask_bits = cuts["params"][name]
    return (
        bytes(2 << 20) if name == "chunks2" else restic_input(),
        (64, mask_bits, shortest, longest),
        cuts[name],
    )


@pytest.mark.parametrize("name", ["chunks1", "chunks2", "chunks3"])
def test_reference_cuts_as_restic_does(name):
    data, options, rows = restic_case(name)
    lengths = [row[0] for row in rows[:2]]
    assert reference.chunk(data[: sum(lengths) + 9], RESTIC_POLY, *options)[:2] == [lengths[0], sum(lengths)]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["chunks1", "chunks2", "chunks3", "chunks4"])
def test_every_cut_is_restics(device, both_paths, name):
    data, options, rows = restic_case(name)
    ends = rabin.chunk(byte_tensor(data, device), RESTIC_POLY, *options).tolist()
    chunks = [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    assert [(len(each), hashlib.sha256(each).hexdigest()) for each in chunks] == [
        (row[0], row[2]) for row in rows
    ]


@given(st.lists(st.integers(0, 500), min_size=1, max_size=5), st.integers(8, 90), st.integers(0, 200))
def test_any_sizes(device, small_regions, sizes, shortest, leeway):
    check(patchwork(sizes, device), 8, 5, shortest, shortest + leeway)


def test_long_stretches_with_no_hit_and_no_miss(device):
    check(patchwork([100, 11000, 20000, 100], device), 8, 5, 1500, 12000)


def records(seed, period, padding, size):
    """After a header, one record over and over, which ends in zeros."""
    generator = random.Random(seed)
    record = generator.randbytes(period - padding) + bytes(padding)
    return (generator.randbytes(generator.randrange(period)) + record * (size // period + 1))[:size]


@pytest.mark.sanitize
@pytest.mark.parametrize(("period", "padding"), [(7, 0), (20, 12), (37, 0), (45, 30), (400, 360)])
@pytest.mark.parametrize("seed", range(2))
def test_chains_that_never_meet(device, small_regions, seed, period, padding):
    check(byte_tensor(records(seed, period, padding, 1800), device), 8, 3, 40, 90)


@pytest.mark.sanitize
@pytest.mark.parametrize(("shortest", "period"), [(32, 64), (45, 90), (45, 900), *on_gpu((1100, 4400))])
def test_runs_down_a_column(device, monkeypatch, shortest, period):
    """Blocks that start with a few bytes leave most places in a chunk clear. One stray byte ends a run."""
    monkeypatch.setattr("bitwarp.ops.rabin.chunking.CHUNKS_PER_REGION", 3)
    monkeypatch.setattr("bitwarp.ops.rabin.chunking.LEAST_REGION", 1)
    rows = 900 if torch.device(device).type == "cuda" else 70
    data = bytearray(records(1, period, period - 5, rows * shortest + 7))
    first = reference.chunk(bytes(data), RESTIC_POLY, 4, 8, shortest, 3 * shortest)
    data[first[rows * 2 // 3] - 1] = 1
    check(byte_tensor(bytes(data), device), 4, 8, shortest, 3 * shortest)


@pytest.mark.sanitize
@pytest.mark.parametrize(("period", "gap", "shortest"), [(11, 3, 25), (13, 4, 17), (23, 5, 30)])
@pytest.mark.parametrize("is_longer", [False, True])
def test_cycles_of_chunks(device, small_regions, period, gap, shortest, is_longer):
    """Each zero is a hit. Now and then, a shortest chunk loses its hit, or a longer one gets an earlier."""
    options = 1, 1, shortest, 2 * shortest
    data = bytearray((b"\1" * gap + bytes(period - gap)) * (1500 // period))
    for place in 450, 900, 1300:
        chunks = itertools.pairwise(reference.chunk(bytes(data), RESTIC_POLY, *options))
        end = next(end for start, end in chunks if start > place and (end - start > shortest) == is_longer)
        data[end - 1 - is_longer] ^= 1
    check(byte_tensor(bytes(data), device), *options)


def test_a_guess_that_is_not_the_first_cut_of_its_region(device, small_regions):
    """From 20, the cuts are 40, 60 and 80. From 43, they pass the border at 52 and go to 80."""
    for shift in range(26):
        data = bytearray(b"\1" * 140)
        for end in 20, 40, 60, 80, 43:
            data[end + shift - 1] = 0
        data[shift - 1] = 0
        check(byte_tensor(bytes(data), device), 1, 1, 20, 50)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("period", "padding"),
    [(100, 0), (512, 0), (1500, 0), (1024, 500), (1500, 1400), (2048, 2000), (1 << 16, 15 << 12)],
)
def test_chains_that_never_meet_in_thousands_of_regions(device, small_regions, period, padding):
    check(byte_tensor(records(period, period, padding, 3_000_000), device), 16, 7, 512, 4096)


@pytest.mark.gpu
@pytest.mark.parametrize(("period", "padding"), [(1500, 1400), (1500, 1480), (300, 200), (9000, 8000)])
def test_records_of_mostly_zeros_are_cut_as_in_one_region(device, monkeypatch, period, padding):
    data = byte_tensor(records(period, period, padding, 1 << 25), device)
    data[torch.arange(1, 300, device=device) ** 3] = 1
    ends = rabin.chunk(data, RESTIC_POLY, 64, 12, 4096, 65536)
    assert ends[:50].tolist() == reference.chunk(bits(data[:300_000]), RESTIC_POLY, 64, 12, 4096, 65536)[:50]
    monkeypatch.setattr("bitwarp.ops.rabin.chunking.LEAST_REGION", 1 << 40)  # whose walk passes no cycles
    assert torch.equal(ends, rabin.chunk(data, RESTIC_POLY, 64, 12, 4096, 65536))


@pytest.mark.parametrize("size", [0, 1, *on_gpu(4096, 32768)])
def test_little_data(anywhere, size):
    assert rabin.chunk(random_bytes(size, anywhere), max_size=2**63 - 1).tolist() == [size][:size]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options", [(64, 10, 256, 8192), (64, 4, 1000, 1100), (1, 0, 1, 1), (16, 20, 64, 3_000_000)]
)
def test_many_regions(device, both_paths, options):
    check(patchwork([700_001, 300_000, 400_003, 99, 70_000, 5, 200_000], device), *options)


@pytest.mark.parametrize(("capacity", "status"), [(2, Status.OVERFLOW), (3, Status.OK)])
@pytest.mark.sanitize
def test_into_stays_inside_its_buffer(anywhere, capacity, status):
    buffer, count = torch.full((4,), -1, device=anywhere), torch.tensor(0, device=anywhere)
    data = torch.zeros(250, dtype=torch.uint8, device=anywhere)
    assert rabin.chunk_into(buffer[:capacity], count, data, min_size=100) == status
    assert (int(count), buffer.tolist()) == (3, [100, 200, 250][:capacity] + [-1] * (4 - capacity))


@given(st.lists(st.integers(0, 3000), max_size=30))
def test_a_stream_is_cut_alike_however_it_is_split(fast_device, splits):
    data = bits(patchwork([1000, 700, 800, 500], "cpu"))
    options = {"poly": RESTIC_POLY, "window": 8, "mask_bits": 5, "min_size": 20, "max_size": 150}
    buffer = torch.empty(3000, dtype=torch.uint8)

    def pieces():
        for i, (start, end) in enumerate(zip([0, *sorted(splits)], [*sorted(splits), 3000], strict=True)):
            piece = buffer[: end - start].copy_(byte_tensor(data[start:end], "cpu"))
            yield [piece, data[start:end], piece.numpy()][i % 3]

    stream = list(rabin.chunk_stream(pieces(), **options, device=fast_device))
    ends = [each.start + end for each in stream for end in each.ends.tolist()]
    assert ends == reference.chunk(data, *options.values())
    assert b"".join(bits(each.data) for each in stream) == data


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"min_size": 9 << 20},
            "min_size must not exceed max_size, got min_size=9437184 and max_size=8388608",
        ),
        ({"min_size": 63}, "min_size must be at least the window of 64 bytes, got 63"),
        ({"poly": RESTIC_POLY + 1}, "poly must be irreducible"),
    ],
)
def test_bad_options(options, message):
    for function, data in (rabin.chunk, random_bytes(1, "cpu")), (rabin.chunk_stream, []):
        with pytest.raises(ValueError, match=message):
            function(data, **options)
