"""A wire that is out of step, damaged or forged is refused, and leaves the decoder as it was."""

import contextlib
import copy
import random

import pytest
import torch

from bitwarp import rabin
from bitwarp.reference import redundancy as reference
from bitwarp.reference.redundancy import HEADER, Match
from bitwarp.triton_kernels.rabin.redundancy import pieces
from support import ON_GPU, on_gpu
from traffic import as_batch, as_packets, blank_end, mixed, reference_wires

STORE = 2000
BATCHES = mixed(5, 3, 4, 300)
WIRES = reference_wires(BATCHES, STORE)


@pytest.fixture(params=[0, 5], ids=["a piece a warp", "32 pieces a warp"])
def grouping(request, monkeypatch):
    monkeypatch.setattr(pieces, "group_bits_for", lambda packets: request.param)


def decode(decoder, wire):
    return as_packets(*decoder.decode(*as_batch(wire, decoder.device)))


def after_first_batch(device):
    decoder = rabin.Decoder(STORE, device)
    assert decode(decoder, WIRES[0]) == BATCHES[0]
    return decoder


def assert_refused(decoder, wire, message):
    before = copy.deepcopy(decoder)
    with pytest.raises(ValueError, match=message):
        decode(decoder, wire)
    assert all(map(torch.equal, decoder._memory, before._memory))


def test_a_batch_out_of_step_is_refused_until_the_right_one_comes(anywhere):
    decoder, due = after_first_batch(anywhere), WIRES[1]
    assert_refused(decoder, WIRES[2], "is batch 2, but batch 1 is due: a batch was lost")
    assert_refused(decoder, WIRES[0], "is batch 0, but batch 1 is due: it came before")
    assert_refused(decoder, reference_wires([[b"other"], BATCHES[1]], STORE)[1], "another encoder")
    assert_refused(decoder, [b"\2" + due[0][1:], *due[1:]], "has format version 2")
    assert_refused(decoder, [due[0][:12], *due[1:]], "12 bytes are too few for a header")
    moved = [*due[:-2], due[-2] + due[-1][:1], due[-1][1:]]
    for wire in due[:-1], [*due, b"\0"], [*due, b""], [due[0], *due[:0:-1]], moved, due + WIRES[2]:
        assert_refused(decoder, wire, "doesn't match its checksum")
    assert [decode(decoder, wire) for wire in WIRES[1:]] == BATCHES[1:]


def test_resetting_both_ends_brings_them_back_in_step(fast_device):
    encoder, decoder = rabin.Encoder(STORE, fast_device), rabin.Decoder(STORE, fast_device)
    wires = [as_packets(*encoder.encode(*as_batch(packets, fast_device))) for packets in BATCHES]
    decode(decoder, wires[0])
    for end in encoder, decoder:
        end.reset(1)
    assert_refused(decoder, wires[2], "is batch 2, but batch 0 is due")
    assert_refused(decoder, wires[0], "another encoder or epoch")
    assert as_packets(*decoder.decode(*encoder.encode(*as_batch(BATCHES[1], fast_device)))) == BATCHES[1]
    for end in encoder, decoder:
        end.reset(0)
    for packets, expected in zip(BATCHES[::-1], reference_wires(BATCHES[::-1], STORE), strict=True):
        assert as_packets(*encoder.encode(*as_batch(packets, fast_device))) == expected
        assert decode(decoder, expected) == packets


def test_batch_numbers_wrap_and_traffic_passes_2_to_the_60(anywhere):
    encoder, decoder = rabin.Encoder(STORE, anywhere), rabin.Decoder(STORE, anywhere)
    for end in encoder, decoder:
        end._memory[-1].copy_(torch.tensor([2**32 - 1, 2**60 - 100, -5, 0]))
    for _ in range(2):
        wire = as_packets(*encoder.encode(*as_batch(BATCHES[0], anywhere)))
        assert decode(decoder, wire) == BATCHES[0]
    assert HEADER.unpack_from(wire[0])[1] == 0
    assert sum(map(len, wire)) < sum(map(len, WIRES[0])) // 2


def test_every_flipped_byte_is_refused(anywhere, interpreted):
    decoder, generator = after_first_batch(anywhere), random.Random(0)
    places = [(i, at) for i, packet in enumerate(WIRES[1]) for at in range(len(packet))]
    for i, at in generator.sample(places, 8) if interpreted else places:
        wire = list(map(bytearray, WIRES[1]))
        wire[i][at] ^= 1 << generator.randrange(8)
        assert_refused(decoder, wire, "^wire ")
    assert decode(decoder, WIRES[1]) == BATCHES[1]


