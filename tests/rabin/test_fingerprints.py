import hashlib
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, clmad, rabin
from bitwarp.reference import polynomial
from bitwarp.reference import rabin as reference
from support import RESTIC_POLY, bits, byte_tensor, data_file, on_gpu, random_bytes, restic_input

PACKET_POLY = 0xBFE6B8A5BF378D83


def check(data, offsets, poly=PACKET_POLY, window=32, mask_bits=8, max_per_packet=None):
    options = (poly, window, mask_bits, max_per_packet)
    result = rabin.fingerprints(data, torch.tensor(offsets, device=data.device), *options)
    assert tuple(part.tolist() for part in result) == reference.fingerprints(bits(data), offsets, *options)
    return result


def next_irreducible(poly):
    return next(p for p in range(poly, 2 * poly) if polynomial.is_irreducible(p))


def test_reference_gives_restics_fingerprints_at_its_cuts():
    data, start = restic_input(), 0
    for length, expected, digest in json.loads(data_file("rabin/restic_cuts.json").read_text())["chunks1"][
        :-1
    ]:
        chunk = data[start : start + length]
        assert hashlib.sha256(chunk).hexdigest() == digest
        assert list(reference.slide(chunk[-100:], RESTIC_POLY, 64))[-1] == (99, int(expected, 16))
        start += length


@given(st.binary(max_size=80), st.integers(1, 40), st.sampled_from([0x11B, RESTIC_POLY, PACKET_POLY]))
def test_reference_slides_to_the_definition(data, window, poly):
    ends = range(window - 1, len(data))
    expected = [(end, reference.fingerprint(data[end + 1 - window : end + 1], poly)) for end in ends]
    assert list(reference.slide(data, poly, window)) == expected


def test_ragged_packets_across_tiles(anywhere):
    offsets = [3, *(3 + torch.randint(1460, (60,)).cumsum(0)).tolist()]
    assert len(check(random_bytes(offsets[-1] + 5, anywhere), offsets).values) > 100


@pytest.mark.parametrize(("poly", "window"), [(0x11B, 3), (PACKET_POLY, 45)])
def test_table_path(device, poly, window):
    with clmad.disabled():
        check(random_bytes(600, device), [0, 600], poly, window, 2)


@pytest.mark.gpu
def test_scratch_memory_is_small(device):
    data, offsets = random_bytes(1 << 26, device), torch.arange(0, 1 << 26, 745, device=device)
    for op in (
        lambda: rabin.fingerprints(data, offsets),
        lambda: rabin.chunk(data),
        lambda: rabin.duplicates(data, offsets),
    ):
        torch.cuda.reset_peak_memory_stats()
        result = op()
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < len(data) / 4
        del result


def test_real_text(device):
    data = byte_tensor(data_file("huffman/calgary/book1").read_bytes()[:30000], device)
    check(data, list(range(0, 30001, 1500)), RESTIC_POLY, 64, 6)


@pytest.mark.parametrize("window", [1, 7, 16, 45, 256])
def test_every_window(device, both_paths, window):
    check(random_bytes(523, device), [0, 0, 1, 257, 257, 523], window=window, mask_bits=window % 2)


@given(st.integers(8, 63), st.integers(1, 256), st.integers(2, 5), st.lists(st.integers(0, 999), min_size=1))
def test_any_polynomial_and_packets(device, both_paths, degree, window, mask_bits, offsets):
    poly = next_irreducible(1 << degree | PACKET_POLY % (1 << (degree - 1)))
    check(random_bytes(999, device), sorted(offsets), poly, window, mask_bits)


@pytest.mark.parametrize("mask_bits", [24, 25, 32, 63])
def test_wide_masks_keep_only_their_zeros(device, both_paths, mask_bits):
    data = byte_tensor(b"".join((1 << bit).to_bytes(8, "big") for bit in range(63)) + bytes(8), device)
    result = check(data, list(range(0, 513, 8)), window=8, mask_bits=mask_bits)
    assert len(result.values) == 64 - mask_bits


@pytest.mark.parametrize("cap", [0, 12])
def test_cap_keeps_the_first(anywhere, cap):
    result = check(random_bytes(900, anywhere), [0, 40, 900], mask_bits=2, max_per_packet=cap)
    assert result.offsets.diff()[1] == cap


def test_zeros_hit_everywhere(device):
    assert len(check(torch.zeros(600, dtype=torch.uint8, device=device), [0, 600]).values) == 569


@pytest.mark.parametrize(("window", "mask_bits"), [(3, 8), (45, 9), *on_gpu((16, 8), (256, 8), (64, 12))])
def test_the_scan_keeps_fingerprints_of_any_window(device, both_paths, window, mask_bits):
    """The last window of the first tile is a hit, and so is the first of the next."""
    data = random_bytes(40_000, device)
    data[32_768 - window : 32_769] = 0
    result = check(data, [0, 40_000], window=window, mask_bits=mask_bits)
    assert {32_767, 32_768} <= set(result.positions.tolist())


