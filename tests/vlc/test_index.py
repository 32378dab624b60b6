"""Indexing streams that came without an index, and decoding bytes in long codes."""

import dataclasses
import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, vlc
from bitwarp.reference.vlc import codebook
from bitwarp.reference.vlc import stream as reference
from support import ON_GPU, byte_tensor, data_file, misaligned, on_gpu, skewed_bytes, strided
from tests.vlc.test_stream import DAMAGES

# RFC 7541, appendix C.6. The data file has those of C.4.
RFC_7541 = {
    "Mon, 21 Oct 2013 20:13:21 GMT": "d07abe941054d444a8200595040b8166e082a62d1bff",
    "https://www.example.com": "9d29ad171863c78f0b97c8e9ae82ae43d3",
    "302": "6402",
}


def encoded_by_reference(values, book, device, dtype=torch.uint8):
    lengths = book.lengths.tolist()
    stream = byte_tensor(reference.encode(values, book.codewords.tolist(), lengths), "cpu")
    starts, ends = map(torch.tensor, reference.index(values, lengths))
    return vlc.Encoded(stream, starts, ends.short(), len(values), dtype).to(device)


def assert_same_index(found, expected):
    assert found.tile_starts.tolist() == expected.tile_starts.tolist()
    assert found.segment_ends.tolist() == expected.segment_ends.tolist()


def check_index(values, book, device, spare=b""):
    expected = encoded_by_reference(values, book, device)
    stream = torch.cat([expected.stream, byte_tensor(spare, device)])
    assert_same_index(found := vlc.Encoded.from_stream(stream, book, len(values)), expected)
    return found


def random_code(generator, longest):
    """Neither canonical nor complete. It has a codeword of `longest` bits, and symbols with none."""
    leaves = [(0, 0)]
    for split in range(longest + generator.randrange(150)):
        open_leaves = [leaf for leaf in leaves if leaf[1] < longest]
        if open_leaves:
            word, size = leaves[-1] if split < longest else generator.choice(open_leaves)
            leaves.remove((word, size))
            leaves += generator.sample([(2 * word, size + 1), (2 * word + 1, size + 1)], 2)
    deepest = max(leaves, key=lambda leaf: leaf[1])
    leaves = [leaf if leaf == deepest or generator.random() < 0.8 else (0, 0) for leaf in leaves]
    return vlc.Codebook(*zip(*generator.sample(leaves, len(leaves)), strict=True))


def random_symbols(generator, book, count):
    """All are equally likely, so long codewords are common."""
    return generator.choices(book.lengths.nonzero().flatten().tolist(), k=count)


@pytest.fixture
def hpack():
    table = json.loads(data_file("huffman/hpack.json").read_text())
    return vlc.Codebook(table["codes"], table["lengths"]), RFC_7541 | table["examples"]


def test_hpack_strings(anywhere, interpreted, hpack):
    book, examples = hpack
    for text, string in list(examples.items())[: 1 if interpreted else None]:
        stream = byte_tensor(bytes.fromhex(string), anywhere)
        encoded = vlc.Encoded.from_stream(stream, book, len(text), dtype=torch.uint8)
        assert bytes(vlc.decode(encoded, book).tolist()) == text.encode()


def test_every_byte_in_hpacks_code(device, hpack):
    values = [*range(256), *range(255, -1, -1)]
    encoded = dataclasses.replace(check_index(values, hpack[0], device), dtype=torch.uint8)
    assert vlc.decode(encoded, hpack[0]).tolist() == values


def test_a_symbol_that_does_not_fit_the_dtype_is_not_valid(anywhere, hpack):
    encoded = encoded_by_reference([48, 256], hpack[0], anywhere)
    assert vlc.Encoded.from_stream(encoded.stream, hpack[0], 2).dtype == torch.int32
    with pytest.raises(ValueError, match="no valid codeword of book at bit 5, where symbol 1 of 2"):
        vlc.Encoded.from_stream(encoded.stream, hpack[0], 2, dtype=torch.uint8)
    with pytest.raises(ValueError, match="damaged"):
        vlc.decode(encoded, hpack[0])


@pytest.mark.parametrize("max_length", [15, *on_gpu(11, 12, 32)])
def test_real_text(device, max_length):
    text = data_file("huffman/calgary/book1").read_bytes()
    lengths = codebook.code_lengths([text.count(byte) for byte in range(256)], max_length)
    book = vlc.Codebook(codebook.canonical_codewords(lengths), lengths)
    values = list(text[: None if ON_GPU else 33000])
    assert vlc.decode(check_index(values, book, device), book).tolist() == values