@pytest.mark.sanitize
def test_a_forged_wire_gets_the_references_verdict(device, grouping):
    """Its tables are changed, and its checksum recomputed."""
    decoder, generator, verdicts = after_first_batch(device), random.Random(0), set()
    reference.Decoding(WIRES[0], end := blank_end(STORE)).remember()
    for _ in range(150 if ON_GPU else 12):
        wire, expected = list(map(bytearray, WIRES[1])), None
        packet = generator.choice(wire)
        at = min(HEADER.size * (packet is wire[0]) + generator.randrange(20), len(packet) - 1)
        packet[at : at + generator.choice([1, 1, 1, 5, 999])] = generator.choice([b"", b"\0", b"\1", b"\xff"])
        wire[0][5:13] = reference.checksum_of(wire, end.state[2]).to_bytes(8, "little")
        with contextlib.suppress(ValueError):
            expected = reference.Decoding(wire, end).packets
        if expected is None:
            assert_refused(decoder, wire, "wire is invalid")
        else:
            assert decode(copy.deepcopy(decoder), wire) == expected
        verdicts.add(expected is None)
    assert verdicts == {False, True}


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "match",
    [Match(10, 20, 0), Match(10, 20, 111), Match(10, 20, 2**40 - 1), Match(10, 10, 1), Match(1, 16_386, 1)],
    ids=str,
)
def test_a_reference_outside_the_store_or_of_a_wrong_length(anywhere, grouping, match):
    decoder, end = rabin.Decoder(100, anywhere), blank_end(100)
    reference.Decoding(first := reference.write([bytes(150)], [[]], end), end).remember()
    decode(decoder, first)
    assert_refused(decoder, reference.write([bytes(match.stop)], [[match]], end), "wire is invalid")
    assert decode(decoder, reference.write([bytes(20)], [[Match(10, 20, 110)]], end)) == [bytes(20)]


@pytest.mark.sanitize
@pytest.mark.parametrize("before", [[30], *on_gpu([1] * 2047, [3] * 5000)], ids=len)
def test_a_reference_may_reach_the_first_byte_and_no_further(anywhere, grouping, before):
    packets, decoder = [*map(bytes, before), bytes(20)], rabin.Decoder(100, anywhere)

    def wire(distance):
        matches = [Match(2, 5, 1), Match(10, 20, distance)]
        return reference.write(packets, [*[[]] * len(before), matches], blank_end(100))

    assert_refused(decoder, wire(sum(before) + 11), "wire is invalid")
    assert decode(decoder, wire(sum(before) + 10)) == packets


@pytest.mark.gpu
@pytest.mark.parametrize("at", [1, 1024, 2048, 4095, 4096])
@pytest.mark.parametrize("offset", [-1, 2**62])
def test_one_bad_offset_among_many_is_refused(device, grouping, at, offset):
    data, offsets = as_batch([b"a"] + [b""] * 4095, device)
    offsets[at] = offset
    for call in rabin.Encoder(100, device).encode, rabin.Decoder(100, device).decode:
        with pytest.raises(ValueError, match="offsets must be from 0"):
            call(data, offsets)


def test_a_decoder_needs_as_large_a_store(fast_device):
    packets = [random.Random(0).randbytes(1500)]
    wires, larger, smaller = (
        reference_wires([packets] * 2, STORE),
        *(rabin.Decoder(n, fast_device) for n in (9999, 999)),
    )
    assert [decode(larger, wire) for wire in wires] == [packets] * 2
    decode(smaller, wires[0])
    assert_refused(smaller, wires[1], "needs a larger store")


@pytest.mark.sanitize
@pytest.mark.parametrize("offsets", [[0, 50, 40], [-1, 40], [0, 2**40, 60], [101]], ids=str)
def test_bad_offsets_are_refused(anywhere, grouping, offsets):
    batch = torch.zeros(100, dtype=torch.uint8, device=anywhere), torch.tensor(offsets, device=anywhere)
    encoder = rabin.Encoder(100, anywhere)
    with pytest.raises(ValueError, match=r"^offsets must"):
        encoder.encode(*batch)
    assert not any(map(torch.any, encoder._memory))
    with pytest.raises(ValueError, match=r"^wire_offsets must"):
        rabin.Decoder(100, anywhere).decode(*batch)


def test_bad_arguments_are_refused(cpu):
    data, offsets = as_batch([b"abc"], cpu)
    encoder, decoder = rabin.Encoder(9, cpu), rabin.Decoder(9, cpu)
    for call, error, message in [
        (lambda: rabin.Encoder(0), ValueError, "store_bytes must be from 1"),
        (lambda: rabin.Decoder(1e6), TypeError, "store_bytes must be an int"),
        (lambda: encoder.encode(data.int(), offsets), TypeError, "data must have dtype"),
        (lambda: encoder.encode(b"abc", offsets), TypeError, "data must be a torch.Tensor"),
        (lambda: decoder.decode(data, offsets[:0]), ValueError, "wire_offsets must have one entry more"),
        (lambda: decoder.decode(data.to("meta"), offsets), ValueError, "wire must be on cpu"),
        (
            lambda: encoder.encode_into(data + 1, offsets[:1], data, offsets),
            ValueError,
            "wire_offsets must have shape",
        ),
        (lambda: decoder.decode_into(data, offsets + 1, data, offsets), ValueError, "must not share memory"),
    ]:
        with pytest.raises(error, match=message):
            call()
