"""torch's ops that run straight from the packed bytes: products with a weight on the right, and embeddings.

So any module's own `forward` gets the fused kernels. Each function gives None for a call that it can't serve.
"""

from typing import Any

import torch
from torch import Tensor

from bitwarp._virtual import Virtual
from bitwarp.ops import register
from bitwarp.ops.gpu import has_warpgroups
from bitwarp.ops.nn.experts import experts_op
from bitwarp.ops.nn.linear import linear_op, transposed_op
from bitwarp.ops.nn.packing import rows_op

_aten = torch.ops.aten


def take_shortcut(op: Any, args: tuple, options: dict[str, Any]) -> Tensor | None:
    """Autograd has already seen the op, and will come back with those of its gradients."""
    if (shortcut := _SHORTCUTS.get(op)) is None or options:
        return None
    with torch.no_grad():
        return shortcut(*args)


def _is_beside(tensor: Tensor, weight: Virtual, *dtypes: torch.dtype) -> bool:
    is_plain = not isinstance(tensor, Virtual) and tensor.layout == torch.strided
    return (
        is_plain
        and tensor.dtype in dtypes
        and tensor.device == weight.device
        and register.runs_kernels(weight)
    )


def _is_transposed(x: Tensor, right: Any) -> bool | None:
    """Whether x @ right sums over the packed rows. None unless `right` is a whole weight or its `mT`."""
    if not isinstance(right, Virtual) or right.dtype != torch.bfloat16 or right.storage_offset():
        return None
    if not _is_beside(x, right, torch.bfloat16) or x.ndim != right.ndim or x.shape[-1] != right.shape[-2]:
        return None
    if right.is_whole:
        return not right.form.turned
    whole = [(*each[:-2], each[-1], each[-2]) for each in (right.shape, right.stride())]
    return right.form.turned if whole == [right.form.shape, right.form.strides] else None


def _mm(x: Tensor, right: Any, bias: Tensor | None = None) -> Tensor | None:
    if x.ndim != 2 or (transposed := _is_transposed(x, right)) is None:
        return None
    if transposed:
        return transposed_op(x, right.packed, right.shape[1]) if bias is None else None
    return linear_op(x, right.packed, bias, right.shape[1])


def _addmm(bias: Tensor, x: Tensor, right: Any) -> Tensor | None:
    fits = (
        isinstance(right, Virtual)
        and _is_beside(bias, right, torch.bfloat16)
        and bias.shape == right.shape[1:]
    )
    return _mm(x, right, bias) if fits else None


def _bmm(x: Tensor, right: Any) -> Tensor | None:
    if x.ndim != 3 or (transposed := _is_transposed(x, right)) is None or x.shape[0] != right.shape[0]:
        return None
    if transposed and not has_warpgroups(x):  # the op would sync
        return None
    (experts, tokens, _), outputs = x.shape, right.shape[2]
    offsets = torch.arange(experts + 1, device=x.device) * tokens
    y = experts_op(x.flatten(0, 1), right.packed, None, offsets, outputs, transposed)
    return y.view(experts, tokens, outputs)


def _embedding(weight: Any, ids: Tensor, *of_the_gradient: Any) -> Tensor | None:
    is_table = isinstance(weight, Virtual) and weight.is_whole and weight.ndim == 2 and not weight.form.turned
    if not is_table or not _is_beside(ids, weight, torch.int32, torch.int64):
        return None
    return rows_op(weight.packed, ids, *weight.form.shape)


_SHORTCUTS: dict[Any, Any] = {
    _aten.mm.default: _mm,
    _aten.addmm.default: _addmm,
    _aten.bmm.default: _bmm,
    _aten.embedding.default: _embedding,
}
