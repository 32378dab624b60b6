"""The measurements, as a table or as JSON."""

import dataclasses
import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    gpu: str | None
    copy_bytes_per_second: float | None
    versions: dict[str, str]
    xor_seconds: float | None = None


@dataclass(frozen=True)
class Row:
    family: str
    op: str
    input: str
    correct: bool
    note: str
    seconds: float
    work: int
    unit: str
    traffic_bytes: int | None
    graph_seconds: float | None
    peer_seconds: dict[str, float]
    stage_seconds: dict[str, float]
    upload_seconds: float | None
    changing_seconds: float | None = None
    findings: list[dict[str, float]] = dataclasses.field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.op} on {self.input}"


def as_json(machine: Machine, rows: list[Row]) -> str:
    results = [
        {
            **dataclasses.asdict(row),
            "work_per_second": row.work / row.seconds,
            "share_of_copy": share_of_copy(machine, row),
        }
        for row in rows
    ]
    return json.dumps(
        {**dataclasses.asdict(machine), "interpreted": not machine.gpu, "results": results}, indent=2
    )


def as_text(machine: Machine, rows: list[Row]) -> str:
    if machine.copy_bytes_per_second:
        bandwidth = machine.copy_bytes_per_second / 1e9
        title = f"{machine.gpu}, copy bandwidth {bandwidth:,.0f} GB/s (read plus written)"
        title += f", a ^ b in {duration(machine.xor_seconds or 0)}"
    else:
        title = "No GPU: the kernels ran in Triton's interpreter, at small sizes. These are not GPU timings."
    header = ["op", "input", "time", "new sizes", "throughput", "of copy", "as a graph"]
    header += ["speed against peer", "check"]
    lines = [title, ", ".join(f"{name} {version}" for name, version in machine.versions.items()), ""]
    lines += _table([header, *(_cells(machine, row) for row in rows)], "<<>>>>><<")
    for row in rows:
        if row.findings:
            lines += ["", f"{row.title}, found:", *_findings(row)]
        if row.stage_seconds:
            lines += ["", f"{row.title}, by stage:", *_table(_stages(row), "<>>", indent="  ")]
    return "\n".join(lines)


def share_of_copy(machine: Machine, row: Row) -> float | None:
    if row.traffic_bytes and machine.copy_bytes_per_second:
        return row.traffic_bytes / row.seconds / machine.copy_bytes_per_second
    return None


def _cells(machine: Machine, row: Row) -> list[str]:
    share = share_of_copy(machine, row)
    return [
        row.op,
        row.input,
        duration(row.seconds),
        duration(row.changing_seconds) if row.changing_seconds else "-",
        throughput(row),
        f"{share:.0%}" if share else "-",
        duration(row.graph_seconds) if row.graph_seconds else "-",
        ", ".join(f"{seconds / row.seconds:.2f}x {name}" for name, seconds in row.peer_seconds.items())
        or "-",
        ("ok" if row.correct else "WRONG") + (f": {row.note}" if row.note else ""),
    ]


def _findings(row: Row) -> list[str]:
    names = list(row.findings[0])
    cells = [[f"{each[name]:.15g}" for name in names] for each in row.findings]
    return _table([names, *cells], ">" * len(names), indent="  ")


def _stages(row: Row) -> list[list[str]]:
    stages = {**row.stage_seconds, "host, and gaps": max(0, row.seconds - sum(row.stage_seconds.values()))}
    cells = [[name, duration(seconds), f"{seconds / row.seconds:.0%}"] for name, seconds in stages.items()]
    if row.upload_seconds:
        cells.append(["host-to-device copy, not counted above", duration(row.upload_seconds), ""])
    return cells


def throughput(row: Row) -> str:
    rate = row.work / row.seconds
    scale, prefix = (1e9, "G") if rate >= 1e7 else (1e3, "k")
    unit = row.unit if row.unit in ("B", "mul") else f" {row.unit}s"
    return f"{three_digits(rate / scale)} {prefix}{unit}/s"


def three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def duration(seconds: float) -> str:
    return f"{three_digits(seconds * 1e6)} us" if seconds < 0.1 else f"{three_digits(seconds)} s"


def _table(cells: list[list[str]], alignments: str, indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{{:{alignment}{width}}}" for alignment, width in zip(alignments, widths, strict=True)]
    return [indent + "  ".join(formats).format(*row).rstrip() for row in cells]
