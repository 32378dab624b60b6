"""The chart of docs/benchmarks.md: the layers and experts by tokens, and other ops' throughput by size."""

import re
import textwrap
from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from bench import quoted
from bench.page import BY_TOKENS
from bench.report import Machine, Row

# Each panel's title, a pattern for its rows' op and input, and what its sizes count.
_PANELS = (
    ("bucket.sort", r"bucket.sort on \S+ rows", "rows"),
    ("rabin.fingerprints", r"rabin.fingerprints, clmad on .*", "bytes"),
    ("Packed product in GF(2^128)", r"gf2 mul, packed, clmad on GF\(2\^128\).*", "elements"),
    ("vlc.compress_into, source text", r"vlc.compress_into.* on source text.*", "bytes"),
    ("vlc.decompress_into, source text", r"vlc.decompress_into.* on source text.*", "bytes"),
    ("sfft.Plan, k = 1,000", r"sfft.Plan on .*k = 1,000", "samples"),
)
# Each panel's title, the start of its rows' input, and its peer.
_PANELS_BY_TOKENS = (
    ("nn.CompressedLinear", "Gaussian,", "cuBLAS"),
    ("nn.CompressedExperts", "experts of", "grouped_mm"),
)
_EAGER, _GRAPH = "bitwarp", "bitwarp as a graph"
_OURS = {"color": "tab:blue", "marker": "o", "markersize": 4}
_STYLES: dict[str, dict] = {_EAGER: _OURS, _GRAPH: {**_OURS, "linestyle": "--", "fillstyle": "none"}}
_PEER: dict = {"color": "tab:orange", "marker": "s", "markersize": 4}
_QUOTED: dict = {"color": "black", "marker": "x", "linestyle": "none"}


def draw(path: Path, machine: Machine, rows: list[Row]) -> None:
    figure = Figure(figsize=(12, 10.5), layout="constrained")
    figure.suptitle(f"{machine.gpu}, torch {machine.versions['torch']}, Triton {machine.versions['Triton']}")
    grid = figure.add_gridspec(2, height_ratios=[1.1, 2])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    for axes, (title, start, peer) in zip(top.subplots(1, 2), _PANELS_BY_TOKENS, strict=True):
        axes.set(title=f"{title}, as a graph", xlabel="tokens", ylabel=f"speed over {peer}")
        if chosen := [row for row in rows if row.input.startswith(start) and peer in row.peer_seconds]:
            _draw_by_tokens(axes, chosen, peer)
    for axes, (title, pattern, counted) in zip(bottom.subplots(2, 3).flat, _PANELS, strict=True):
        axes.set(title=title, xlabel=counted)
        if chosen := [row for row in rows if re.fullmatch(pattern, row.title)]:
            _draw_panel(axes, machine, chosen)
    figure.savefig(path, dpi=100)


def _draw_by_tokens(axes: Axes, rows: list[Row], peer: str) -> None:
    curves = defaultdict(list)
    for row in rows:
        tokens = int(BY_TOKENS.sub(r"\3", row.input).replace(",", ""))
        curves[BY_TOKENS.sub(r"\2", row.input)].append((tokens, row.peer_seconds[peer] / row.seconds))
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), label=name, marker="o", markersize=4)
    axes.axhline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=4)
    axes.set_ylim(0, None)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small", loc="lower left")


def _draw_panel(axes: Axes, machine: Machine, rows: list[Row]) -> None:
    curves = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.work):
        times = {_EAGER: row.seconds, _GRAPH: row.graph_seconds}
        times |= {name.split(" (")[0]: seconds for name, seconds in row.peer_seconds.items()}
        times |= {f"{name}, quoted": seconds for name, seconds in quoted.seconds_for(machine, row).items()}
        for name, seconds in times.items():
            if seconds:
                curves[name].append((row.work, row.work / seconds / 1e9))
    for name, points in curves.items():
        style = _STYLES.get(name, _QUOTED if name.endswith("quoted") else _PEER)
        axes.plot(*zip(*points, strict=True), label=textwrap.fill(name, 18), **style)
    axes.set_xscale("log", base=2)
    axes.set(yscale="log", ylabel="GB/s" if rows[0].unit == "B" else f"billion {axes.get_xlabel()}/s")
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
