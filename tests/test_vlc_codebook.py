import itertools
import json
import operator

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, vlc
from bitwarp.reference.vlc import codebook as reference
from support import FIBONACCI, data_file, huffman_cost, random_bytes


def cost(counts, lengths):
    return sum(map(operator.mul, counts, lengths))


def check(book, counts):
    lengths = reference.code_lengths(counts, book.max_length)
    assert book.lengths.tolist() == lengths
    assert book.codewords.tolist() == reference.canonical_codewords(lengths)


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=30))
def test_reference_with_room_to_spare_costs_what_huffman_does(counts):
    assert cost(counts, reference.code_lengths(counts, 32)) == huffman_cost(counts)


@given(st.lists(st.sampled_from(FIBONACCI[:12]), min_size=2, max_size=7), st.integers(3, 4))
def test_reference_is_the_best_of_all_limited_codes(counts, limit):
    codes = itertools.product(range(1, limit + 1), repeat=len(counts))
    best = min(cost(counts, lengths) for lengths in codes if sum(2**-n for n in lengths) <= 1)
    lengths = reference.code_lengths(counts, limit)
    assert (cost(counts, lengths), sum(2**-n for n in lengths)) == (best, 1)
    assert max(lengths) <= limit


def test_reference_numbers_codewords_as_hpack_does():
    hpack = json.loads(data_file("huffman/hpack.json").read_text())
    assert reference.canonical_codewords(hpack["lengths"]) == hpack["codes"]


@given(st.lists(st.integers(0, 5) | st.integers(0, 2**40), min_size=1, max_size=300), st.integers(9, 32))
def test_any_counts(device, counts, max_length):
    check(vlc.Codebook.from_counts(torch.tensor(counts, device=device), max_length=max_length), counts)


@pytest.mark.parametrize("counts", [FIBONACCI, [0, 0], [0, 7, 0], [1] * 256, [2**40] * 300])
def test_extreme_counts(anywhere, counts):
    book = vlc.Codebook.from_counts(torch.tensor(counts, device=anywhere))
    check(book, counts)
    assert [length > 0 for length in book.lengths.tolist()] == [count > 0 for count in counts]


@pytest.mark.parametrize("size", [0, 1, 17, 32768, 41000])
def test_from_bytes(anywhere, size):
    symbols = random_bytes(size, anywhere) & random_bytes(size, anywhere)
    book = vlc.Codebook.from_data(symbols)
    assert (len(book), book.max_length) == (256, 11)
    check(book, symbols.bincount(minlength=256).tolist())


@pytest.mark.parametrize(("alphabet", "size"), [(700, 700), pytest.param(None, 65536, marks=pytest.mark.gpu)])
def test_from_wide_symbols(device, alphabet, size):
    symbols = (torch.rand(200_000, device=device) ** 4 * (size - 1)).int()
    check(vlc.Codebook.from_data(symbols, alphabet_size=alphabet), symbols.bincount(minlength=size).tolist())


@pytest.mark.parametrize(
    ("stray", "status"), [(0, Status.OK), (5000, Status.BAD_DATA), (-1, Status.BAD_DATA)]
)
def test_histogram_into(anywhere, stray, status):
    symbols, out = (
        torch.randint(5000, (40000,), device=anywhere),
        torch.empty(5000, dtype=torch.int64, device=anywhere),
    )
    symbols[-1] = stray
    assert vlc.histogram_into(out, symbols.short()) == status
    assert status or torch.equal(out, symbols.bincount(minlength=5000))


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1, -2, 3], r"counts must be from 0 to \d+, got counts\[1\] = -2"),
        ([1, 2**62], r"got counts\[1\] = 4611686018427387904"),
        ([1] * 5, "max_length must be at least 3 for 5 symbols, got 2"),
    ],
)
def test_bad_counts(anywhere, counts, message):
    counts = torch.tensor(counts, device=anywhere)
    with pytest.raises(ValueError, match=message):
        vlc.Codebook.from_counts(counts, max_length=2)
    out = vlc.Codebook.empty(len(counts), max_length=2, device=anywhere)
    assert vlc.codebook_into(out, counts) == Status.BAD_DATA


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vlc.Codebook([1, 0, 1], [2, 1, 1]), ValueError, "symbol 1's 0 begins symbol 0's 01"),
        (lambda: vlc.Codebook([1, 1], [1, 1]), ValueError, "codewords must be prefix-free"),
        (lambda: vlc.Codebook([4], [2]), ValueError, r"codewords\[0\] must fit in its length of 2 bits"),
        (lambda: vlc.Codebook([0], [33]), ValueError, r"lengths\[0\] must be from 0 to 32, got 33"),
        (lambda: vlc.Codebook([0], [1, 1]), ValueError, "must be equally long, got 1 and 2"),
        (lambda: vlc.Codebook([], []), ValueError, r"len\(codewords\) must be from 1 to 65536, got 0"),
        (lambda: vlc.Codebook({0: 1}, [1]), TypeError, "codewords must be a sequence of ints, got dict"),
        (lambda: vlc.Codebook.from_counts([0.5]), TypeError, r"counts\[0\] must be an int"),
        (lambda: vlc.Codebook.from_counts(torch.ones(3)), TypeError, "counts must have dtype"),
        (lambda: vlc.Codebook.from_data(torch.tensor([3, -1])), ValueError, "from 0 to 65535, got -1"),
        (lambda: vlc.Codebook.from_data(torch.tensor([65536])), ValueError, "from 0 to 65535, got 65536"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
