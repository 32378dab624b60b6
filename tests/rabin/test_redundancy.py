"""`Encoder` and `Decoder`: the kernels write and read the reference's wire, and it saves what it should."""

import copy
import io
import itertools
import pickle
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, rabin
from bitwarp.reference import redundancy as reference
from bitwarp.reference.redundancy import Match
from bitwarp.triton_kernels.rabin.redundancy import chains, pieces, unpack
from support import ON_GPU, ROOT, misaligned, on_gpu, random_bytes
from traffic import KINDS, as_batch, as_packets, blank_end, cut, mixed, reference_wires


def assert_as_reference(batches, store_bytes, device):
    encoder, decoder = rabin.Encoder(store_bytes, device), rabin.Decoder(store_bytes, device)
    for packets, expected in zip(batches, wires := reference_wires(batches, store_bytes), strict=True):
        wire, wire_offsets = encoder.encode(*as_batch(packets, device))
        assert (as_packets(wire, wire_offsets), wire_offsets[-1]) == (expected, len(wire))
        data, offsets = decoder.decode(wire, wire_offsets)
        assert (as_packets(data, offsets), offsets[-1]) == (packets, len(data))
    return wires


@pytest.fixture(params=[0, 2, 5], ids=["a piece a warp", "4 pieces a warp", "32 pieces a warp"])
def grouping(request, monkeypatch):
    """By itself, only a batch of many packets gives a warp several."""
    monkeypatch.setattr(pieces, "group_bits_for", lambda packets: request.param)


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_traffic(device, grouping, kind):
    assert_as_reference(KINDS[kind](), 20_000, device)


@pytest.mark.sanitize
@pytest.mark.parametrize("store_bytes", [1, 1501, *on_gpu(7, 40, 4096, 30_001)])
def test_a_store_that_wraps_or_is_smaller_than_a_batch(device, store_bytes):
    assert_as_reference(mixed(store_bytes, *((30, 8) if ON_GPU else (3, 4))), store_bytes, device)


@given(seed=st.integers(0), store_bytes=st.integers(1, 1 << 18))
def test_any_traffic_through_the_kernels(device, seed, store_bytes):
    sizes = (4, 60, 40 << seed % 10) if ON_GPU else (2, 3, 400)
    assert_as_reference(mixed(seed, *sizes), store_bytes, device)


