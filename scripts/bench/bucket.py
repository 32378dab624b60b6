"""Sorting packets by size: an int32 key and two int32 payloads into 512 buckets."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bench.case import DEVICE, Case, Options, Verdict, describe_count
from bitwarp import bucket


def cases(options: Options) -> Iterator[Case]:
    powers = range(11, 27, 3) if options.page else (14, 20, 26)
    for rows in options.sizes([1 << power for power in powers], 2048):
        keys = torch.randint(32, 1460, (rows,), dtype=torch.int32, device=DEVICE)
        yield _sort_case(keys, f"{describe_count(rows)} rows")
    if options.thorough:
        yield _sort_case(
            (torch.rand(rows, device=DEVICE) ** 20 * 1460).int(), f"{describe_count(rows)} skewed rows"
        )
        yield from _stage_cases(keys, f"{describe_count(rows)} rows")


def _ids(keys: Tensor) -> Tensor:
    return (keys - keys.min()) * 511 // (keys.max() - keys.min()).clamp(min=1)


def _stage_cases(keys: Tensor, name: str) -> Iterator[Case]:
    ids, rows = _ids(keys), len(keys)
    yield Case(
        "bucket.assign",
        name,
        lambda: bucket.assign(keys),
        lambda result: Verdict(
            torch.equal(result.ids, ids) and torch.equal(result.counts, ids.bincount(minlength=512))
        ),
        *(rows, "row", 2 * keys.nbytes, [keys]),
    )
    experts = keys % 64
    yield Case(
        "bucket.partition",
        f"{name}, 64 buckets",
        lambda: bucket.partition(experts, num_buckets=64),
        lambda result: Verdict(torch.equal(result.order, experts.argsort(stable=True))),
        *(rows, "row", 3 * keys.nbytes, [experts]),
        peers={"torch.argsort": lambda: experts.argsort(stable=True)},
    )


def _sort_case(keys: Tensor, name: str) -> Case:
    rows = len(keys)
    payloads = [torch.arange(rows, dtype=torch.int32, device=DEVICE), torch.randint_like(keys, 1 << 30)]

    def run() -> bucket.Sorted:
        return bucket.sort(keys, *payloads)

    def torch_sort() -> list[Tensor]:
        sorted_keys, order = keys.sort(stable=True)
        return [sorted_keys, *(payload[order] for payload in payloads)]

    def check(result: bucket.Sorted) -> Verdict:
        ids = _ids(keys)
        order = ids.argsort(stable=True)
        expected = [keys[order], *(payload[order] for payload in payloads), ids.bincount(minlength=512)]
        return Verdict(
            all(map(torch.equal, [result.keys, *result.payloads, result.offsets.diff()], expected))
        )

    return Case(
        "bucket.sort",
        name,
        run,
        check,
        work=rows,
        unit="row",
        traffic=6 * keys.nbytes,
        inputs=[keys, *payloads],
        no_sync=run,
        peers={"torch.sort": torch_sort},
    )
