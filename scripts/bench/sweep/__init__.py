"""A search for cliffs: each op on random awkward inputs, beside its easy twin.

Each family's module has `JOBS`. A job builds one call from a `Draw`, and is built twice: with the traits that
were drawn, and with the easy value of each. It keeps the work the same, so the ratio shows what they cost.
"""

import importlib
import itertools
from collections.abc import Callable, Iterator

from bench.case import ON_GPU, Case, Options, Verdict
from bench.sweep.draw import Draw, Job

_DRAWS = 4 if ON_GPU else 1  # of each job
_BYTES = 1 << 26
_MORE_BYTES = {"sfft": 1 << 30, "nn": 1 << 28}  # to reach the sparse paths, and for no weight to fit the L2


def cases(family: str, options: Options) -> Iterator[Case]:
    (size,) = options.sizes([_MORE_BYTES.get(family, _BYTES)], 256)
    for op, build in importlib.import_module(f"bench.sweep.{family}").JOBS.items():
        for number in range(_DRAWS):
            yield _case(f"{family}.{op}", build, f"{options.sweep} {op} {number}", size)


def _case(op: str, build: Callable[[Draw], Job], seed: str, size: int) -> Case:
    for attempt in itertools.count():
        job = build(draw := Draw(f"{seed} {attempt}", size))
        if draw.traits or job.floor:
            break
    peers = {"its floor": job.floor} if job.floor else {"its twin": build(draw.twin()).run}
    return Case(
        op, str(draw), job.run, lambda found: Verdict(job.check(found)), 1, "call", None, [], peers=peers
    )
