"""Compressing tensors: text and weights beside nvCOMP, the other kinds that people have, and rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench import nvcomp, timing
from bench.case import DEVICE, ON_GPU, Case, Verdict, describe_bytes
from bitwarp import vlc
from bitwarp.ops.vlc.tuning import GUESSED_FROM

_LARGEST_REPLAYED = 1 << 24  # bytes. Up to here the host's time would hide the kernels'
_ROWS, _ROW_BYTES = 1024, 1 << 15


def gaussian(count: int) -> Tensor:
    return torch.randn(count, dtype=torch.bfloat16, device=DEVICE)


def cases(tensor: Tensor, name: str) -> Iterator[Case]:
    """The forms that sync, and those that don't beside nvCOMP, which doesn't either."""
    size, blob = tensor.nbytes, vlc.compress(tensor)
    peers = nvcomp.peers(tensor) if ON_GPU else ({}, {})
    yield Case(
        "vlc.compress",
        f"{name}, {describe_bytes(size)}",
        lambda: vlc.compress(tensor),
        lambda result: Verdict(torch.equal(result, blob), f"size {len(blob) / size:.4f}"),  # checked below
        *(size, "B", size + len(blob), [tensor]),
        shortened=lambda cut: partial(vlc.compress, tensor[: len(tensor) - cut]),
        peers=peers[0] if size >= GUESSED_FROM else {},
    )
    yield Case(
        "vlc.decompress",
        f"{name}, {describe_bytes(size)}",
        lambda: vlc.decompress(blob),
        lambda result: Verdict(_same_bits(result, tensor)),
        *(size, "B", size + len(blob), [blob]),
        shortened=lambda cut: partial(vlc.decompress, vlc.compress(tensor[: len(tensor) - cut])),
    )
    if ON_GPU:
        yield from _into_cases(tensor, name, peers=peers)


def other_cases(size: int) -> Iterator[Case]:
    weights = gaussian(size // 2)
    yield from _into_cases(weights[: size // 4].float(), "float32 holding bfloat16")
    yield from _into_cases(torch.randn(size // 4, device=DEVICE).half().float(), "float32 holding float16")
    yield from _into_cases(torch.zeros(size // 4, device=DEVICE), "float32 zeros")
    yield from _into_cases(torch.randint(50_000, (size // 8,), device=DEVICE), "int64 ids below 50,000")
    fours = weights.view(-1, 4)
    dropped = torch.rand(fours.shape, device=DEVICE).topk(2).indices
    yield from _into_cases(fours.scatter(1, dropped, 0), "bfloat16 pruned 2:4")
    draw = torch.randint(20, weights.shape, device=DEVICE)
    moved = weights.view(torch.int16) + (draw == 0).short() - (draw == 1).short()
    yield from _into_cases(moved.view(torch.bfloat16), "bfloat16, a tenth a step from its base", base=weights)
    yield from _into_cases(weights, "bfloat16, blob in pinned memory", pinned=True)
    yield from _row_cases(weights.view(-1, _ROW_BYTES // 2))


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.view(torch.uint8), b.view(torch.uint8))


def _into_cases(
    tensor: Tensor,
    name: str,
    base: Tensor | None = None,
    pinned: bool = False,
    peers: tuple[dict[str, Callable[[], Any]], ...] = ({}, {}),
) -> Iterator[Case]:
    blob = vlc.compress(tensor, base=base)
    spare = torch.zeros_like(blob)
    out = torch.zeros_like(tensor)
    note = f"{8 * len(blob) / tensor.numel():.3f} bits each"
    traffic = tensor.nbytes * (1 if base is None else 2) + len(blob)
    if pinned:
        blob, spare = blob.cpu().pin_memory(), spare.cpu().pin_memory()
        plain = torch.empty_like(tensor, device="cpu", pin_memory=True)
        peers = (
            {"a plain copy": partial(plain.copy_, tensor, non_blocking=True)},
            {"a plain copy": partial(tensor.clone().copy_, plain, non_blocking=True)},
        )
    calls = (
        partial(vlc.compress_into, spare, tensor, base=base),
        partial(vlc.decompress_into, out, blob, base=base),
    )
    checks = (
        lambda status: Verdict(not status and torch.equal(spare, blob), note),
        lambda status: Verdict(not status and _same_bits(out, tensor)),
    )
    replayed = tensor.nbytes <= _LARGEST_REPLAYED
    for call, check, rivals in zip(calls, checks, peers, strict=True):
        yield Case(
            f"vlc.{call.func.__name__}{', as a graph' if replayed else ''}",
            f"{name}, {describe_bytes(tensor.nbytes)}",
            timing.as_graph(call) if replayed else call,
            check,
            *(tensor.nbytes, "B", None if pinned else traffic, []),
            peers={name: timing.as_graph(rival) if replayed else rival for name, rival in rivals.items()},
        )


def _row_cases(table: Tensor) -> Iterator[Case]:
    blob, rows = vlc.compress(table), torch.randperm(len(table), device=DEVICE)[:_ROWS]
    expected, name = table[rows], f"{len(rows):,} scattered rows of {describe_bytes(_ROW_BYTES)}"
    fetch = partial(vlc.decompress_into, out := torch.zeros_like(expected), blob, rows=rows)
    work: tuple[Any, ...] = out.nbytes, "B", None, []
    read = partial(vlc.decompress, blob, rows=rows)
    yield Case("vlc.decompress", name, read, lambda result: Verdict(_same_bits(result, expected)), *work)
    yield Case(
        "vlc.decompress_into",
        name,
        fetch,
        lambda status: Verdict(not status and _same_bits(out, expected)),
        *work,
    )
