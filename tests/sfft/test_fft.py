import cmath
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bitwarp import sfft
from bitwarp.reference import sfft as reference
from support import on_gpu, read_wav

ERROR = {torch.complex64: 1e-4, torch.complex128: 1e-7}


def tones(n, indices, device, dtype=torch.complex64, decibels=0):
    """A signal with these bins, their magnitudes spread over `decibels`; and its spectrum."""
    spectrum = torch.zeros(n, dtype=torch.complex128, device=device)
    magnitudes = torch.logspace(0, -decibels / 20, len(indices), dtype=torch.float64)
    spectrum[indices] = torch.polar(n * magnitudes, math.tau * torch.rand_like(magnitudes)).to(device)
    return torch.fft.ifft(spectrum).to(dtype), spectrum


def scattered(n, k):
    return np.random.default_rng(torch.randint(2**31, ()).item()).choice(n, k, replace=False).tolist()


def check(x, spectrum, k, seed=0):
    result = sfft.fft(x, k, "sparse", seed=seed)
    assert (result.method, len(set(result.indices.tolist()))) == ("sparse", k)
    assert set(spectrum.nonzero().flatten().tolist()) <= set(result.indices.tolist())
    assert (result.values - spectrum[result.indices]).norm() <= ERROR[result.values.dtype] * spectrum.norm()
    assert (result.values.abs().diff() <= 1e-6 * result.values.abs().max()).all()
    assert result.residual <= ERROR[result.values.dtype] ** 2
    return result


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=12))
def test_reference_follows_the_definition_of_the_dft(samples):
    n = len(samples)
    spectrum = [
        sum(x * cmath.exp(-1j * math.tau * f * t / n) for t, x in enumerate(samples)) for f in range(n)
    ]
    indices, values, residual = reference.fft(np.array(samples), 2)
    assert values == pytest.approx([spectrum[i] for i in indices], abs=1e-9)
    assert abs(values) == pytest.approx(sorted(map(abs, spectrum))[:-3:-1], abs=1e-9)
    energy = n * sum(x * x for x in samples)  # Parseval
    assert residual * energy == pytest.approx(energy - sum(abs(values) ** 2), abs=1e-6)


@pytest.mark.parametrize("dtype", ERROR)
@pytest.mark.parametrize("n", [1 << 16, 100_003])
def test_scattered_tones(device, n, dtype):
    check(*tones(n, scattered(n, 16), device, dtype, decibels=60), 16)


@settings(max_examples=3)
@given(st.integers(1, 50_000), st.integers(1, 12), st.integers(0, 2**63 - 1))
def test_any_length_and_seed(device, n, k, seed):
    check(*tones(n, scattered(n, min(k, n)), device), min(k, n), seed)


def test_fewer_tones_than_asked_for(device):
    result = check(*tones(4096, [0, 2, 2048], device), 6)
    assert result.indices[3:].tolist() == [1, 3, 4]
    assert result.values[3:].tolist() == [0, 0, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ERROR)
@pytest.mark.parametrize(("n", "k"), [(10**7 + 19, 300), (3 * 5**10, 16000), (1 << 22, 65536)])
def test_other_lengths_and_more_tones(device, n, k, dtype):
    x, spectrum = tones(n, scattered(n, k), device, dtype)
    first, second = check(x, spectrum, k), check(x, spectrum, k)
    assert torch.equal(first.values, second.values)


@pytest.mark.gpu
def test_a_batch_of_more_signals_than_multiprocessors(device):
    signals, spectra = zip(*(tones(5000, scattered(5000, 4), device) for _ in range(300)), strict=True)
    result = sfft.fft(torch.stack(signals).view(2, 150, -1), 4, "sparse")
    assert ((result.to_dense().view(300, -1) - torch.stack(spectra)).abs() < 1).all()


def test_tones_in_noise(device):
    indices = scattered(1 << 16, 10)
    x = tones(1 << 16, indices, device)[0]
    result = sfft.fft(x + torch.randn_like(x), 10, "sparse")
    assert sorted(result.indices.tolist()) == sorted(indices)
    assert result.residual.item() == pytest.approx(1 / 11, rel=0.25)


