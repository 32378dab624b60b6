"""Sorting packets by size: an int32 key and two int32 payloads into 512 buckets."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bench.case import DEVICE, Case, Options, Verdict, describe_count
from bitwarp import bucket


def cases(options: Options) -> Iterator[Case]:
    return map(_case, options.sizes([1 << 14, 1 << 20, 1 << 26], 4096))


def _case(rows: int) -> Case:
    keys = torch.randint(32, 1460, (rows,), dtype=torch.int32, device=DEVICE)
    payloads = [torch.arange(rows, dtype=torch.int32, device=DEVICE), torch.randint_like(keys, 1 << 30)]

    def run() -> bucket.Sorted:
        return bucket.sort(keys, *payloads)

    def torch_sort() -> list[Tensor]:
        sorted_keys, order = keys.sort(stable=True)
        return [sorted_keys, *(payload[order] for payload in payloads)]

    def check(result: bucket.Sorted) -> Verdict:
        ids = (keys - keys.min()) * 511 // (keys.max() - keys.min()).clamp(min=1)
        order = ids.argsort(stable=True)
        expected = [keys[order], *(payload[order] for payload in payloads), ids.bincount(minlength=512)]
        return Verdict(
            all(map(torch.equal, [result.keys, *result.payloads, result.offsets.diff()], expected))
        )

    return Case(
        "bucket.sort",
        f"{describe_count(rows)} rows",
        run,
        check,
        work=rows,
        unit="row",
        traffic=6 * keys.nbytes,
        inputs=[keys, *payloads],
        no_sync=run,
        peers={"torch.sort": torch_sort},
    )
