"""The picture that `profile.py sfft --plot` draws."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from bitwarp import sfft

_COLUMNS = 2000
_FLOOR = 1e-10  # of the largest bin, so that zeros have a place on the axis


def draw(path: Path, title: str, dense: Tensor, results: dict[str, sfft.Spectrum]) -> None:
    """Each path's bins over the dense spectrum, of which each column shows the largest bin."""
    step = -(-len(dense) // _COLUMNS)
    envelope = torch.nn.functional.pad(dense.abs(), (0, -len(dense) % step)).view(-1, step).amax(1)

    def decibels(sizes: Tensor) -> list[float]:
        return (20 * (sizes / (float(envelope.max()) or 1)).clamp(min=_FLOOR).log10()).tolist()

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(0, len(dense), step), decibels(envelope), color="0.6", linewidth=0.7, label="dense FFT")
    for (method, result), marker in zip(results.items(), ".o", strict=True):
        found = result.values != 0
        label = (
            f"{method} path: {int(found.sum())} of {len(found)} bins, residual {result.residual.item():.1e}"
        )
        points = result.indices[found].tolist(), decibels(result.values[found].abs())
        axes.plot(*points, marker, fillstyle="none", label=label)
    axes.set(xlabel="bin", ylabel="dB from the largest bin")
    axes.set_title(title, parse_math=False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)
