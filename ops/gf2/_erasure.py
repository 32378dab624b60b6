"""`torch.ops.bitwarp.gf2_rebuild`: Reed-Solomon encoding and decoding, which are one job."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence

from torch import Tensor

from bitwarp.ops._register import op
from bitwarp.ops._steps import Send
from bitwarp.ops._tensors import ceil_div, from_bytes, to_bytes
from bitwarp.ops.gf2._arithmetic import field_arithmetic
from bitwarp.ops.gf2._matmul import SPAN, has_whole_vectors, span_options
from bitwarp.reference.gf2 import erasure as reference
from bitwarp.triton_kernels.gf2 import erasure as kernels

_GROUP = 4  # shards that a program computes, one for each byte of a word
_NO_ROW = -1


@op("gf2_rebuild")
def rebuild_op(shards: Tensor, given: list[int], first: int, count: int, *, k: int, matrix: str) -> Tensor:
    """The `count` shards from number `first`, out of k or more with the `given` numbers."""
    _check_distinct(given)
    out, wanted = _new_shards(shards, given, first, count), range(first, first + count)
    stripes = math.prod(shards.shape[:-2])
    sources, targets = (each.reshape(stripes, *each.shape[-2:]) for each in (shards, out))
    for source, target in zip(sources, targets, strict=True):
        rows = reference.rebuild(dict(zip(given, map(to_bytes, source), strict=True)), wanted, k, matrix)
        target.copy_(from_bytes(b"".join(rows), out.device).view(target.shape))
    return out


def _check_distinct(given: Sequence[int]) -> None:
    if len(set(given)) < len(given):
        repeated = Counter(given).most_common(1)[0][0]
        raise ValueError(f"indices must name each shard once, got {repeated} more than once")


@rebuild_op.fake
def _new_shards(shards: Tensor, given: list[int], first: int, count: int, **options: object) -> Tensor:
    return shards.new_empty(size=(*shards.shape[:-2], count, shards.shape[-1]))


@rebuild_op.planner
def _(shards: Tensor, *, k: int, matrix: str) -> Callable[..., Tensor]:
    send, arithmetic = Send(), field_arithmetic(hex(reference.MODULUS), shards.device)
    launch = arithmetic.launches(kernels.rebuild_shards, span_options)

    def rebuild(shards: Tensor, given: list[int], first: int, count: int) -> Tensor:
        out, size = _new_shards(shards, given, first, count), shards.shape[-1]
        groups, recipe = _recipe(tuple(given), first, count, k, matrix)
        if out.numel() == 0:
            return out
        shards = shards if shards.stride(-1) == 1 else shards.contiguous()
        shards = shards if shards.ndim <= 3 else shards.flatten(0, -3)
        stripes, stripe_stride = (len(shards), shards.stride(0)) if shards.ndim == 3 else (1, 0)
        sizes = groups, len(given), count, size, shards.stride(-2), stripe_stride
        programs = stripes * groups * ceil_div(size, SPAN)
        if programs >= 1 << 31:
            raise ValueError(
                f"a batch of shards this short must have under {(1 << 31) // groups} stripes, got {stripes}"
            )
        launch(has_whole_vectors(shards))(programs, shards, out, send(recipe, out), *sizes)
        return out

    return rebuild


@functools.lru_cache(maxsize=256)
def _recipe(
    given: tuple[int, ...], first: int, count: int, k: int, matrix: str
) -> tuple[int, tuple[int, ...]]:
    """The number of groups, and the words that `triton_kernels/gf2/erasure.py` describes."""
    _check_distinct(given)
    wanted, used = range(first, first + count), reference.best_of(given, k)
    lost = [shard for shard in wanted if shard not in given]
    weights = reference.weights(used, lost, matrix)
    words: list[int] = []
    starts = range(0, max(1, len(lost)), _GROUP)
    for start in starts:
        columns = dict(zip(used, zip(*weights[start : start + _GROUP], strict=True), strict=False))
        for shard in given:
            words.append(int.from_bytes(columns.get(shard, ()), "little", signed=True))
            words.append(shard - first if start == 0 and shard in wanted else _NO_ROW)
        rows = [shard - first for shard in lost[start : start + _GROUP]]
        words += rows + [_NO_ROW] * (_GROUP - len(rows))
    return len(starts), tuple(words)
