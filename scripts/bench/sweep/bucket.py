"""Sorting and routing, with keys of any type that fall in any way."""

from functools import partial

import torch
from torch import Tensor

from bench.case import DEVICE, noise
from bench.sweep.draw import Draw, Job
from bitwarp import bucket
from bitwarp.ops.tensors import INT_OF_SIZE

_ROW_BYTES = 16  # of payloads


def _ids(draw: Draw, count: int, buckets: int) -> Tensor:
    places = torch.rand(count, device=DEVICE)
    spread = draw.trait("keys", "uniform", "sorted", "skewed", "equal")
    ways = {"uniform": places, "sorted": places.sort().values, "skewed": places**20, "equal": places * 0}
    return (ways[spread] * buckets).long()


def _keys(draw: Draw) -> tuple[Tensor, int]:
    dtype = draw.trait("dtype", torch.int32, torch.uint8, torch.int64, torch.half, torch.float, torch.double)
    keys = _ids(draw, max(1, draw.size // _ROW_BYTES), 256 if dtype == torch.uint8 else 1 << 15).to(dtype)
    return draw.lay_out(keys), draw.trait("buckets", 512, 2, 100, 1000, 5000, 65536)


def _payloads(draw: Draw, rows: int) -> list[Tensor]:
    width = draw.trait("payload bytes", 4, 1, 2, 3, 8, 16)
    columns = [noise(rows, width) for _ in range(_ROW_BYTES // width)]
    dtype = INT_OF_SIZE.get(width)
    return [draw.lay_out(each.view(dtype)[:, 0] if dtype else each) for each in columns]


def _is_moved(ids: Tensor, payloads: list[Tensor], result: bucket.Sorted | bucket.Partitioned) -> bool:
    order = ids.argsort(stable=True)
    return all(torch.equal(moved, each[order]) for moved, each in zip(result.payloads, payloads, strict=True))


def _assign(draw: Draw) -> Job:
    keys, buckets = _keys(draw)

    def check(result: bucket.Assigned) -> bool:
        ids = result.ids[keys.argsort()]
        spans = ids[0] == 0 and (ids[-1] == buckets - 1 or keys.min() == keys.max())
        counts = ids.bincount(minlength=buckets)
        return bool(spans and (ids.diff() >= 0).all()) and torch.equal(result.counts, counts)

    return Job(partial(bucket.assign, keys, num_buckets=buckets), check)


def _sort(draw: Draw) -> Job:
    keys, buckets = _keys(draw)
    ids, payloads = bucket.assign(keys, num_buckets=buckets).ids, _payloads(draw, len(keys))
    return Job(partial(bucket.sort, keys, *payloads, num_buckets=buckets), partial(_is_moved, ids, payloads))


def _partition(draw: Draw) -> Job:
    buckets = draw.trait("buckets", 64, 2, 1000, 65536)
    ids = _ids(draw, max(1, draw.size // _ROW_BYTES), buckets).to(
        draw.trait("dtype", torch.int32, torch.int64)
    )
    payloads = _payloads(draw, len(ids))
    run = partial(bucket.partition, draw.lay_out(ids), *payloads, num_buckets=buckets)
    return Job(run, partial(_is_moved, ids, payloads))


def _route(draw: Draw) -> Job:
    experts = draw.trait("experts", 256, 8, 60, 4096)
    tokens, choices = draw.split("choices", draw.size // 256, 8, 1, 6)  # batches are far smaller than sorts
    ids = draw.lay_out(_ids(draw, tokens * choices, experts).view(tokens, choices))

    def check(result: bucket.Routed) -> bool:
        inside = (result.offsets[ids] <= result.slots) & (result.slots < result.offsets[ids + 1])
        places = torch.arange(ids.numel(), device=DEVICE)
        return bool(inside.all()) and torch.equal(result.order[result.slots].flatten(), places)

    return Job(partial(bucket.route, ids, experts, block=draw.trait("block", 1, 16, 128)), check)


def _combine(draw: Draw) -> Job:
    dtype = draw.trait("dtype", torch.bfloat16, torch.half, torch.float)
    count, width = draw.split("width", draw.size // dtype.itemsize, 2048, 8, 100, 1001, 16384)
    tokens, choices = draw.split("choices", count, 8, 1, 2, 6)
    rows = draw.lay_out((noise(count, width) & 7).to(dtype))  # whose sums are exact
    slots = torch.randperm(tokens * choices, device=DEVICE).view(tokens, choices)
    run = partial(bucket.combine, rows, slots, rows.new_full(slots.shape, 0.5))
    return Job(run, lambda y: torch.equal(y, rows[slots].sum(1) / 2))


JOBS = {"assign": _assign, "sort": _sort, "partition": _partition, "route": _route, "combine": _combine}
