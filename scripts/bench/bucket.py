"""Sorting packets by size, an int32 key and two int32 payloads into 512 buckets; and routing to experts."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from bench import cub, twins
from bench.case import DEVICE, ON_GPU, Case, Options, Verdict, describe_count
from bitwarp import bucket

_EXPERTS, _CHOICES = 256, 8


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
        yield from (_bounded_case(rows, bits) for bits in ((6, 8, 9, 16) if ON_GPU else ()))
    for tokens in [-(-options.size // _CHOICES)] if options.size else [4096] if ON_GPU else [64]:
        yield from _route_cases(tokens, 1)
        yield _combine_case(tokens, 2048 if ON_GPU else 16)
    if options.page:
        yield from _route_cases(4096, 64)
        yield from _route_cases(16, 64)
        yield from _route_cases(1 << 15, 64)
        yield twins.wide_rows_case()


def _route_cases(tokens: int, block: int) -> Iterator[Case]:
    ids = torch.rand(tokens, _EXPERTS, device=DEVICE).topk(_CHOICES).indices
    out, places = (
        bucket.Routed.empty(ids.shape, _EXPERTS, block=block, device=DEVICE),
        torch.arange(ids.numel(), device=DEVICE),
    )

    def in_torch() -> bucket.Routed:
        """With no padding, and no sync."""
        experts, order = ids.flatten().sort(stable=True)
        offsets = torch.searchsorted(experts, torch.arange(_EXPERTS + 1, device=DEVICE))
        return bucket.Routed(order, offsets, torch.empty_like(order).scatter_(0, order, places).view_as(ids))

    def check(result: bucket.Routed) -> Verdict:
        order, offsets, slots = in_torch()
        sizes = (offsets.diff() + block - 1) // block * block
        moved = slots + (result.offsets - offsets)[ids]
        pairs = (
            (result.order[result.order < ids.numel()], order),
            (result.offsets.diff(), sizes),
            (result.slots, moved),
        )
        return Verdict(all(torch.equal(*pair) for pair in pairs))

    def into(cut: int) -> Callable[[], Tensor]:
        rows = tokens - cut % tokens
        return partial(bucket.route_into, out._replace(slots=out.slots[:rows]), ids[:rows], block=block)

    name = f"{tokens:,} tokens, {_CHOICES} of {_EXPERTS} experts" + (
        f", blocks of {block}" if block > 1 else ""
    )
    sizes = ids.numel(), "id", 3 * ids.nbytes, [ids]
    peers: dict[str, Callable] = {"torch": in_torch} if block == 1 else {}
    yield Case(
        "bucket.route",
        name,
        partial(bucket.route, ids, _EXPERTS, block=block),
        check,
        *sizes,
        no_sync=into(0),
        shortened=lambda cut: partial(bucket.route, ids[: tokens - cut % tokens], _EXPERTS, block=block),
        peers=peers,
    )
    yield Case(
        "bucket.route_into",
        name,
        into(0),
        lambda status: Verdict(int(status) == 0 and check(out).correct),
        *sizes,
        no_sync=into(0),
        shortened=into,
        peers=peers,
    )


def _combine_case(tokens: int, width: int) -> Case:
    weights, ids = torch.rand(tokens, _EXPERTS, device=DEVICE).topk(_CHOICES)
    slots, weights = bucket.route(ids, _EXPERTS).slots, weights.bfloat16()
    rows = torch.randn(ids.numel(), width, device=DEVICE).bfloat16()

    def check(y: Tensor) -> Verdict:
        exact = (rows[slots].float() * weights[..., None]).sum(1)
        return Verdict(torch.allclose(y.float(), exact, rtol=2**-8, atol=1e-5))

    return Case(
        "bucket.combine",
        f"{tokens:,} tokens, {_CHOICES} rows of {width:,} bfloat16 each",
        run := partial(bucket.combine, rows, slots, weights),
        check,
        *(rows.nbytes, "B", rows.nbytes + rows.nbytes // _CHOICES, [rows]),
        no_sync=run,
        peers={"torch": lambda: (rows[slots] * weights[..., None]).sum(1)},
    )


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


def _bounded_case(rows: int, bits: int) -> Case:
    """Each key is its own bucket, as a radix sort needs."""
    keys = torch.randint(1 << bits, (rows,), dtype=torch.int32, device=DEVICE)
    payloads = torch.arange(rows, dtype=torch.int32, device=DEVICE), torch.randint_like(keys, 1 << 30)

    def check(result: bucket.Sorted) -> Verdict:
        order = keys.argsort(stable=True)
        return Verdict(
            all(map(torch.equal, [result.keys, *result.payloads], [c[order] for c in (keys, *payloads)]))
        )

    return Case(
        "bucket.sort",
        f"{describe_count(rows)} rows, {1 << bits:,} buckets, bounds given",
        partial(bucket.sort, keys, *payloads, num_buckets=1 << bits, lo=0, hi=(1 << bits) - 1),
        check,
        *(rows, "row", 6 * keys.nbytes, [keys, *payloads]),
        peers=cub.peers(keys, bits),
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
        shortened=lambda cut: partial(bucket.sort, *(column[: rows - cut] for column in (keys, *payloads))),
        peers={"torch.sort": torch_sort},
    )
