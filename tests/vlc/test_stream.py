import dataclasses
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, vlc
from bitwarp.reference.vlc import codebook
from bitwarp.reference.vlc import stream as reference
from support import ON_GPU, bits, byte_tensor, data_file, misaligned, random_bytes, skewed_bytes


def book_for(symbols, max_length=11):
    """Built by the reference, which is quicker than the interpreter."""
    lengths = codebook.code_lengths(symbols.long().bincount(minlength=256).tolist(), max_length)
    return vlc.Codebook(codebook.canonical_codewords(lengths), lengths).to(symbols.device)


def check(symbols, book):
    encoded = vlc.encode(symbols, book)
    values, lengths = symbols.tolist(), book.lengths.tolist()
    starts, ends = reference.index(values, lengths)
    assert bits(encoded.stream) == reference.encode(values, book.codewords.tolist(), lengths)
    assert (encoded.nbits, encoded.tile_starts.tolist()) == (starts[-1], starts)
    assert [end % 2**16 for end in encoded.segment_ends.tolist()] == ends
    decoded = vlc.decode(encoded, book)
    assert (decoded.dtype, decoded.tolist()) == (symbols.dtype, values)
    return encoded


def test_hpack_examples(anywhere, interpreted):
    hpack = json.loads(data_file("huffman/hpack.json").read_text())
    book = vlc.Codebook(hpack["codes"], hpack["lengths"])
    for text, expected in list(hpack["examples"].items())[: 1 if interpreted else None]:
        encoded = check(byte_tensor(text.encode(), anywhere), book)
        encoded.stream[-1] |= (1 << -encoded.nbits % 8) - 1  # HPACK pads with ones
        assert bits(encoded.stream).hex() == expected


@pytest.mark.parametrize(
    "name", ["calgary/book1", "rodinia/test1024_H2.206587175259.in", "artificial/aaa.txt"]
)
def test_real_files(device, name):
    symbols = byte_tensor(data_file(f"huffman/{name}").read_bytes()[: None if ON_GPU else 20000], device)
    check(symbols, vlc.Codebook.from_data(symbols))


@pytest.mark.parametrize("size", [1, 255, 4097, 32768, 32769])
def test_sizes(anywhere, size):
    symbols = skewed_bytes(size, anywhere)
    check(symbols, book_for(symbols))


def test_swapping_bytes_gives_pavles_words(anywhere):
    """PAVLE takes symbols from the top of each 32-bit word, and fills each word of output from the top."""
    book = vlc.Codebook([0b0, 0b10, 0b110, 0b111], [1, 2, 3, 3])
    words = torch.tensor([0x00010203, 0x03030303, 0x02020100, 0x01010101], dtype=torch.int32, device=anywhere)
    stream = vlc.encode(words.view(torch.uint8).view(-1, 4).flip(1).flatten(), book).stream
    padded = torch.nn.functional.pad(stream, (0, -len(stream) % 4))
    assert padded.view(-1, 4).flip(1).view(torch.uint32).flatten().tolist() == [
        0b0_10_110_111_111_111_111_111_110_110_10_0_10,
        0b10_10_10 << 26,
    ]


def test_no_symbols():
    assert check(torch.zeros(0, dtype=torch.uint8), vlc.Codebook([0], [1])).nbits == 0


@given(st.integers(1, 32), st.lists(st.integers(0, 32), min_size=1, max_size=300))
def test_codes_of_any_length(device, longest, values):
    """Symbol i is i zeros and a one: neither canonical nor complete."""
    book = vlc.Codebook([1] * longest, range(1, longest + 1))
    check(torch.tensor(values, dtype=torch.uint8, device=device) % longest, book)


@pytest.mark.parametrize("longest", [11, 15, 32])
def test_tiles_of_nothing_but_the_longest_codewords(device, longest):
    book = vlc.Codebook([0, 2**longest - 1, 2**longest - 3], [1, longest, longest])
    check(torch.cat([torch.zeros(3), torch.randint(1, 3, (32770,))]).byte().to(device), book)


@pytest.mark.parametrize("dtype", [torch.int16, torch.uint16, torch.int64])
def test_large_alphabets(anywhere, dtype):
    size = min(torch.iinfo(dtype).max + 1, 65536)
    book = vlc.Codebook(torch.randperm(size), [17] * size)
    check(torch.cat([torch.randint(size, (300,)), torch.tensor([0, size - 1])]).to(anywhere, dtype), book)


@pytest.mark.parametrize("max_length", [11, 20])
@pytest.mark.sanitize
def test_ranges(anywhere, max_length):
    symbols = skewed_bytes(33000, anywhere)
    book = book_for(symbols, max_length)
    encoded = vlc.encode(symbols, book)
    for start, stop in [(5, 5), (512, 1024), (32700, 32999)]:
        assert torch.equal(vlc.decode(encoded, book, start, stop), symbols[start:stop])
    buffer = torch.full((40,), 7, dtype=torch.uint8, device=anywhere)
    assert vlc.decode_into(buffer[3:35], encoded, book, 256) == Status.OK
    assert buffer.tolist() == [7] * 3 + symbols[256:288].tolist() + [7] * 5


@pytest.mark.gpu
def test_tiles_of_very_different_sizes(device):
    symbols = torch.cat(
        [torch.zeros(1 << 22, dtype=torch.uint8, device=device), random_bytes(200_001, device)]
    )
    check(symbols, vlc.Codebook.from_data(symbols))


