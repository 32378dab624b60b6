import math

import pytest
import torch

from bitwarp import sfft
from support import read_wav


def synthesize(n, bins, amplitudes, phases, device, real):
    time = torch.arange(n, dtype=torch.float64, device=device) / n
    x = sum(
        a * torch.exp(1j * (math.tau * f * time + p))
        for f, a, p in zip(bins, amplitudes, phases, strict=True)
    )
    return x.real.float() if real else x.cfloat()


def with_noise(x, decibels):
    return x + torch.randn_like(x) * x.norm() / math.sqrt(x.numel()) * 10 ** (-decibels / 20)


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("method", ["sparse", "dense"])
def test_tones_between_bins_in_noise(anywhere, method, real):
    n, amplitudes, phases = 30_011, [4, 3, 2, 1], [0.5, -3, 2, 0]
    bins = [1000.5, 1008.7, 77.25 if real else -77.25, 0]
    x = with_noise(synthesize(n, bins, amplitudes, phases, anywhere, real), 40)
    found = sfft.tones(x, 4, sample_rate=n, method=method)
    assert found.frequencies.tolist() == pytest.approx(bins, abs=0.01)
    assert found.amplitudes.tolist() == pytest.approx(amplitudes, rel=0.01)
    assert found.phases.tolist() == pytest.approx(phases, abs=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(("n", "k"), [(1 << 24, 1), (1 << 24, 30), (40_000_003, 100)])
def test_long_signals_stay_on_the_sparse_path(device, n, k, real):
    bins = ((torch.arange(k) + 0.05 + 0.9 * torch.rand(k, dtype=torch.float64)) * (n / 2 / k)).tolist()
    x = with_noise(synthesize(n, bins, [1] * k, (math.tau * torch.rand(k)).tolist(), device, real), 40)
    found = sfft.tones(x, k, sample_rate=n)
    assert found.method == "sparse"
    assert sorted(found.frequencies.tolist()) == pytest.approx(bins, abs=0.01)


def test_the_windows_sidelobes_are_no_tones(anywhere):
    found = sfft.tones(synthesize(1000, [100.5], [1], [0], anywhere, True), 3, 1000, method="dense")
    assert found.frequencies.tolist() == [pytest.approx(100.5, abs=0.01), 0, 0]


def test_recorded_sine(anywhere):
    found = sfft.tones(read_wav("sine.wav", anywhere)[:40_010], 1, 48000, method="sparse")
    assert found.frequencies.item() == pytest.approx(1000, abs=0.01)


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
def test_silence_and_nan_in_a_batch(anywhere):
    x = torch.zeros((2, 100), device=anywhere)
    x[1, 50] = math.nan
    found = sfft.tones(x, 2)
    for each in found.frequencies, found.amplitudes, found.phases:
        assert each[0].tolist() == [0, 0]
        assert each[1].isnan().all()
    assert sfft.tones(x[:0], 2).phases.shape == (0, 2)
