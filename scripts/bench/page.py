"""The tables of docs/benchmarks.md. Each stands between `<!-- NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

from bench import quoted
from bench.report import Machine, Row, duration, share_of_copy, three_digits, throughput

_HEADER = (
    "Op",
    "Input",
    "Time",
    "New sizes",
    "As a graph",
    "Throughput",
    "Of copy",
    "Peers in this process",
    "Quoted",
    "Note",
)
_FIELD = re.compile(r"GF\(2\^(\d+)\), 1 GiB")
_PLAN = re.compile(r"equal tones, n = (\S+), k = (\S+)")
_IN_NOISE = re.compile(r"\d+ tones at (-?\d+) dB, .*")
_SHAPE = re.compile(r"noise of any shape: (.*), k = (\S+)")
BY_TOKENS = re.compile(r"(Gaussian,|Gradient,|experts of) (.*), tokens = (\S+)")
_BY_TOKENS_TABLES = {"products": "Gaussian,", "gradients": "Gradient,", "experts": "experts of"}


def update(path: Path, machine: Machine, rows: list[Row]) -> None:
    fields = [row for row in rows if _FIELD.fullmatch(row.input)]
    plans = [row for row in rows if row.op == "sfft.Plan"]
    products = [row for row in rows if BY_TOKENS.fullmatch(row.input)]
    in_noise = [row for row in rows if _IN_NOISE.fullmatch(row.input)]
    shapes = [row for row in rows if _SHAPE.fullmatch(row.input)]
    in_grids = (
        fields + products + in_noise + shapes + [row for row in plans if not quoted.seconds_for(machine, row)]
    )
    listed = [row for row in rows if row not in in_grids]
    parts = {"machine": _machine(machine), "fields": _fields(machine, fields), "map": _map(plans)}
    parts |= {"noise": _noise(in_noise), "shapes": _shapes(shapes)}
    for name, start in _BY_TOKENS_TABLES.items():
        parts[name] = _products([row for row in products if row.input.startswith(start)])
    for family in {row.family for row in rows}:
        body = [_cells(machine, row) for row in listed if row.family == family]
        parts[family] = _table([list(_HEADER), *body])
    _write(path, parts)


def update_sweep(path: Path, seed: int, rows: list[Row]) -> None:
    """The rows come worst first."""
    body = [
        [f"`{row.op}`", row.input, duration(row.seconds), _ratios(row, row.peer_seconds)] for row in rows[:10]
    ]
    table = _table([["Op", "Input", "Time", "Speed over"], *body])
    _write(path, {"sweep": f"The worst of {len(rows)} draws, with seed {seed}:\n\n{table}"})


def _write(path: Path, parts: dict[str, str]) -> None:
    def fill(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{parts[match[1]]}\n<!-- end -->" if match[1] in parts else match[0]

    page = re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fill, path.read_text("utf-8"), flags=re.DOTALL)
    path.write_text(page, "utf-8")


def _machine(machine: Machine) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    bandwidth = (machine.copy_bytes_per_second or 0) / 1e9
    return (
        f"Measured on an {machine.gpu}, whose copy bandwidth is {bandwidth:,.0f} GB/s, with {versions}.\n"
        f"On its host, torch's `a ^ b` takes {duration(machine.xor_seconds or 0)}."
    )


def _cells(machine: Machine, row: Row) -> list[str]:
    share = share_of_copy(machine, row)
    return [
        f"`{row.op}`",
        row.input,
        duration(row.seconds),
        duration(row.changing_seconds) if row.changing_seconds else "",
        duration(row.graph_seconds) if row.graph_seconds else "",
        throughput(row),
        f"{share:.0%}" if share else "",
        *(_ratios(row, peers) for peers in (row.peer_seconds, quoted.seconds_for(machine, row))),
        row.note,
    ]


def _ratios(row: Row, peers: dict[str, float]) -> str:
    return ", ".join(f"{_ratio(seconds / row.seconds)} {name}" for name, seconds in peers.items())


def _ratio(ratio: float) -> str:
    text = f"{three_digits(ratio)}\N{MULTIPLICATION SIGN}"
    return f"**{text}**" if ratio < 1 else text


def _fields(machine: Machine, rows: list[Row]) -> str:
    rates: dict[tuple[str, str], str] = {}
    theirs: dict[tuple[str, str], str] = {}
    for row in rows:
        n = _FIELD.sub(r"\1", row.input)
        rates[row.op.removeprefix("gf2 "), n] = three_digits(row.work / row.seconds / 1e9)
        for name, seconds in quoted.seconds_for(machine, row).items():
            theirs[f"{name}, quoted", n] = three_digits(row.work / seconds / 1e9)
    return _grid("n", dict(sorted(rates.items(), key=lambda item: item[0][0])) | theirs)


def _map(rows: list[Row]) -> str:
    cells = {}
    for row in rows:
        dense, graph = row.peer_seconds["torch.fft.fft"], row.graph_seconds or row.seconds
        place = _PLAN.sub(r"n = \1", row.input), _PLAN.sub(r"\2", row.input)
        cells[place] = f"{duration(graph)}: {_ratio(dense / graph)} ({_ratio(dense / row.seconds)})"
    return _grid("k", cells)


def _noise(rows: list[Row]) -> str:
    body = [
        [_IN_NOISE.sub(r"\1 dB", row.input), duration(row.seconds), _ratios(row, row.peer_seconds), row.note]
        for row in rows
    ]
    return _table([["Total SNR", "Time", "Peers in this process", "Path, and tones missed"], *body])


def _shapes(rows: list[Row]) -> str:
    """Each cell has `fft`'s ratio, and then `tones`'."""
    cells: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        place = _SHAPE.sub(r"\1", row.input), _SHAPE.sub(r"\2", row.input)
        cells.setdefault(place, []).append(_ratio(row.peer_seconds["fft and topk"] / row.seconds))
    return _grid("k", {place: ", ".join(ratios) for place, ratios in cells.items()})


def _products(rows: list[Row]) -> str:
    cells = {}
    for row in rows:
        place = BY_TOKENS.sub(r"\2", row.input), BY_TOKENS.sub(r"\3", row.input)
        ratios = ", ".join(_ratio(seconds / row.seconds) for seconds in row.peer_seconds.values())
        cells[place] = f"{ratios} ({duration(row.seconds)})"
    return _grid("Tokens", cells)


def _grid(corner: str, cells: dict[tuple[str, str], str]) -> str:
    """The columns' names are numbers."""
    lines = dict.fromkeys(line for line, _ in cells)
    columns = sorted({column for _, column in cells}, key=lambda name: int(name.replace(",", "")))
    body = [[line, *(cells.get((line, column), "") for column in columns)] for line in lines]
    return _table([[corner, *columns], *body])


def _table(cells: list[list[str]]) -> str:
    """In Markdown, without the columns that are empty."""
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    header, *body = zip(*columns, strict=True) if columns else [()]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *body))
