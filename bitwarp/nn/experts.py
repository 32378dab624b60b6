"""`CompressedExperts`, and the steps of any layer of experts: route, gather, multiply, and combine."""

import itertools
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from bitwarp import bucket
from bitwarp._checks import FLOATS, INTEGERS, check_buffer, check_int, check_shape, check_tensor
from bitwarp._devices import Device, as_device
from bitwarp.nn.holder import MAX_FEATURES, Holder, runs_packed
from bitwarp.nn.weight import Compressed, compressed_anyway, size_of
from bitwarp.ops.bucket.combine import combine_in_torch, combine_op, spread_in_torch, spread_op
from bitwarp.ops.nn.experts import experts_op
from bitwarp.ops.private import is_transformed

_MAX_EXPERTS = 1 << 16


def silu_gating(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return functional.silu(gate) * up


class CompressedExperts(Holder):
    """The experts of a mixture, whose bfloat16 weights take about 70% of the memory, losslessly.

    `from_weights` makes one. The constructor makes one of zeros, to load a state dict into. Its parameters
    `gate_up` and `down` behave as a `CompressedLinear`'s weight does.

    Example:
        >>> gate_up, down = torch.randn(4, 64, 128).bfloat16(), torch.randn(4, 128, 32).bfloat16()
        >>> experts = CompressedExperts.from_weights(gate_up, down)
        >>> ids, weights = torch.tensor([[0, 3], [2, -1]]), torch.full((2, 2), 0.5)
        >>> experts(torch.ones(2, 128, dtype=torch.bfloat16), ids, weights).shape
        torch.Size([2, 128])
    """

    gate_up: Parameter
    down: Parameter
    gate_up_bias: Parameter | None
    down_bias: Parameter | None

    def __init__(
        self,
        num_experts: int,
        hidden: int,
        inner: int,
        *,
        bias: bool = False,
        gating: Callable[[Tensor], Tensor] | None = None,
        device: Device = None,
    ) -> None:
        super().__init__()
        num_experts = check_int("num_experts", num_experts, 1, _MAX_EXPERTS)
        hidden = check_int("hidden", hidden, 1, MAX_FEATURES // num_experts)
        inner = check_int("inner", inner, 1, MAX_FEATURES // (2 * num_experts))
        if not (gating is None or callable(gating)):
            raise TypeError(f"gating must be a function or None, got {type(gating).__name__}")
        self.gating = gating
        for name, shape in (
            ("gate_up", (num_experts, 2 * inner, hidden)),
            ("down", (num_experts, hidden, inner)),
        ):
            zeros = torch.zeros(shape, dtype=torch.bfloat16, device=as_device(device))
            self.register_parameter(name, self._frozen_copy(zeros))
            self.register_parameter(f"{name}_bias", Parameter(zeros.new_zeros(shape[:2])) if bias else None)

    @classmethod
    def from_weights(
        cls,
        gate_up: Tensor,
        down: Tensor,
        *,
        gate_up_bias: Tensor | None = None,
        down_bias: Tensor | None = None,
        gating: Callable[[Tensor], Tensor] | None = None,
        device: Device = None,
    ) -> Self:
        """A compressed copy of these bfloat16 weights, on their own device unless another is given. It syncs.

        Args:
            gate_up: Of shape (experts, 2 * inner, hidden), with the gate's rows first.
            down: Of shape (experts, hidden, inner).
            gate_up_bias, down_bias: Of shapes (experts, 2 * inner) and (experts, hidden).
            gating: What turns each row of 2 * inner values into one of inner. By default `silu(gate) * up`.
        """
        check_tensor("gate_up", gate_up, [torch.bfloat16], ndim=3)
        check_tensor("down", down, [torch.bfloat16], ndim=3)
        experts, hidden, inner = down.shape
        check_shape("gate_up", gate_up, (experts, 2 * inner, hidden))
        place = gate_up.device if device is None else as_device(device)
        layer = cls(experts, hidden, inner, gating=gating, device="meta")
        for name, weight, bias in ("gate_up", gate_up, gate_up_bias), ("down", down, down_bias):
            layer.register_parameter(name, cls._frozen_copy(weight.detach().to(place)))
            if bias is not None:
                check_tensor(f"{name}_bias", bias, [torch.bfloat16])
                check_shape(f"{name}_bias", bias, weight.shape[:2])
                setattr(
                    layer, f"{name}_bias", Parameter(bias.detach().to(place, copy=True), bias.requires_grad)
                )
        return layer

    @property
    def nbytes(self) -> int:
        """The memory that the weights and the biases take."""
        return sum(map(size_of, self.parameters()))

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor, *, status: Tensor | None = None) -> Tensor:
        """For each token, the weighted sum of its experts' results. It never syncs.

        Args:
            x: Of shape (tokens, hidden).
            ids: Integers of shape (tokens, k). -1 and the number of experts choose none. Any other id that
                names no expert raises `ValueError` on the CPU, and on a GPU makes the whole result NaN.
            weights: Floats of that shape.
            status: An int32 scalar, which gets a `Status`: `BAD_DATA` for such an id. Then nothing is raised.
        """

        def compute(rows: Tensor, offsets: Tensor) -> Tensor:
            inner = (self.gating or silu_gating)(multiply(rows, self.gate_up, self.gate_up_bias, offsets))
            check_shape("the gating's result", inner, (rows.shape[0], self.down.shape[2]))
            return multiply(inner.to(rows.dtype), self.down, self.down_bias, offsets)

        experts, hidden, _ = self.down.shape
        if (
            torch.is_autocast_enabled(self.down.device.type)
            and isinstance(x, Tensor)
            and x.is_floating_point()
        ):
            x = x.to(self.down.dtype)
        check_tensor("x", x, [self.down.dtype], ndim=2, device=self.down.device)
        check_shape("x", x, (x.shape[0], hidden))
        if status is not None:
            check_buffer("status", status, torch.int32, x.device, ())
        return mix(compute, experts, x, ids, weights, status)

    @staticmethod
    def _compress(weight: Tensor, turned: bool = False) -> Tensor:
        """Even a weight too small to shrink is packed, as a plain one would make each call sync."""
        return compressed_anyway(weight, turned)

    def extra_repr(self) -> str:
        experts, hidden, inner = self.down.shape
        return f"num_experts={experts}, hidden={hidden}, inner={inner}, nbytes={self.nbytes}"


def mix(
    compute: Callable[[Tensor, Tensor], Tensor],
    experts: int,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    status: Tensor | None = None,
) -> Tensor:
    """`compute` takes a row for each choice, by expert, and their offsets. It gives zeros after the last."""
    check_tensor("ids", ids, INTEGERS, ndim=2, device=x.device)
    check_shape("ids", ids, (x.shape[0], ids.shape[1]))
    check_tensor("weights", weights, FLOATS, device=x.device)
    check_shape("weights", weights, ids.shape)
    routed = bucket.Routed.empty(ids.shape, experts, device=x.device)
    ids = ids.long()
    verdict = bucket.route_into(routed, ids.where(ids != experts, -1))
    if status is not None:
        status.copy_(verdict)
    elif x.is_cpu and not torch.compiler.is_compiling() and verdict:
        stray = next(each for each in ids.flatten().tolist() if not -1 <= each <= experts)
        raise ValueError(f"ids must be from -1 to the number of experts, {experts}, got {stray}")
    spread, combine = (spread_in_torch, combine_in_torch) if is_transformed() else (spread_op, combine_op)
    rows = compute(spread(x, routed.order, routed.slots), routed.offsets)
    return combine(rows, routed.slots, weights, verdict)


def multiply(rows: Tensor, weight: Any, bias: Tensor | None, offsets: Tensor, turned: bool = False) -> Tensor:
    """Each expert's rows times its weight. It syncs if that is plain, or is being trained."""
    experts, outputs = offsets.shape[0] - 1, weight.shape[2 if turned else 1]
    sizes = (rows.shape[1], outputs) if turned else (outputs, rows.shape[1])
    check_shape("the experts' weight", weight, (experts, *sizes))
    check_tensor("the experts' input", rows, [weight.dtype], device=weight.device)
    if bias is not None:
        check_tensor("the experts' bias", bias, [weight.dtype], device=weight.device)
        check_shape("the experts' bias", bias, (experts, outputs))
    if runs_packed(weight, turned) and not is_transformed():
        return experts_op(rows, weight.packed, bias, offsets, outputs, False)
    whole = weight.clone() if isinstance(weight, Compressed) else weight  # or each expert would unpack all
    plain, bounds = (whole.mT if turned else whole).unbind(), offsets.tolist()
    with torch.autocast(rows.device.type, enabled=False):
        runs = [
            functional.linear(rows[start:end], plain[i], None if bias is None else bias[i])
            for i, (start, end) in enumerate(itertools.pairwise(bounds))
        ]
    return functional.pad(torch.cat(runs), (0, 0, 0, len(rows) - bounds[-1]))
