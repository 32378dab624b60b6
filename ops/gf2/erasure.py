"""Reed-Solomon codes, as `torch.ops.bitwarp.gf2_rebuild`, `gf2_verify` and `gf2_decode`.

Encoding and decoding are one job, which `gf2_rebuild` does. `gf2_decode` adds a check of the spare shards.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bitwarp.ops.gf2.arithmetic import field_arithmetic
from bitwarp.ops.gf2.matmul import SPAN, has_whole_vectors, span_options
from bitwarp.ops.gf2.short_shards import are_short, plan_tiles
from bitwarp.ops.memory import seen_as
from bitwarp.ops.register import op
from bitwarp.ops.steps import Prepare
from bitwarp.ops.tensors import ceil_div, contiguous, from_bytes, to_bytes
from bitwarp.reference.gf2 import erasure as reference
from bitwarp.triton_kernels.gf2 import erasure as kernels
from bitwarp.triton_kernels.gf2 import short_shards

GROUP = 4  # shards that a program computes, one for each byte of a word
_NO_ROW = -1
_MOST_NAMED = 8  # stripes, in an error


@op("gf2_rebuild")
def rebuild_op(shards: Tensor, given: list[int], first: int, count: int, *, k: int, matrix: str) -> Tensor:
    """The `count` shards from number `first`, out of k or more with the `given` numbers."""
    _check_distinct(given)
    out, wanted = _new_shards(shards, given, first, count), range(first, first + count)
    for source, target in zip(_stripes(shards), _stripes(out), strict=True):
        rows = reference.rebuild(_by_number(source, given), wanted, k, matrix)
        target.copy_(from_bytes(b"".join(rows), out.device).view(target.shape))
    return out


def _stripes(shards: Tensor) -> Tensor:
    return shards.reshape(math.prod(shards.shape[:-2]), *shards.shape[-2:])


def _by_number(stripe: Tensor, given: list[int]) -> dict[int, bytes]:
    return dict(zip(given, map(to_bytes, stripe), strict=True))


def _check_distinct(given: Sequence[int]) -> None:
    if len(set(given)) < len(given):
        repeated = Counter(given).most_common(1)[0][0]
        raise ValueError(f"indices must name each shard once, got {repeated} more than once")


@rebuild_op.fake
def _new_shards(shards: Tensor, given: list[int], first: int, count: int, **options: object) -> Tensor:
    return shards.new_empty(size=(*shards.shape[:-2], count, shards.shape[-1]))


@rebuild_op.planner
def _(shards: Tensor, *, k: int, matrix: str) -> Callable[..., Tensor]:
    send, arithmetic = Prepare().send, field_arithmetic(hex(reference.MODULUS), shards.device)
    launch = arithmetic.launches(kernels.rebuild_shards, span_options)
    launch_tiles = plan_tiles(short_shards.rebuild_short_shards, arithmetic, shards)

    def rebuild(shards: Tensor, given: list[int], first: int, count: int) -> Tensor:
        out = _new_shards(shards, given, first, count)
        if count and are_short(shards):
            groups, recipe = _short_recipe(tuple(given), first, count, k, matrix)
            launch_tiles(
                len(given) + GROUP * groups, shards, out, send(recipe, out), len(given), count, groups
            )
            return out
        groups, recipe = _recipe(tuple(given), first, count, k, matrix)
        if out.numel() == 0:
            return out
        programs, shards, layout = share_out(shards, groups)
        launch(has_whole_vectors(shards))(
            programs, shards, out, send(recipe, out), 0, groups, len(given), count, *layout
        )
        return out

    return rebuild


def share_out(shards: Tensor, groups: int) -> tuple[int, Tensor, tuple[int, int, int]]:
    """The number of programs, the shards as the kernels can read them, and their size and two strides."""
    shards = shards if shards.stride(-1) == 1 else contiguous(shards)
    shards = shards if shards.ndim <= 3 else shards.flatten(0, -3)
    stripes, stripe_stride = (len(shards), shards.stride(0)) if shards.ndim == 3 else (1, 0)
    size = shards.shape[-1]
    programs = stripes * groups * ceil_div(size, SPAN)
    if programs >= 1 << 31:
        raise ValueError(
            f"a batch of shards this short must have under {(1 << 31) // groups} stripes, got {stripes}"
        )
    return programs, shards, (size, shards.stride(-2), stripe_stride)


@functools.lru_cache(maxsize=256)
def _recipe(
    given: tuple[int, ...], first: int, count: int, k: int, matrix: str
) -> tuple[int, tuple[int, ...]]:
    """The number of groups, and the words that `triton_kernels/gf2/erasure.py` describes."""
    wanted = range(first, first + count)
    lost, groups = _weigh(given, wanted, k, matrix)
    words: list[int] = []
    for group, columns in enumerate(groups or [[0] * len(given)]):
        for shard, column in zip(given, columns, strict=True):
            words += column, shard - first if group == 0 and shard in wanted else _NO_ROW
        rows = [shard - first for shard in lost[GROUP * group : GROUP * (group + 1)]]
        words += rows + [_NO_ROW] * (GROUP - len(rows))
    return max(1, len(groups)), tuple(words)


@functools.lru_cache(maxsize=256)
def _short_recipe(
    given: tuple[int, ...], first: int, count: int, k: int, matrix: str
) -> tuple[int, tuple[int, ...]]:
    """The same for `rebuild_short_shards`."""
    wanted = range(first, first + count)
    lost, groups = _weigh(given, wanted, k, matrix)
    return len(groups), (*itertools.chain(*groups), *map([*given, *lost].index, wanted))


def _weigh(given: tuple[int, ...], wanted: range, k: int, matrix: str) -> tuple[list[int], list[list[int]]]:
    """The shards that must be computed, and for each group of them, a word of weights for each given one."""
    _check_distinct(given)
    used, lost = reference.best_of(given, k), [shard for shard in wanted if shard not in given]
    weights = reference.weights(used, lost, matrix)
    groups = [dict(zip(used, _columns(weights, start), strict=True)) for start in range(0, len(lost), GROUP)]
    return lost, [[columns.get(shard, 0) for shard in given] for columns in groups]


def _columns(weights: list[list[int]], start: int) -> list[int]:
    """For each shard that is read, its weights for the group that starts here, as the bytes of an int32."""
    columns = zip(*weights[start : start + GROUP], strict=True)
    return [int.from_bytes(column, "little", signed=True) for column in columns]


@op("gf2_verify")
def verify_op(shards: Tensor, given: list[int], *, k: int, matrix: str) -> Tensor:
    """For each stripe, whether its k or more shards with the `given` numbers agree."""
    _check_distinct(given)
    verdicts = [reference.agree(_by_number(stripe, given), k, matrix) for stripe in _stripes(shards)]
    return shards.new_tensor(verdicts, dtype=torch.bool).reshape(shards.shape[:-2])


@verify_op.fake
def _all_sound(shards: Tensor, given: list[int], **options: object) -> Tensor:
    return shards.new_ones(size=shards.shape[:-2], dtype=torch.bool)


@verify_op.planner
def _(shards: Tensor, *, k: int, matrix: str) -> Callable[..., Tensor]:
    send, arithmetic = Prepare().send, field_arithmetic(hex(reference.MODULUS), shards.device)
    launch = arithmetic.launches(kernels.verify_shards, span_options)
    launch_tiles = plan_tiles(short_shards.verify_short_shards, arithmetic, shards)

    def verify(shards: Tensor, given: list[int]) -> Tensor:
        sound = _all_sound(shards, given)
        groups, recipe = _spares_recipe(tuple(given), k, matrix)
        if groups == 0 or shards.numel() == 0:
            return sound
        pointers, counts = (seen_as(sound, torch.uint8), send(recipe, sound)), (k, len(given) - k, groups)
        if are_short(shards):
            launch_tiles(len(given), shards, *pointers, *counts)
        else:
            programs, shards, layout = share_out(shards, groups)
            launch(has_whole_vectors(shards))(programs, shards, *pointers, 0, *counts, *layout)
        return sound

    return verify


@functools.lru_cache(maxsize=256)
def _spares_recipe(given: tuple[int, ...], k: int, matrix: str) -> tuple[int, tuple[int, ...]]:
    """The number of groups, and the words for `verify_shards` or `verify_short_shards`."""
    _check_distinct(given)
    weights = reference.weights(given[:k], given[k:], matrix)
    starts = range(0, len(weights), GROUP)
    return len(starts), tuple(word for start in starts for word in _columns(weights, start))


@op("gf2_decode", syncs=True)
def decode_op(shards: Tensor, given: list[int], *, k: int, matrix: str) -> Tensor:
    """The k data shards, if all the given ones agree. It has no planner, as the ops that it calls do."""
    sound = verify_op(shards, given, k=k, matrix=matrix)
    data = rebuild_op(shards, given, 0, k, k=k, matrix=matrix)
    if not sound.all():
        raise ValueError(describe_damage(sound))
    return data


@decode_op.fake
def _(shards: Tensor, given: list[int], *, k: int, matrix: str) -> Tensor:
    return _new_shards(shards, given, 0, k)


def describe_damage(sound: Tensor) -> str:
    return (
        f"shards must agree with each other, got some that don't{name_stripes(~sound)}: "
        "one is damaged, has the wrong index, or comes from other data or another code"
    )


def name_stripes(chosen: Tensor) -> str:
    if chosen.ndim == 0:
        return " in the one stripe"
    places = chosen.nonzero()
    names = [str(place[0] if chosen.ndim == 1 else tuple(place)) for place in places[:_MOST_NAMED].tolist()]
    others = f" and {len(places) - len(names):,} more" if len(places) > len(names) else ""
    return f" in stripe{'s' * (len(places) > 1)} {', '.join(names)}{others}"