@pytest.mark.parametrize("spare", [-1, 0, 9])
@pytest.mark.sanitize
def test_encode_into_stays_inside_its_buffer(anywhere, spare):
    symbols = skewed_bytes(1001, anywhere)
    book = book_for(symbols)
    expected = vlc.encode(symbols, book)
    size = len(expected.stream)
    buffer = misaligned(symbols.new_full((size + 20,), 7)) if spare > 0 else symbols.new_full((size + 20,), 7)
    out = dataclasses.replace(vlc.Encoded.empty(1001, 0, device=anywhere), stream=buffer[: size + spare])
    assert vlc.encode_into(out, symbols, book) == (Status.OVERFLOW if spare < 0 else Status.OK)
    assert out.nbits == expected.nbits
    assert (buffer[size + min(spare, 0) :] == 7).all()
    assert spare < 0 or torch.equal(buffer[:size], expected.stream)


@pytest.mark.parametrize(
    ("dtype", "missing"), [(torch.uint8, 0), (torch.uint8, 200), (torch.int8, -1), (torch.int64, 2**32 + 1)]
)
def test_symbol_with_no_codeword(anywhere, dtype, missing):
    book = vlc.Codebook([0, 0, 1], [0, 1, 1]).to(anywhere)
    symbols = torch.tensor([1, 2, missing, 1], dtype=dtype, device=anywhere)
    assert vlc.encode(symbols[:2], book).nbits == 2
    with pytest.raises(ValueError, match=rf"symbols\[2\] = {missing} has none"):
        vlc.encode(symbols, book)
    assert (
        vlc.encode_into(vlc.Encoded.empty(4, 9, dtype=dtype, device=anywhere), symbols, book)
        == Status.BAD_DATA
    )


DAMAGES = [
    lambda e: {"stream": e.stream[:-1]},
    lambda e: {"stream": e.stream | 0xFF},
    lambda e: {"tile_starts": e.tile_starts - 2**16},
    lambda e: {"tile_starts": e.tile_starts + 2**63 - 2**16},
    lambda e: {"segment_ends": e.segment_ends - 1},
    lambda e: {"segment_ends": -e.segment_ends},
]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
@pytest.mark.parametrize("damage", [*DAMAGES, lambda e: {"num_symbols": e.num_symbols + 1}])
def test_damage_is_reported(anywhere, dtype, damage):
    book = vlc.Codebook([0b0, 0b10, 0b110], [1, 2, 3])
    encoded = vlc.encode(torch.randint(3, (300,), dtype=dtype, device=anywhere), book)
    with pytest.raises(ValueError, match="damaged, or was made with another codebook"):
        vlc.decode(dataclasses.replace(encoded, **damage(encoded)), book)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
def test_a_first_start_that_would_decode_to_other_symbols(anywhere, dtype):
    book = vlc.Codebook([0, 2, 3], [1, 2, 2])
    encoded = vlc.encode(torch.tensor([1, 2, 2], dtype=dtype, device=anywhere), book)
    assert vlc.decode(encoded, book).tolist() == [1, 2, 2]
    encoded.tile_starts[0] += 1
    with pytest.raises(ValueError, match="damaged"):
        vlc.decode(encoded, book)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
@pytest.mark.parametrize(("tile", "change"), [(1, -(2**16)), (1, 1), (2, 1), (2, -(2**16))])
def test_each_tile_start_is_checked(anywhere, dtype, tile, change):
    """In a code of one length, the segments decode from any start that is a multiple of 2^16 bits away."""
    book = vlc.Codebook(range(4), [2] * 4)
    symbols = torch.randint(4, (32768 + 300,)).tolist()
    starts, ends = map(torch.tensor, reference.index(symbols, [2] * 4))
    stream = byte_tensor(reference.encode(symbols, range(4), [2] * 4), "cpu")
    starts[tile] += change
    encoded = vlc.Encoded(stream, starts, ends.short(), len(symbols), dtype).to(anywhere)
    with pytest.raises(ValueError, match="damaged"):
        vlc.decode(encoded, book, 32768, 32770)


def test_a_range_checks_only_its_own_segments(anywhere):
    symbols = skewed_bytes(1000, anywhere)
    book = book_for(symbols)
    encoded = vlc.encode(symbols, book)
    encoded.segment_ends[2] += 1
    assert torch.equal(vlc.decode(encoded, book, 300, 310), symbols[300:310])


BOOK = vlc.Codebook([0, 1], [1, 1])
BLANK = vlc.Encoded.empty(10, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vlc.encode(torch.zeros(3), BOOK), TypeError, "symbols must have dtype"),
        (lambda: vlc.encode(torch.arange(2), [0, 1]), TypeError, "book must be of type Codebook, got list"),
        (
            lambda: vlc.encode_into(BLANK, random_bytes(9, "cpu"), BOOK),
            ValueError,
            "must number .* 10, got 9",
        ),
        (lambda: vlc.decode_into(BLANK.stream, BLANK, BOOK.to("meta")), ValueError, "book must be on cpu"),
        (lambda: vlc.decode(BLANK.stream, BOOK), TypeError, "encoded must be of type Encoded, got Tensor"),
        (lambda: vlc.decode(BLANK, BOOK, 4, 11), ValueError, "stop must be from 4 to 10, got 11"),
        (lambda: vlc.decode(BLANK, BOOK, out=BLANK.stream), ValueError, r"out must have shape \(10,\)"),
        (
            lambda: vlc.decode(dataclasses.replace(BLANK, num_symbols=999), BOOK),
            ValueError,
            "must have 4 entries",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
