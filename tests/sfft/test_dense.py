"""The dense path of `fft`: each way to the largest bins of a whole spectrum."""

import math

import pytest
import torch

from bitwarp import sfft
from bitwarp.reference import sfft as reference
from support import ON_GPU, on_gpu

DTYPES = [torch.complex64, torch.complex128]


def check_dense_top_k(x, k):
    result, spectrum = sfft.fft(x, k, "dense"), torch.fft.fft(x)
    largest, energy = spectrum.abs().topk(k).values, spectrum.abs().square().sum(-1)
    assert torch.equal(result.values, spectrum.gather(-1, result.indices))
    assert (result.indices.sort().values.diff() > 0).all()
    torch.testing.assert_close(result.values.abs(), largest)
    torch.testing.assert_close(result.residual, 1 - largest.square().sum(-1) / energy)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("n", "k"), [(30_000, 14_000), (300, 9), (3000, 1024), *on_gpu((3000, 1025), (3_000_000, 1_400_000))]
)
def test_dense_ties_go_to_the_lowest_bins(device, monkeypatch, n, k, dtype):
    monkeypatch.setattr("torch.fft.fft", lambda x, norm: x)  # whose rounding would break the ties
    sizes = torch.randint(4, (n,), device=device)
    result, order = sfft.fft(sizes.to(dtype), k, "dense"), sizes.argsort(descending=True, stable=True)
    assert torch.equal(result.indices, order[:k])
    assert result.residual.item() == pytest.approx(
        float(sizes[order[k:]].square().sum() / sizes.square().sum())
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "k"),
    [
        ((1,), 1),
        ((20_001,), 300),
        ((99,), 99),
        *on_gpu(((5_000_011,), 1), ((3, 1 << 20), 70_000), ((2, 60, 9000), 5)),
    ],
)
def test_dense_top_k_of_noise(device, shape, k, dtype):
    check_dense_top_k(torch.randn(shape, dtype=dtype, device=device), k)


@pytest.mark.sanitize
def test_dense_top_k_of_a_batch(device, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.sfft.largest.multiprocessors", lambda x: 3)  # the interpreter has one
    check_dense_top_k(torch.randn((3, 501), dtype=torch.complex64, device=device), 17)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dense_top_k_of_more_signals_than_multiprocessors(device, dtype):
    check_dense_top_k(torch.randn((999 if ON_GPU else 3, 99), dtype=dtype, device=device), 65)


@pytest.mark.parametrize("real", [torch.float32, torch.float64])
def test_dense_top_k_of_a_large_share_of_many_long_signals(device, real):
    """torch's own top-k serves these, and only real ones launch a kernel."""
    for dtype in real.to_complex(), real:
        check_dense_top_k(torch.randn((140 if ON_GPU else 2, 33_000), dtype=dtype, device=device), 2200)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "k"),
    [
        ((2, 2, 301), 16),
        ((3, 99), 8),
        ((2, 700), 300),
        *on_gpu(((200, 99), 64), ((300, 5000), 1000), ((500, 4096), 8), ((140, 16_384), 3)),
    ],
)
def test_dense_top_k_of_short_rows(device, launches, shape, k, dtype):
    check_dense_top_k(torch.randn(shape, dtype=dtype, device=device), k)
    assert next(iter(launches)) == ("take_largest" if k <= 8 else "cut_largest")


@pytest.mark.sanitize
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("dtype", "k"), [(torch.complex64, 300), (torch.complex128, 3), *on_gpu((torch.complex64, 50))]
)
def test_dense_top_k_of_many_long_rows(device, launches, dtype, k):
    x = torch.randn((140 if ON_GPU else 3, 40_003), dtype=dtype, device=device)
    check_dense_top_k(x, k)
    assert launches["gather_groups"] == 1
    x[0], x[1, 7] = 0, math.nan
    result = sfft.fft(x, k, "dense")
    assert (result.indices[0].tolist(), result.residual[0].item()) == (list(range(k)), 0)
    assert result.residual[1].isnan()


@pytest.mark.gpu
@pytest.mark.parametrize("k", [1, 1000, 20_000])
def test_dense_top_k_of_a_very_long_row(device, k):
    check_dense_top_k(torch.randn(10_000_000, dtype=torch.complex64, device=device), k)


@pytest.mark.sanitize
@pytest.mark.parametrize(("n", "k"), [(600, 300), (301, 7), (8, 7), (9, 8), (2, 1)])
@pytest.mark.parametrize(("inverse", "norm"), [(False, "ortho"), (True, None)])
def test_a_real_signals_bins_come_from_half_its_spectrum(device, monkeypatch, n, k, inverse, norm):
    monkeypatch.setattr("bitwarp.ops.sfft.tuning.counting_is_faster", lambda *sizes: inverse)
    x = torch.randn(4, n, dtype=torch.float64, device=device)
    x[2], x[3] = x[2] + 9, x[3] + 9 * (-1) ** torch.arange(n, device=device)
    result = (sfft.ifft if inverse else sfft.fft)(x, k, "dense", norm=norm)
    spectrum = (torch.fft.ifft if inverse else torch.fft.fft)(x, norm=norm).resolve_conj()
    _, values, residuals = reference.fft(x.numpy(force=True), k, norm, inverse)
    assert (result.indices.sort().values.diff() > 0).all()
    assert sfft.fft(x * 0, k, "dense").indices.tolist() == [list(range(k))] * 4
    torch.testing.assert_close(result.values, spectrum.gather(-1, result.indices))
    assert result.values.abs().numpy(force=True) == pytest.approx(abs(values))
    assert result.residual.tolist() == pytest.approx(residuals)


def test_dense_rows_of_a_batch_are_like_single_signals(device):
    x = torch.randn((200, 50), dtype=torch.complex64, device=device)
    x[1], x[2, 7], x[3] = 0, math.nan, 1e30 * x[3]
    many, alone = sfft.fft(x, 4, "dense"), [sfft.fft(row, 4, "dense") for row in x[:4]]
    for part in "values", "residual":
        expected = torch.stack([getattr(each, part) for each in alone])
        torch.testing.assert_close(getattr(many, part)[:4], expected, equal_nan=True)
    assert many.residual[2].isnan()