@pytest.mark.sanitize
def test_a_tile_with_more_hits_than_the_scan_keeps(device):
    data = random_bytes(40_000, device)
    data[20_000:20_600] = 0
    assert len(check(data, [0, 9000, 20_300, 40_000]).values) > 600


@pytest.mark.parametrize("most_rankers", [1, 2])
def test_ranks_pass_between_programs(device, monkeypatch, most_rankers):
    """Two programs rank the segments, in a launch of their own or in the one that counts."""
    monkeypatch.setattr("bitwarp.ops.rabin.fingerprints._MOST_RANKERS", most_rankers)
    offsets = [490_000, *range(520_000, 526_000, 5), 530_000]
    assert len(check(random_bytes(530_000, device), offsets, window=2).values) > 100


def test_long_runs_of_packets_without_hits(device):
    offsets = [0] * 2000 + [*range(3000, 4500), *[9000] * 3000, 12_000]
    assert check(random_bytes(12_000, device), offsets).offsets.diff().count_nonzero() == 3


@pytest.mark.parametrize(("size", "offsets"), [(0, [0]), (0, [0, 0]), (1, [0, 1]), (32768, [32000, 32768])])
def test_edges(anywhere, size, offsets):
    check(random_bytes(size, anywhere), offsets, window=1, mask_bits=2)


@pytest.mark.gpu
def test_many_packets(device, both_paths):
    offsets = [0, *torch.randint(32, 1460, (2000,)).cumsum(0).tolist(), 2_000_000]
    check(random_bytes(offsets[-1], device), offsets)


@pytest.mark.parametrize(
    ("capacity", "status"), [(10, Status.OVERFLOW), (0, Status.OVERFLOW), (500, Status.OK)]
)
@pytest.mark.sanitize
def test_into_stays_inside_its_buffers(anywhere, capacity, status):
    data, offsets = (
        random_bytes(400, anywhere),
        torch.tensor([0, 150, 400], dtype=torch.int32, device=anywhere),
    )
    expected = rabin.fingerprints(data, offsets, mask_bits=2)
    buffer = torch.full((2, 501), -1, device=anywhere)
    out = rabin.Fingerprints(*buffer[:, :capacity], torch.empty_like(expected.offsets))
    assert rabin.fingerprints_into(out, data, offsets, mask_bits=2) == status
    filled = min(capacity, len(expected.values))
    assert torch.equal(buffer[:, :filled], torch.stack(expected[:2])[:, :filled])
    assert (buffer[:, filled:] == -1).all()
    assert torch.equal(out.offsets, expected.offsets)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([0, 50, 40, 100], r"offsets must never decrease, got offsets\[2\] = 40 after 50"),
        ([0, 101], r"offsets must be from 0 to len\(data\) = 100, got offsets\[1\] = 101"),
        ([-(2**63), 2**63 - 1], r"got offsets\[0\] = -9223372036854775808"),
        ([500], r"got offsets\[0\] = 500"),
    ],
)
@pytest.mark.sanitize
def test_bad_offsets(anywhere, offsets, message):
    data, offsets = random_bytes(100, anywhere), torch.tensor(offsets, device=anywhere)
    with pytest.raises(ValueError, match=message):
        rabin.fingerprints(data, offsets)
    out = rabin.Fingerprints(offsets.new_empty(99), offsets.new_empty(99), torch.empty_like(offsets))
    assert rabin.fingerprints_into(out, data, offsets) == Status.BAD_DATA


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"poly": 0x101}, ValueError, "poly must be irreducible over GF.2., got 0x101"),
        ({"poly": 0x83}, ValueError, "poly must be a polynomial of degree 8 to 63"),
        ({"poly": 1 << 64 | 0x1B}, ValueError, "poly must be a polynomial of degree 8 to 63"),
        ({"poly": -0x11B}, ValueError, "poly must be a polynomial of degree 8 to 63"),
        ({"window": 0}, ValueError, "window must be from 1 to 256, got 0"),
        ({"poly": 0x11B, "mask_bits": 9}, ValueError, "mask_bits must be from 0 to 8, got 9"),
        ({"max_per_packet": -1}, ValueError, "max_per_packet must be from 0"),
        ({"data": torch.zeros(4)}, TypeError, "data must have dtype torch.uint8, got torch.float32"),
        ({"offsets": [0, 4]}, TypeError, "offsets must be a torch.Tensor, got list"),
        ({"offsets": torch.arange(0)}, ValueError, "offsets must have one entry more"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        rabin.fingerprints(**{"data": random_bytes(4, "cpu"), "offsets": torch.tensor([0, 4]), **options})
