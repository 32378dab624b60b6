"""`torch.ops.bitwarp.gf2_decode_each` and its form with no sync, for stripes that each kept other shards."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops.forms import Steps, syncing
from bitwarp.ops.gf2 import erasure
from bitwarp.ops.gf2.arithmetic import field_arithmetic
from bitwarp.ops.gf2.matmul import has_whole_vectors, span_options
from bitwarp.ops.gf2.tuning import OWN_JOBS, OWN_SHARD, OWN_STRIPES, RECIPE_BYTES
from bitwarp.ops.memory import Pointer, new_vector, seen_as
from bitwarp.ops.status import BAD_DATA
from bitwarp.ops.tensors import ceil_div, contiguous
from bitwarp.reference.gf2 import erasure as reference
from bitwarp.triton_kernels.gf2 import erasure as kernels
from bitwarp.triton_kernels.gf2 import own_losses, recipes
from bitwarp.triton_kernels.gf2.spec import Spec


@syncing("gf2_decode_each", buffers=["out"])
def decode_each_op(shards: Tensor, indices: Tensor, *, k: int, m: int, matrix: str) -> Tensor:
    """The k data shards of each stripe, whose k or more shards have that stripe's `indices`."""
    if problem := _find_bad_index(indices, k + m):
        raise ValueError(problem)
    out, sound = _new_data(shards, indices, k=k), shards.new_ones(shards.shape[:-2], dtype=torch.bool)
    for at in itertools.product(*map(range, sound.shape)):
        given = indices[at].tolist()
        sound[at] = erasure.verify_op.on_cpu(shards[at], given, k=k, matrix=matrix)
        out[at] = erasure.rebuild_op.on_cpu(shards[at], given, 0, k, k=k, matrix=matrix)
    if not sound.all():
        raise ValueError(erasure.describe_damage(sound))
    return out


@decode_each_op.fake
def _new_data(shards: Tensor, indices: Tensor, *, k: int, **options: Any) -> Tensor:
    return shards.new_empty(size=(*shards.shape[:-2], k, shards.shape[-1]))


def _find_bad_index(indices: Tensor, total: int) -> str | None:
    ordered = indices.long().sort().values
    if (outside := (ordered[..., 0] < 0) | (ordered[..., -1] >= total)).any():
        return f"each of indices must be from 0 to {total - 1}, got others{erasure.name_stripes(outside)}"
    if (repeats := (ordered.diff() == 0).any(-1)).any():
        return f"indices must name each shard once, got one more than once{erasure.name_stripes(repeats)}"
    return None


def _short_options(spec: Spec, unit: int, lanes: int) -> dict[str, Any]:
    return {"num_warps": own_losses.THREADS.value // 32, "UNIT": unit, "LANES": lanes}


@decode_each_op.steps
class _DecodeEach(Steps):
    status_lies = "on the device"

    def __init__(self, shards: Tensor, indices: Tensor, *, k: int, m: int, matrix: str) -> None:
        self._k, self._m, self._base_factors = k, m, 0 if matrix == "cauchy" else k
        threads = max(32, 1 << (k + m - 1).bit_length())

        def options(spec: Spec, spares: bool) -> dict[str, Any]:
            return {
                "num_warps": threads // 32,
                "SPARES": spares,
                "CAUCHY": matrix == "cauchy",
                "THREADS": threads,
            }

        arithmetic = field_arithmetic(hex(reference.MODULUS), shards.device)
        self._write_recipes = arithmetic.launches(recipes.write_recipes, options)
        self._rebuild = arithmetic.launches(kernels.rebuild_shards, span_options)
        self._verify = arithmetic.launches(kernels.verify_shards, span_options)
        self._decode_short = arithmetic.launches(own_losses.decode_short_stripes, _short_options)

    def allocate(self, shards: Tensor, indices: Tensor) -> tuple[Tensor]:
        return (_new_data(shards, indices, k=self._k),)

    def fill(
        self, status: Tensor, found: Pointer, out: tuple, shards: Tensor, indices: Tensor
    ) -> Tensor | None:
        """The state says which stripes are sound, if they have spare shards."""
        status.zero_()
        k, given, batch = self._k, indices.shape[-1], shards.shape[:-2]
        if 0 in batch:
            return None
        if 0 < shards.shape[-1] < OWN_SHARD + RECIPE_BYTES * k and math.prod(batch) >= OWN_STRIPES:
            return self._fill_short(status, out[0], shards, indices)

        def recipes_for(spares: bool, groups: int, words: int) -> Tensor:
            table = new_vector(shards, (programs := math.prod(batch) * groups) * words, torch.int32)
            self._write_recipes(spares)(
                programs, contiguous(indices), table, status, k, given, k + self._m, groups
            )
            return table

        groups, words = ceil_div(max(1, min(k, self._m)), erasure.GROUP), 2 * k + erasure.GROUP
        programs, flat, layout = erasure.share_out(shards, groups)
        table, by_vectors = recipes_for(False, groups, words), has_whole_vectors(flat)
        if programs == 0:
            return None
        target = out[0] if out[0].data_ptr() % 16 == 0 else torch.empty_like(out[0])
        self._rebuild(by_vectors)(programs, flat, target, table, groups * words, groups, k, k, *layout)
        if target is not out[0]:
            out[0].copy_(target)
        if given == k:
            return None
        groups, sound = ceil_div(given - k, erasure.GROUP), shards.new_ones(batch, dtype=torch.bool)
        pointers = flat, seen_as(sound, torch.uint8), recipes_for(True, groups, k)
        self._verify(by_vectors)(
            erasure.share_out(flat, groups)[0], *pointers, groups * k, k, given - k, groups, *layout
        )
        status |= ~sound.all() * BAD_DATA
        return sound

    def _fill_short(self, status: Tensor, out: Tensor, shards: Tensor, indices: Tensor) -> Tensor | None:
        k, m, (*batch, given, size) = self._k, self._m, shards.shape
        shards = (shards if size == 1 or shards.stride(-1) == 1 else contiguous(shards)).flatten(0, -3)
        strides, most_lost = (shards.stride(1), shards.stride(0)), min(k, m)
        in_words = size > 8 and math.gcd(size, shards.data_ptr(), out.data_ptr(), *strides) % 4 == 0
        unit, wanted = 4 if in_words else 1, max(1, given - k + most_lost)
        lanes = 2 if wanted <= 2 else 4
        jobs = ceil_div(size, own_losses.UNITS.value * unit) * ceil_div(wanted, lanes)
        # An odd number of words spreads the records over the banks.
        pitch = 4 * (ceil_div(k + m, 32) + ceil_div(2 * given + 3 * most_lost, 4) | 1)
        room = min(own_losses.THREADS.value, own_losses.RECORD_BYTES.value // pitch)
        per_tile = min(max(1, OWN_JOBS // jobs), room)

        sound = shards.new_ones(batch, dtype=torch.bool) if given > k else None
        verdicts = out if sound is None else seen_as(sound, torch.uint8)
        pointers = shards, contiguous(indices), out, verdicts, status
        sizes = k, m, given, self._base_factors, len(shards), size, *strides, per_tile, jobs, pitch
        self._decode_short(unit, lanes)(ceil_div(len(shards), per_tile), *pointers, *sizes)
        return sound

    def explain(self, sound: Tensor, shards: Tensor, indices: Tensor) -> str:
        return _find_bad_index(indices, self._k + self._m) or erasure.describe_damage(sound)
