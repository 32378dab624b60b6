"""Large results, which go into a buffer of a guessed size. Here every input counts as large."""

import pytest
import torch

from bitwarp import vlc
from blob_kinds import KINDS, check, make
from support import ON_GPU, by_reference, gaussian, skewed_bytes

TILE = 1 << 15
SIZE = 64 * TILE + 7 if ON_GPU else TILE + 7
SYMBOLS = 4 * TILE + 7


@pytest.fixture(autouse=True)
def _guess_always(monkeypatch):
    monkeypatch.setattr("bitwarp.ops.vlc.packing.GUESSED_FROM", 1)
    monkeypatch.setattr("bitwarp.ops.vlc.encode.SAMPLED_FROM", 1)
    monkeypatch.setattr("bitwarp.ops.vlc.encode.SAMPLED_TILES", 2)


def spare_of(result):
    memory = result.new_empty(0).set_(result.untyped_storage())
    assert len(memory) <= 1.02 * len(result)
    assert not memory[len(result) :].any()
    return len(memory) - len(result)


@pytest.mark.parametrize(
    "kind",
    [kind if kind in ("bfloat16", "moved") else pytest.param(kind, marks=pytest.mark.gpu) for kind in KINDS],
)
def test_a_guess_changes_no_byte(device, kind):
    tensor, base = make(kind, 4 * TILE + 7 if ON_GPU else 999, device)
    spare_of(*check(tensor, bases=[base]))


@pytest.mark.sanitize
@pytest.mark.parametrize(("margin", "passes", "spare"), [(0.9, 2, False), (None, 1, True), (1.1, 1, False)])
def test_a_blob_after_a_low_a_good_and_a_high_guess(device, launches, monkeypatch, margin, passes, spare):
    if margin:
        monkeypatch.setattr("bitwarp.ops.vlc.guesses.GUESS_MARGIN", margin)
    weights = gaussian(SIZE, device=device)
    blob = vlc.compress(weights)
    assert (launches["pack_tiles"], launches["measure_tiles"], spare_of(blob) > 0) == (passes, 0, spare)
    vlc.compress_into(expected := blob.new_empty(vlc.compress_bound(weights)), weights)
    assert torch.equal(blob, expected[: vlc.compressed_size(expected)])


def test_large_and_small_tensors_keep_their_places_in_a_list(device, launches, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.vlc.packing.GUESSED_FROM", 170)
    check(*[gaussian(size, device=device) for size in (9, 300, 0, 200, 400)])
    assert launches["clear_spare"] == 2


@pytest.mark.sanitize
@pytest.mark.parametrize(("margin", "passes", "spare"), [(0.9, 2, False), (None, 1, True), (1.1, 1, False)])
def test_a_stream_after_a_low_a_good_and_a_high_guess(device, launches, monkeypatch, margin, passes, spare):
    if margin:
        monkeypatch.setattr("bitwarp.ops.vlc.guesses.GUESS_MARGIN", margin)
    symbols = skewed_bytes(4 * TILE, device)
    book = vlc.Codebook.from_data(symbols)
    got, expected = vlc.encode(symbols, book), by_reference(lambda s: vlc.encode(s, book.to("cpu")), symbols)
    assert (launches["pack_stream"], spare_of(got.stream) > 0) == (passes, spare)
    for part in "stream", "tile_starts", "segment_ends":
        assert torch.equal(getattr(got, part).cpu(), getattr(expected, part))


@pytest.mark.parametrize("place", [5, TILE + 5, SYMBOLS - 1])
def test_a_symbol_with_no_codeword_is_refused_whether_sampled_or_not(device, place):
    symbols = torch.zeros(SYMBOLS, dtype=torch.uint8, device=device)
    symbols[place] = 2
    with pytest.raises(ValueError, match=rf"symbols\[{place}\] = 2 has none"):
        vlc.encode(symbols, vlc.Codebook.from_counts([1, 1]).to(device))
