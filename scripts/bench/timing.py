"""Clocks. All times are in seconds."""

import itertools
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar
from unittest import mock

import torch
from torch import Tensor
from triton.runtime.interpreter import InterpretedFunction

_BATCHES = 9
_BATCH_SECONDS = 0.01
GLANCE = 0.001
"""A length of batch that is enough to choose among a peer's options."""
_PROFILED_CALLS = 5

_T = TypeVar("_T")


def time_calls(call: Callable[[], Any], batch_seconds: float = _BATCH_SECONDS) -> float:
    """The median over batches of back-to-back calls, so the host's share counts when it can't keep up."""
    return time_in_turn([call], batch_seconds)[0]


def time_in_turn(rivals: list[Callable[[], Any]], batch_seconds: float = _BATCH_SECONDS) -> list[float]:
    """`time_calls` of each, with their batches taking turns. All then meet the same clock speeds."""

    def time_batch(call: Callable[[], Any], calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    once = {call: [time_batch(call, 1) for _ in range(2)][1] for call in rivals}
    rounds = range(_BATCHES if max(once.values()) < 3 * _BATCH_SECONDS else 1)
    times = [[time_batch(call, 1 + int(batch_seconds / once[call])) for call in rivals] for _ in rounds]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def time_changing_sizes(shortened: Callable[[int], Callable[[], Any]], sizes: int) -> float:
    """Calls that each have another size than the `sizes` - 1 before."""
    calls = itertools.cycle([shortened(cut) for cut in range(sizes)])
    return time_calls(lambda: next(calls)())


def time_xor() -> float:
    """torch's `a ^ b` on a few bytes. Other times that the host decides scale with it."""
    a = torch.zeros(16, dtype=torch.uint8, device="cuda")
    return time_calls(lambda: a ^ a)


def as_graph(call: Callable[[], _T]) -> Callable[[], _T]:
    """The same call, replayed from a CUDA graph."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()

    def replay(tensors: Any = call) -> _T:  # the graph reads those that `call` holds
        graph.replay()
        return result

    return replay


def time_replays(call: Callable[[], Any]) -> float:
    return time_calls(as_graph(call))


def copy_bandwidth() -> float:
    """Bytes read plus bytes written per second, in a device copy far larger than the cache."""
    source, target = torch.empty((2, 1 << 28), dtype=torch.int32, device="cuda")
    return 2 * source.nbytes / time_calls(lambda: target.copy_(source))


def time_upload(tensors: list[Tensor]) -> float:
    """Copying as many bytes as these have from pinned host memory, in pieces of up to 256 MiB."""
    size = sum(tensor.nbytes for tensor in tensors)
    source = torch.empty(min(size, 1 << 28), dtype=torch.uint8, pin_memory=True)
    pieces = torch.empty(size, dtype=torch.uint8, device="cuda").split(len(source))
    return time_calls(lambda: [piece.copy_(source[: len(piece)], non_blocking=True) for piece in pieces])


def device_stages(call: Callable[[], Any]) -> dict[str, float]:
    """The device time of one call by kernel, in order of first launch."""
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True
    ) as profiler:
        for _ in range(_PROFILED_CALLS):
            call()
        torch.cuda.synchronize()
    stages: dict[str, float] = defaultdict(float)
    for event in sorted(profiler.events(), key=lambda event: event.time_range.start):
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.split(r"[<(]", event.name.replace("(anonymous namespace)", ""))[0].split("::")[-1]
            stages[name.removeprefix("void ").strip()] += event.device_time / 1e6 / _PROFILED_CALLS
    return dict(stages)


def interpret(call: Callable[[], Any]) -> tuple[Any, float, dict[str, float]]:
    """One call in the interpreter: its result, its time, and that time by kernel."""
    stages: dict[str, float] = defaultdict(float)
    run = InterpretedFunction.run

    def timed_run(kernel: InterpretedFunction, *args: Any, **kwargs: Any) -> None:
        start = time.perf_counter()
        run(kernel, *args, **kwargs)
        stages[kernel.__name__] += time.perf_counter() - start

    start = time.perf_counter()
    with mock.patch.object(InterpretedFunction, "run", timed_run):
        result = call()
    return result, time.perf_counter() - start, dict(stages)