def test_recorded_sine(device):
    x = read_wav("sine.wav", device)
    result = sfft.Plan(len(x), 2, x.dtype, device)(x)
    indices, values, _ = reference.fft(x.numpy(force=True), 2)
    assert sorted(result.indices.tolist()) == sorted(indices) == [len(x) // 48, len(x) - len(x) // 48]
    assert result.values.abs().tolist() == pytest.approx(abs(values), rel=1e-4)


@pytest.mark.parametrize("name", ["ao73.wav", "voice-note.wav"])
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_recordings_that_are_not_sparse_get_the_dense_answer(name, place):
    x = read_wav(name, place)
    result = sfft.fft(x, 20)
    indices, _, residual = reference.fft(x.numpy(force=True), 20)
    assert (result.method, sorted(result.indices.tolist())) == ("dense", sorted(indices))
    assert result.residual.item() == pytest.approx(residual, rel=1e-4)


def test_auto_keeps_only_a_sparse_result_that_holds_up(device, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.sfft.tuning.sparse_is_faster", lambda n, k: True)
    x = tones(4096, [5, 77], device, decibels=20)[0]
    assert sfft.fft(x, 2).method == "sparse"
    result = sfft.fft(x, 1)
    assert (result.method, result.indices.tolist()) == ("dense", [5])
    assert result.residual.item() == pytest.approx(1 / 101)
    assert sfft.fft(x, 1, tolerance=0.02).method == "sparse"


@pytest.mark.sanitize
def test_batches(anywhere):
    x = torch.stack([tones(1000, [index], anywhere)[0] for index in (7, 900)])
    result = sfft.fft(x.T.contiguous().T[:, None], 1, "sparse")
    assert (result.indices.tolist(), result.residual.shape) == ([[[7]], [[900]]], (2, 1))
    assert sfft.fft(x[:0], 3).values.shape == (0, 3)


@pytest.mark.parametrize("method", ["sparse", "dense"])
@pytest.mark.parametrize(("dtype", "scale"), [(torch.complex64, 1e30), (torch.complex128, 1e-200)])
def test_scale_does_not_matter(device, method, dtype, scale):
    x = tones(4096, [9, 300], device, dtype, decibels=20)[0] * scale
    assert sfft.fft(x, 2, "sparse").values.abs().div(scale).tolist() == pytest.approx([4096, 409.6], rel=1e-4)
    assert sfft.fft(x, 1, method).residual.item() == pytest.approx(1 / 101, rel=0.1)


def test_a_burst_that_the_probes_miss_shows_in_the_residual(device):
    x = torch.zeros(1 << 20, device=device)
    x[500_000:500_150] = torch.sin(0.3 * torch.arange(150))
    assert sfft.fft(x, 4, "sparse").residual > 0.3


def test_the_largest_of_several_close_tones(device):
    indices = scattered(1 << 14, 8)
    assert (
        sfft.fft(tones(1 << 14, indices, device, decibels=1)[0], 1, "sparse").indices.tolist() == indices[:1]
    )


def test_silence_gives_zeros(anywhere):
    result = sfft.fft(torch.zeros(999, device=anywhere), 3, "sparse")
    assert (result.indices.tolist(), result.values.tolist(), result.residual.item()) == (
        [0, 1, 2],
        [0, 0, 0],
        0,
    )


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_sample_shows(device, bad):
    x = torch.ones(999, device=device)
    x[500] = bad
    result = sfft.fft(x, 2, "sparse")
    assert result.values.isnan().all()
    assert result.residual.isnan()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", ERROR)
@pytest.mark.parametrize("bad", [math.nan, -math.nan, math.inf])
def test_a_bad_sample_shows_on_the_dense_path(device, bad, dtype):
    x = torch.ones(64, dtype=dtype, device=device)
    x[3] = bad
    result = sfft.fft(x, 4, "dense")
    assert len(set(result.indices.tolist()) & set(range(64))) == 4
    assert not result.values.isfinite().any()
    assert result.residual.isnan()


@pytest.mark.sanitize
def test_too_many_candidates_show(device):
    plan = sfft.Plan(1 << 16, 9, device=device, location_loops=2, votes=1, estimation_loops=1)
    assert plan(tones(1 << 16, scattered(1 << 16, 9), device)[0]).residual == math.inf


@pytest.mark.parametrize(
    "overrides",
    [
        {"location_loops": 5, "estimation_loops": 2, "votes": 4, "bins": 2048, "heavy_bins": 40, "rounds": 5},
        pytest.param({"bins": 1 << 17, "votes": 6}, marks=pytest.mark.gpu),
        {"prefilter": 64, "taps": 12, "edge_width": 0.25},
    ],
)
def test_overrides(device, overrides):
    indices = [3, 3 + 64, *scattered(1 << 15, 6)]
    x, spectrum = tones(1 << 15, indices, device)
    plan = sfft.Plan(1 << 15, 8, device=device, **overrides)
    assert plan.parameters.items() >= overrides.items()
    assert repr(sfft.Plan(**plan.parameters)) == repr(plan)
    assert (plan(x).to_dense() - spectrum).norm() <= 1e-4 * spectrum.norm()


def test_the_prefilter_holds_back_tones_that_cancel_in_it_for_one_round(device):
    spectrum = torch.zeros(4096, dtype=torch.complex64, device=device)
    spectrum[[5, 5 + 256, 9, 10, 11]] = torch.tensor([1, -1, 1, 1, 1j], device=device)
    options = {"device": device, "prefilter": 256, "heavy_bins": 12}
    x = torch.fft.ifft(spectrum) + 1e-6 * torch.fft.ifft(torch.arange(4096, device=device) // 20 == 1)
    first, both = (sfft.Plan(4096, 5, rounds=rounds, **options)(x) for rounds in (1, 2))
    assert first.residual.item() == pytest.approx(0.4, rel=0.2)
    assert sorted(both.indices.tolist()) == [5, 9, 10, 11, 261]


@pytest.mark.parametrize(
    ("inverse", "norm"), [(False, "ortho"), (False, "forward"), (True, None), (True, "forward")]
)
@pytest.mark.parametrize("method", ["sparse", "dense"])
def test_norms_and_directions(anywhere, method, inverse, norm):
    x = tones(999, [0, 7], anywhere)[0]
    expected = (torch.fft.ifft if inverse else torch.fft.fft)(x, norm=norm)
    result = (sfft.ifft if inverse else sfft.fft)(x, 2, method, norm=norm)
    assert (result.to_dense() - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("method", ["dense", "sparse"])
def test_the_inverse_of_a_real_signal(device, method):
    x = torch.sin(torch.arange(64, device=device) * (torch.pi / 8))
    result = sfft.ifft(x, 2, method)
    assert dict(zip(result.indices.tolist(), result.values.tolist(), strict=True)) == pytest.approx(
        {4: 0.5j, 60: -0.5j}, abs=1e-4
    )


@pytest.mark.parametrize("method", ["sparse", "dense"])
@pytest.mark.parametrize("dtype", [torch.int16, torch.uint8, *on_gpu(torch.int64, torch.uint32, torch.bool)])
def test_integers_are_transformed_as_in_numpy(anywhere, dtype, method):
    samples = torch.tensor([3, 0, 0, 100]).repeat(2, 64).to(anywhere, dtype).T.contiguous().T[0]
    result = sfft.fft(samples, 4, method)
    assert result.values.dtype == torch.complex128
    assert result.to_dense().tolist() == pytest.approx(np.fft.fft(samples.numpy(force=True)), abs=1e-3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sfft.fft(torch.ones(8), 0), ValueError, "k must be from 1 to 8, got 0"),
        (lambda: sfft.fft(torch.ones(8), 9), ValueError, "k must be from 1 to 8, got 9"),
        (lambda: sfft.fft(torch.ones(10**5), 10**5, "sparse"), ValueError, "k must be from 1 to 65536"),
        (lambda: sfft.fft(torch.ones(8).half(), 1), TypeError, "x must have dtype .* got torch.float16"),
        (lambda: sfft.fft(torch.ones(()), 1), ValueError, "x must have at least one dimension"),
        (lambda: sfft.fft(torch.ones(0), 1), ValueError, "the length of x must be from 1"),
        (
            lambda: sfft.fft(torch.ones(8), 1, "fast"),
            ValueError,
            "method must be one of 'auto', .* got 'fast'",
        ),
        (lambda: sfft.ifft(torch.ones(8), 1, norm="none"), ValueError, "norm must be one of"),
        (lambda: sfft.fft(torch.ones(8), 1, tolerance=math.nan), ValueError, "tolerance must be from 0 to 1"),
        (lambda: sfft.tones(torch.ones(15), 1), ValueError, "x must have at least 16 samples"),
        (lambda: sfft.Plan(8, 1, device="mps"), ValueError, "device must be the CPU or a CUDA GPU"),
        (lambda: sfft.Plan(8, 1, device=1.5), ValueError, "device must name a device"),
        (lambda: sfft.tones(torch.ones(16), 1, 0), ValueError, "sample_rate must be above 0"),
        (
            lambda: sfft.Plan(8, 1, device="cpu", bins=1500),
            ValueError,
            "bins must be a power of two, got 1500",
        ),
        (lambda: sfft.Plan(8, 1, device="cpu", votes=9), ValueError, "votes must be from 1 to 8, got 9"),
        (
            lambda: sfft.Plan(8, 1, device="cpu", prefilter=3),
            ValueError,
            "prefilter must divide n = 8, got 3",
        ),
        (lambda: sfft.Plan(8, 1, torch.half, "cpu"), TypeError, "dtype must be torch.complex64 or"),
        (lambda: sfft.Plan(8, 1, torch.float32, "cpu")(torch.ones(9)), ValueError, "last dimension of 8"),
        (
            lambda: sfft.Plan(8, 1, device="cpu")(torch.ones(8)),
            TypeError,
            "x must have dtype torch.complex64",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