def recut(seed, size, sizes):
    """Two batches with repeats of every kind, each of about `size` bytes, in packets of these sizes."""
    generator = random.Random(seed)
    contents = map(b"".join, mixed(seed, 2, size // 300, 400))
    return [cut(content, iter(lambda: generator.choice(sizes), None)) for content in contents]


@pytest.mark.sanitize
@pytest.mark.parametrize("sizes", [[40], [0, 1, 33, 127, 128, 129, 200], [0, *[50] * 9, 1460]], ids=len)
def test_short_packets_by_themselves_and_among_long_ones(device, grouping, sizes):
    assert_as_reference(recut(1, 100_000 if ON_GPU else 2500, sizes), 1501, device)


def test_short_packets_that_all_repeat(device, grouping):
    assert_as_reference([[bytes(40)] * (5000 if ON_GPU else 12)] * 2, 64, device)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [[40], range(201), [*range(200), 1460, 40_000]], ids=len)
def test_a_large_batch_has_the_same_wire_however_it_is_grouped(device, monkeypatch, sizes):
    data, offsets = as_batch(recut(2, 1 << 20, sizes)[0], device)
    starts = torch.arange(0, 64 * len(data), len(data), device=device)
    offsets = torch.cat([offsets[:1], (starts[:, None] + offsets[1:]).flatten()])
    data = (data ^ (torch.arange(64, device=device)[:, None] // 2).byte()).flatten()
    encoder, decoder = rabin.Encoder(1 << 26, device), rabin.Decoder(1 << 26, device)
    wires = [encoder.encode(data, offsets) for _ in range(2)]
    for wire in wires:
        assert all(map(torch.equal, decoder.decode(*wire), (data, offsets)))
    monkeypatch.setattr(pieces, "group_bits_for", lambda packets: 0)
    encoder = rabin.Encoder(1 << 26, device)
    for wire in wires:
        assert all(map(torch.equal, encoder.encode(data, offsets), wire))


@pytest.mark.parametrize("seed", range(20))
def test_any_traffic_through_the_reference(cpu, seed):
    assert_as_reference(mixed(seed, 5), random.Random(seed).randrange(1, 10_000), cpu)


def test_a_packet_with_hundreds_of_references(fast_device):
    generator = random.Random(0)
    known = generator.randbytes(200)
    packet = b"".join(known + generator.randbytes(9) for _ in range(300))
    ((_, wire),) = assert_as_reference([[known, packet]], 1000, fast_device)
    assert wire[0] == reference.WIDE
    assert len(wire) < len(packet) // 6


def any_matches(generator, traffic, held, size):
    """Append a packet of about `size` bytes with references that no encoder of ours would choose."""
    start, matches = len(traffic), []
    while len(traffic) < start + size:
        traffic += generator.randbytes(generator.choice([0, 0, 1, 90]) if traffic else 1)
        reach = min(len(traffic), held + len(traffic) - start)
        distance = generator.choice([1, min(reach, 5), reach, generator.randint(1, reach)])
        length = generator.choice([1, 7, 300, min(size, reference.LONGEST)])
        matches.append(Match(len(traffic) - start, len(traffic) - start + length, distance))
        for _ in range(length):
            traffic.append(traffic[-distance])
    return bytes(traffic[start:]), matches


@pytest.fixture(params=[None, -20, -9999], ids=["as tuned", "some linked", "all linked"])
def patience(request, monkeypatch):
    """The interpreter's programs run in order, so they never run out of it by themselves."""
    if request.param is not None:
        monkeypatch.setattr(unpack, "PATIENCE", request.param)
        monkeypatch.setattr(chains, "STRETCH_BITS", 14)


def assert_reads_any_wire(device, size, count):
    generator, traffic = random.Random(size), bytearray()
    end, decoder = blank_end(1000), rabin.Decoder(1000, device)
    for _ in range(2):
        first, pairs = len(traffic), []
        for _ in range(count):
            pairs.append(any_matches(generator, traffic, end.held + len(traffic) - first, size))
        packets, matches = zip(*pairs, strict=True)
        wire = reference.write(packets, matches, end)
        reference.Decoding(wire, end).remember()
        assert as_packets(*decoder.decode(*as_batch(wire, device))) == list(packets)


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [600, 70_000])
def test_the_decoder_reads_any_valid_wire(device, grouping, patience, size):
    assert_reads_any_wire(device, size, 6 if ON_GPU else 1 if size > 1000 else 3)


@pytest.mark.parametrize("size", [600, 70_000])
def test_the_reference_reads_any_valid_wire(cpu, size):
    assert_reads_any_wire(cpu, size, 6)


@pytest.mark.gpu
@pytest.mark.parametrize(("size", "count"), [(20, 10_000), (1400, 500)])
def test_the_decoder_reads_any_long_wire(device, grouping, patience, size, count):
    assert_reads_any_wire(device, size, count)


def test_a_wire_of_far_fewer_bytes_than_its_packets(device):
    """The decoder has guessed too little scratch."""
    batch, wire = chain(device, [16_000], 10)
    assert all(map(torch.equal, rabin.Decoder(1, device).decode(*wire), batch))


@pytest.mark.gpu
@pytest.mark.parametrize("count", [2047, 2048, 2049, 4096])
def test_damage_is_found_wherever_programs_meet(device, grouping, count):
    packets = cut(random.Random(0).randbytes(20 * count) * 2, [40] * count)
    wire, wire_offsets = rabin.Encoder(1000, device).encode(*as_batch(packets, device))
    assert as_packets(wire, wire_offsets) == reference_wires([packets], 1000)[0]
    decoder = rabin.Decoder(1000, device)
    for entry in 0, 2046, 2047, min(2048, count), count:
        for offset in -1, len(wire) + 1, 1 << 62:
            (damaged := wire_offsets.clone())[entry] = offset
            with pytest.raises(ValueError, match="wire_offsets must"):
                decoder.decode(wire, damaged)
        (damaged := wire.clone())[int(wire_offsets[entry]) - 1] ^= 1
        with pytest.raises(ValueError, match="checksum"):
            decoder.decode(damaged, wire_offsets)
    assert as_packets(*decoder.decode(wire, wire_offsets)) == packets


def chain(device, sizes, period):
    """Packets of these sizes that repeat the first, of `period` bytes, by way of each other; their wire."""
    content = random.Random(0).randbytes(period) * (sum(sizes) // period + 2)
    packets = [content[:period], *cut(content[: sum(sizes)], sizes)]
    matches = [[Match(0, len(packet), period)] if packet else [] for packet in packets[1:]]
    return as_batch(packets, device), as_batch(reference.write(packets, [[], *matches], blank_end(1)), device)


@pytest.mark.sanitize
def test_a_chain_across_stretches_into_a_larger_buffer(device, grouping, patience):
    """Packets end at the bounds of stretches, and empty ones lie there."""
    (data, offsets), wire = chain(device, [16_284, 0, 0, 16_384, 0, 30, 900, 16_384, 7, 1], 100)
    out, out_offsets = misaligned(data.new_zeros(2 * len(data))), torch.zeros_like(offsets)
    assert rabin.Decoder(1, device).decode_into(out, out_offsets, *wire) == Status.OK
    assert torch.equal(out, torch.cat([data, torch.zeros_like(data)]))
    assert torch.equal(out_offsets, offsets)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("size", "count", "period"),
    [(100, 20_000, 100), (1, 100_000, 1), (1400, 60_000, 1400), (16_384, 5000, 3)],
)
def test_a_long_chain_of_references(device, size, count, period):
    batch, wire = chain(device, [size] * count, period)
    assert all(map(torch.equal, rabin.Decoder(1, device).decode(*wire), batch))


@pytest.mark.parametrize(("kind", "most"), [(rabin.Encoder, 9), (rabin.Decoder, 7)])
def test_a_small_call_has_few_launches(device, launches, kind, most):
    end, packets = kind(99, device), [b"abc" * 50]
    if kind is rabin.Encoder:
        end.encode(*as_batch(packets, device))
    else:
        end.decode(*as_batch(reference_wires([packets], 99)[0], device))
    assert launches.total() <= most


def test_the_wire_is_as_specified():
    """Written out by hand from docs/wire-format.md, but for the checksum."""
    wire = reference.write(
        [b"abcabcabX", b"", b"Xab"], [[Match(3, 8, 3)], [], [Match(0, 1, 1), Match(1, 3, 4)]], blank_end(9)
    )
    assert wire[0][:5] + wire[0][13:] == bytes.fromhex("01 00000000 01 0300 0500 0300000000") + b"abcX"
    assert wire[1:] == [b"\0", bytes.fromhex("02 0000 0100 0100000000 0000 0300 0400000000")]
    assert reference.Decoding(wire, blank_end(9)).packets == [b"abcabcabX", b"", b"Xab"]


def test_the_checksum_is_made_of_splitmix64s_outputs():
    """The generator's first outputs from a seed of 0, as Vigna's splitmix64.c gives them."""
    first, second, third = 0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F
    assert reference.checksum_of([], 0) == first
    assert reference.checksum_of([b""], 0) == (first + third) % 2**64
    assert reference.checksum_of([], 0x9E3779B97F4A7C15) == second


def test_a_wire_and_ends_of_version_1_open_for_good(anywhere):
    saved = torch.load(ROOT / "tests" / "blobs" / "link-v1.pt", map_location=anywhere)
    *batches, last = mixed(1, 3, 3)
    decoder = rabin.Decoder(3000, anywhere)
    assert [as_packets(*decoder.decode(*wire)) for wire in saved["wires"]] == batches
    assert as_packets(*saved["decoder"].decode(*saved["encoder"].encode(*as_batch(last, anywhere)))) == last


def test_a_saved_end_of_a_later_format_is_refused():
    end = rabin.Decoder(99, "cpu")
    with pytest.raises(ValueError, match="has format version 3, and this bitwarp reads 1 to 2"):
        end.__setstate__(end.__getstate__() | {"version": 3})


def wire_size(encoder, packets):
    return len(encoder.encode(*as_batch(packets, encoder.device))[0])


@pytest.mark.parametrize("sizes", [(1460, 1460), (1000, 1000), (32, 1459), (200, 200)], ids=str)
@pytest.mark.parametrize("batches", [1, 2])
def test_content_sent_again_in_other_packets_is_saved(fast_device, sizes, batches):
    """The store holds just that content, and the packets come in another order."""
    generator = random.Random(0)
    content = generator.randbytes(1 << 22 if ON_GPU else 1 << 17)
    first = cut(content, itertools.repeat(1400))
    again = cut(content, iter(lambda: generator.randint(*sizes), None))
    generator.shuffle(again)
    encoder = rabin.Encoder(len(content), fast_device)
    if batches == 2:
        wire_size(encoder, first)
    cost = wire_size(encoder, again) if batches == 2 else wire_size(encoder, first + again) - len(content)
    assert cost < (0.3 if sizes[1] == 200 else 0.1) * len(content)


@pytest.mark.parametrize("pattern", [b"\xff", b" ", b"0123456789", bytes(range(7, 60))])
def test_runs_and_short_patterns_are_saved_though_they_have_no_hit(fast_device, pattern):
    assert wire_size(rabin.Encoder(1 << 20, fast_device), [(pattern * 1460)[:1460]] * 40) < 0.1 * 1460 * 40


@pytest.mark.parametrize("count", [1, 50])
def test_new_packets_grow_by_a_byte_each_and_a_header(fast_device, count):
    packets = cut(random.Random(0).randbytes(1460 * count), itertools.repeat(1460))
    assert wire_size(rabin.Encoder(1 << 20, fast_device), packets) == 1461 * count + 13 <= 1.01 * 1460 * count


def test_only_the_last_store_bytes_are_found(fast_device):
    old, new = (random.Random(seed).randbytes(5000) for seed in range(2))
    encoder = rabin.Encoder(7000, fast_device)
    assert [wire_size(encoder, [each]) for each in (old, new, old)] == [5014, 5014, 3023]


def test_bytes_in_no_packet_are_ignored(anywhere, grouping):
    data, offsets = random_bytes(700, anywhere).repeat(3), torch.tensor([333, 900, 1800], device=anywhere)
    wire, wire_offsets = rabin.Encoder(999, anywhere).encode(data, offsets.int())
    assert len(wire) < 750
    padded = torch.nn.functional.pad(wire, (5, 9), value=255)
    decoded = rabin.Decoder(999, anywhere).decode(padded, wire_offsets + 5)
    assert as_packets(*decoded) == as_packets(data, offsets)


def test_the_forms_with_no_sync_report_what_does_not_fit_and_forget_it(anywhere):
    (packets,) = mixed(1, 1, 3)
    (expected,), batch = reference_wires([packets], 999), as_batch(packets, anywhere)
    encoder, decoder = rabin.Encoder(999, anywhere), rabin.Decoder(999, anywhere)
    for call, source, result in (
        (encoder.encode_into, packets, expected),
        (decoder.decode_into, expected, packets),
    ):
        out, offsets = (misaligned(torch.zeros_like(each)) for each in as_batch(result, anywhere))
        assert (call(out[:-1], offsets, *as_batch(source, anywhere)), offsets[-1]) == (
            Status.OVERFLOW,
            len(out),
        )
        assert call(out, offsets, batch[0], batch[1].flip(0)) == Status.BAD_DATA
        assert call(out, offsets, *as_batch(source, anywhere)) == Status.OK
        assert as_packets(out, offsets) == result


def test_ends_can_be_copied_and_saved(fast_device):
    first, second = mixed(3, 2)
    with torch.inference_mode():
        ends = rabin.Encoder(5000, fast_device), rabin.Decoder(5000, fast_device)
    ends[1].decode(*ends[0].encode(*as_batch(first, "cpu")))
    torch.save(ends, file := io.BytesIO())
    copies = copy.deepcopy(ends), pickle.loads(pickle.dumps(ends)), torch.load(io.BytesIO(file.getvalue()))
    for encoder, decoder in *copies, ends:
        wire = encoder.encode(*as_batch(second, fast_device))
        assert as_packets(*wire) == reference_wires([first, second], 5000)[1]
        assert as_packets(*decoder.decode(*(each.cpu() for each in wire))) == second
    assert repr(ends[0]) == f"Encoder(5000, '{fast_device}')"
    ends[0]._memory[1] = ends[0]._memory[1][1:]
    with pytest.raises(ValueError, match="each part of an end must have shape"):
        pickle.loads(pickle.dumps(ends[0]))


def test_a_saved_encoders_hash_table_is_only_hints(fast_device):
    encoder, decoder = rabin.Encoder(5000, fast_device), rabin.Decoder(5000, fast_device)
    for packets in mixed(3, 3):
        assert as_packets(*decoder.decode(*encoder.encode(*as_batch(packets, fast_device)))) == packets
        _, table, _ = encoder._memory
        assert len(table.zero_()) == 5000 // 20 + 1


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "share"), [(rabin.Encoder, 1.41), (rabin.Decoder, 1.01)])
def test_memory_beyond_a_batchs(kind, share):
    before = torch.cuda.memory_allocated()
    end = kind(1 << 28)
    assert torch.cuda.memory_allocated() - before < share * end.store_bytes