@pytest.mark.parametrize("longest", [11, 16, 32, *on_gpu(1, 2, 7, 12, 13, 14, 15, 17, 24, 31)])
@given(seed=st.integers(0, 2**32), count=st.integers(1, 100_000 if ON_GPU else 600), spare=st.binary())
def test_any_code(device, longest, seed, count, spare):
    book = random_code(generator := random.Random(seed), longest)
    values = random_symbols(generator, book, count)
    assert vlc.decode(check_index(values, book, device, spare), book).tolist() == values


@pytest.mark.parametrize(
    ("length", "count"), [(3, 256), (8, 512), (31, 8500), *on_gpu((1, 2**20), (7, 2**21 + 1), (32, 2**16))]
)
def test_codes_that_never_fall_into_step(device, length, count):
    """With over 1,024 chunks, the tree of maps has three levels."""
    words = [0, 1] if length == 1 else [0, 1, 2**length - 1, 2**length // 3]
    book = vlc.Codebook(words, [length] * len(words))
    check_index(random_symbols(random.Random(0), book, count), book, device)


@pytest.mark.parametrize("chunk_size", [96, *on_gpu(2048)])
def test_large_chunks(device, monkeypatch, chunk_size):
    monkeypatch.setattr("bitwarp.ops.vlc.index._chunk_size", lambda *sizes: chunk_size)
    book = vlc.Codebook([0, 2**32 - 1, 0b101], [1, 32, 3])
    check_index([0] * 9 * chunk_size + [1] * chunk_size + [2, 0, 1] * chunk_size, book, device)


@pytest.mark.parametrize("size", [700, *on_gpu(65536)])
def test_large_alphabets(device, size):
    book = vlc.Codebook(torch.randperm(2**17)[:size], [17] * size)
    values = [0, size - 1, *random_symbols(random.Random(0), book, 300)]
    assert vlc.decode(check_index(values, book, device), book).tolist() == values


def test_no_symbols(anywhere):
    for spare in b"", b"\xff":
        assert check_index([], vlc.Codebook([0], [1]), anywhere, spare).nbits == 0


@pytest.mark.parametrize("view", [torch.clone, misaligned])
@pytest.mark.sanitize
def test_index_into_stays_inside_its_buffers(anywhere, view):
    book = random_code(generator := random.Random(0), 20).to(anywhere)
    expected = encoded_by_reference(random_symbols(generator, book, 900), book, anywhere)
    starts, ends = expected.tile_starts.new_full((4,), 7), expected.segment_ends.new_full((6,), 7)
    encoded = vlc.Encoded(view(expected.stream), starts[1:-1], ends[1:-1], 900, torch.uint8)
    assert vlc.index_into(dataclasses.replace(encoded, stream=encoded.stream[:-1]), book) == Status.BAD_DATA
    assert vlc.index_into(encoded, book) == Status.OK
    assert_same_index(encoded, expected)
    assert starts[[0, -1]].tolist() == ends[[0, -1]].tolist() == [7, 7]


GAPPED = vlc.Codebook([0b1, 0b01, 0b0011], [1, 2, 4])  # no codeword starts with 000 or 0010


@pytest.mark.parametrize(
    ("stream", "count", "message"),
    [
        (b"", 1, "ends early: it must hold 1 symbols, but has 0 bits"),
        (b"\xff", 2**62, "ends early"),
        (b"\x55", 5, "ends early: it must hold 5 symbols, but its 1 bytes hold 4"),
        (b"\x55" * 64, 257, "ends early.* hold 256"),  # where a chunk ends
        (b"\x55" * 31 + b"\x54", 128, "ends early.* hold 127"),  # zeros after it would be no codeword
        (b"\x55" * 32 + b"\xf9", 134, "ends early.* hold 133"),
        (b"\x00", 1, "no valid codeword of book at bit 0, where symbol 0 of 1 must start"),
        (b"\xf8", 6, "no valid codeword of book at bit 5"),
        (b"\x55" * 31 + b"\x54\x7f" + bytes(99), 300, "no valid codeword of book at bit 254, .* 127 "),
        (b"\xff" * 1100 + b"\x2f" + b"\xff" * 99, 9000, "no valid codeword of book at bit 8800,"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else "",
)
def test_bad_streams_are_refused_by_name(anywhere, stream, count, message):
    with pytest.raises(ValueError, match=message):
        vlc.Encoded.from_stream(byte_tensor(stream, anywhere), GAPPED, count)
    encoded = vlc.Encoded.empty(min(count, 9000), 0, device=anywhere)
    encoded = dataclasses.replace(encoded, stream=byte_tensor(stream, anywhere))
    assert vlc.index_into(encoded, GAPPED.to(anywhere)) == Status.BAD_DATA


def test_what_follows_the_last_symbol_is_not_checked(anywhere):
    assert check_index([1] * 127, GAPPED, anywhere, bytes(99)).nbits == 254


@pytest.mark.parametrize("longest", [14, *on_gpu(25)])
@given(seed=st.integers(0, 2**32))
def test_a_damaged_stream_gets_the_references_verdicts(device, longest, seed):
    book = random_code(generator := random.Random(seed), longest).to(device)
    encoded = encoded_by_reference(random_symbols(generator, book, 600), book, device)
    encoded.stream[generator.randrange(len(encoded.stream))] ^= generator.randrange(1, 256)
    stream, code = bytes(encoded.stream.tolist()), (book.codewords.tolist(), book.lengths.tolist())

    index, out = (encoded.tile_starts.tolist(), encoded.segment_ends.tolist()), encoded.stream.new_empty(600)
    status = vlc.decode_into(out, encoded, book)
    assert (None if status else out.tolist()) == reference.decode(stream, index, 600, range(600), *code)

    parsed, status = reference.parse(stream, 600, *code), vlc.index_into(encoded, book)
    assert status == (Status.BAD_DATA if len(parsed) < 600 else Status.OK)
    if not status:
        assert_same_index(encoded, encoded_by_reference(parsed, book, device))


@pytest.mark.parametrize("longest", [15, 32])
@pytest.mark.parametrize(
    "damage",
    [
        *DAMAGES,
        lambda e: {"stream": torch.cat([e.stream, e.stream.new_full((9,), 255)]), "num_symbols": 305},
    ],
)
@pytest.mark.sanitize
def test_damage_is_reported_in_long_codes(device, longest, damage):
    """The stream is whole bytes, so in the last case the cursor stalls just where the index says it ends."""
    book = vlc.Codebook([0b0, 0b10, 0b110 << longest - 3], [1, 2, longest])
    encoded = encoded_by_reference([0, 1, 2, 0] * 72 + [1] * 16, book, device)
    with pytest.raises(ValueError, match="damaged, or was made with another codebook"):
        vlc.decode(dataclasses.replace(encoded, **damage(encoded)), book)


@pytest.mark.gpu
def test_scratch_is_a_small_share_of_a_large_stream(device):
    symbols = skewed_bytes(1 << 27, device)
    book = vlc.Codebook.from_data(symbols, max_length=15)
    encoded = vlc.encode(symbols, book)
    torch.cuda.reset_peak_memory_stats()
    found = vlc.Encoded.from_stream(encoded.stream, book, len(symbols))
    requested = torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]
    assert requested["peak"] - requested["current"] <= 0.07 * len(encoded.stream)
    assert_same_index(found, encoded)


BLANK = vlc.Encoded.empty(300, 40)
from_stream = vlc.Encoded.from_stream


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: from_stream(b"abc", GAPPED, 1), TypeError, "stream must be"),
        (lambda: from_stream(torch.arange(9), GAPPED, 1), TypeError, "stream must have dtype"),
        (lambda: from_stream(BLANK.stream[None], GAPPED, 1), ValueError, "stream must"),
        (lambda: from_stream(BLANK.stream, [1], 1), TypeError, "book must be of type Codebook"),
        (lambda: from_stream(BLANK.stream, GAPPED, -1), ValueError, "num_symbols must be"),
        (lambda: from_stream(BLANK.stream, GAPPED, 1, dtype=torch.half), TypeError, "dtype must"),
        (lambda: vlc.index_into(BLANK.stream, GAPPED), TypeError, "encoded must be of type Encoded"),
        (lambda: vlc.index_into(BLANK, GAPPED.to("meta")), ValueError, "book must be on cpu"),
        (
            lambda: vlc.index_into(dataclasses.replace(BLANK, num_symbols=999), GAPPED),
            ValueError,
            "must have 4 entries",
        ),
        (
            lambda: vlc.index_into(
                dataclasses.replace(BLANK, tile_starts=strided(BLANK.tile_starts)), GAPPED
            ),
            ValueError,
            "tile_starts must be contiguous",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
