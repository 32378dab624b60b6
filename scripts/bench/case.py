"""What a family's benchmark is given, and what it hands back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bitwarp import clmad
from bitwarp.triton_kernels.interpreter import INTERPRETED

ON_GPU = not INTERPRETED.value
DEVICE = torch.device("cuda" if ON_GPU else "cpu")


@dataclass(frozen=True)
class Options:
    file: Path | None = None
    size: int | None = None
    fields: list[int] | None = None
    tones: int | None = None
    plot: Path | None = None
    format: str | None = None
    sample_rate: float | None = None
    axes: list[str] | None = None
    thorough: bool = False
    """Whether this family runs alone, and so has time for more cases."""
    page: bool = False
    """Whether to add the further sizes that the benchmarks page shows."""
    sweep: int | None = None
    """The seed of a search for cliffs, to run in place of the usual cases."""

    def sizes(self, on_gpu: list[int], interpreted: int) -> list[int]:
        return [self.size] if self.size else on_gpu if ON_GPU else [interpreted]


@dataclass(frozen=True)
class Verdict:
    correct: bool
    note: str = ""
    findings: list[dict[str, float]] = field(default_factory=list)
    """What the op found in a user's file, as the rows of a table."""


@dataclass(frozen=True)
class Case:
    op: str
    input: str
    run: Callable[[], Any]
    check: Callable[[Any], Verdict]
    work: int
    unit: str
    """Throughput is `work` in billions per second: "B" makes it GB/s."""
    traffic: int | None
    """The bytes that any implementation must read and write."""
    inputs: list[Tensor]
    """What a caller with data on the host would have to copy over first."""
    no_sync: Callable[[], Any] | None = None
    """The same work in a form that a CUDA graph can replay."""
    shortened: Callable[[int], Callable[[], Any]] | None = None
    """The call on an input that is this many items shorter, to time calls whose size changes."""
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    portable: bool = False
    """Whether to run it all under `clmad.disabled()`."""
    calls: int = 1
    """How many times `run` and each peer do the work."""


def on_each_path(case: Case) -> Iterator[Case]:
    """The interpreter has time for one path."""
    if clmad.is_used():
        yield replace(case, op=f"{case.op}, clmad")
    if ON_GPU or not clmad.is_used():
        yield replace(case, op=f"{case.op}, portable", portable=True)


def free_memory() -> int:
    """The GPU's bytes that no tensor and no other process holds."""
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def noise(*shape: int) -> Tensor:
    return torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)


def describe_count(count: int) -> str:
    return f"2^{count.bit_length() - 1}" if count.bit_count() == 1 and count > 1024 else f"{count:,}"


def describe_bytes(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 3)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"
