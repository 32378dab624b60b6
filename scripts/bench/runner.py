"""Run the cases, and collect what they measure."""

import contextlib
import importlib
import platform
import sys
from collections.abc import Iterator, Sequence

import torch
import triton

from bench import files, interpreter, sweep, timing
from bench.case import ON_GPU, Case, Options
from bench.report import Machine, Row
from bench.trace import Trace
from bitwarp import clmad

_SIZES = 1500  # more than any cache of ours holds
_SHORTENED_BYTES = 1 << 30  # in all, as some shortened inputs are copies


def run(families: Sequence[str], options: Options, trace: Trace | None = None) -> tuple[Machine, list[Row]]:
    torch.manual_seed(0)
    if not ON_GPU:
        interpreter.speed_up()
    if not ON_GPU and options.size and options.size > files.INTERPRETER_LIMIT:
        raise ValueError(
            f"--size must be at most {files.INTERPRETER_LIMIT} without a GPU, got {options.size}"
        )
    rows = []
    for family in families:
        for case in _cases(family, options):
            print(f"running {case.op} on {case.input}", file=sys.stderr, flush=True)
            with clmad.disabled() if case.portable else contextlib.nullcontext():
                rows.append(_measure(family, case, by_stage=options.thorough and not options.page))
                if trace:
                    trace.record(rows[-1].title, case.run)
            del case  # the next may need its memory
    return _describe_machine(), rows


def _cases(family: str, options: Options) -> Iterator[Case]:
    if options.sweep is not None:
        return sweep.cases(family, options)
    return importlib.import_module(f"bench.{family}").cases(options)


def _describe_machine() -> Machine:
    return Machine(
        gpu=torch.cuda.get_device_name() if ON_GPU else None,
        copy_bytes_per_second=timing.copy_bandwidth() if ON_GPU else None,
        versions={
            "Python": platform.python_version(),
            "torch": torch.__version__,
            "Triton": triton.__version__,
            "CUDA": torch.version.cuda or "none",
        },
        xor_seconds=timing.time_xor() if ON_GPU else None,
    )


def _measure(family: str, case: Case, by_stage: bool) -> Row:
    changing, peers = None, {}
    if ON_GPU:
        verdict, (seconds, *times) = (
            case.check(case.run()),
            timing.time_in_turn([case.run, *case.peers.values()]),
        )
        peers = {name: each / case.calls for name, each in zip(case.peers, times, strict=True)}
        sizes = min(_SIZES, case.work // 4, _SHORTENED_BYTES // (case.traffic or 1))
        if case.shortened and sizes >= 16:
            changing = timing.time_changing_sizes(case.shortened, sizes)
            verdict = case.check(case.shortened(0)()) if verdict.correct else verdict
        stages = timing.device_stages(case.run) if by_stage else {}
    else:
        result, seconds, stages = timing.interpret(case.run)
        verdict = case.check(result)
    return Row(
        family=family,
        op=case.op,
        input=case.input,
        correct=verdict.correct,
        note=verdict.note,
        seconds=seconds / case.calls,
        work=case.work,
        unit=case.unit,
        traffic_bytes=case.traffic,
        graph_seconds=timing.time_replays(case.no_sync) if ON_GPU and case.no_sync else None,
        peer_seconds=peers,
        stage_seconds={name: each / case.calls for name, each in stages.items() if by_stage},
        upload_seconds=timing.time_upload(case.inputs) if ON_GPU and by_stage and case.inputs else None,
        changing_seconds=changing,
        findings=verdict.findings,
    )
