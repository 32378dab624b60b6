"""`CompressedLinear`, the layer that multiplies by a compressed weight."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter
from torch.nn.functional import linear as plain_linear

from bitwarp._checks import check_int, check_shape, check_tensor, check_type
from bitwarp._devices import Device, as_device
from bitwarp.nn.holder import MAX_FEATURES, TO_COMPRESS, Holder, is_frozen, runs_packed, why_unfit
from bitwarp.nn.weight import size_of
from bitwarp.ops.nn.linear import linear_op
from bitwarp.ops.nn.packing import refuse_storing
from bitwarp.ops.plans import planned
from bitwarp.ops.private import is_transformed


class CompressedLinear(Holder, Linear):
    """A `torch.nn.Linear` whose bfloat16 weight takes about 70% of the memory, losslessly.

    `from_linear` makes one. The constructor makes a layer of zeros, to load a state dict into. The weight is
    a `Parameter` that starts frozen. It can be read and written like any other, and is saved as a plain one.

    Example:
        >>> linear = torch.nn.Linear(512, 256, dtype=torch.bfloat16)
        >>> layer = CompressedLinear.from_linear(linear)
        >>> torch.equal(layer.weight, linear.weight), layer.nbytes < 0.7 * linear.weight.nbytes
        (True, True)
        >>> layer(torch.ones(3, 512, dtype=torch.bfloat16)).shape
        torch.Size([3, 256])
    """

    _plain_class = Linear

    def __init__(self, in_features: int, out_features: int, bias: bool = True, device: Device = None) -> None:
        Module.__init__(self)
        self.in_features = check_int("in_features", in_features, 0, MAX_FEATURES)
        self.out_features = check_int("out_features", out_features, 0, MAX_FEATURES)
        zeros = torch.zeros((out_features, in_features), dtype=torch.bfloat16, device=as_device(device))
        self._parameters["weight"] = self._frozen_copy(zeros)
        self.register_parameter("bias", Parameter(zeros.new_zeros(out_features)) if bias else None)

    @classmethod
    def from_linear(cls, linear: Linear, *, device: Device = None) -> Self:
        """A compressed copy of a bfloat16 layer, on its own device unless another is given. It syncs."""
        check_type("linear", linear, Linear)
        if problem := (
            "it has its own forward" if has_own_forward(linear) else why_unfit(linear, ["weight"])
        ):
            raise TypeError(f"linear must be a plain bfloat16 layer, but {problem}")
        weight, bias = linear.weight, linear.bias
        place = weight.device if device is None else as_device(device)
        layer = cls(weight.shape[1], weight.shape[0], bias=False, device="meta").train(linear.training)
        if bias is not None:
            layer.bias = Parameter(bias.detach().to(place, copy=True), bias.requires_grad)
        layer.weight, layer._was_frozen = cls._frozen_copy(weight.to(place)), is_frozen(linear, linear.weight)
        return layer

    def to_linear(self) -> Linear:
        """A plain copy, whose weight requires a gradient."""
        linear = Linear(self.in_features, self.out_features, bias=False, device="meta").train(self.training)
        linear.weight = Parameter(self.weight.detach().clone())
        linear.register_parameter("bias", copy.deepcopy(self.bias))
        return linear

    @property
    def nbytes(self) -> int:
        """The memory that the weight and the bias take."""
        return size_of(self.weight) + (0 if self.bias is None else self.bias.nbytes)

    def forward(self, input: Tensor) -> Tensor:
        """`input @ weight.T + bias`, over the last dimension. It never syncs."""
        weight: Any = self.weight
        bias: Tensor | None = self.bias
        if not runs_packed(weight):
            return plain_linear(input, weight, bias)
        packed, (rows, columns) = weight.packed, weight.form.shape
        if torch.is_autocast_enabled(kind := "cuda" if packed.is_cuda else "cpu"):
            if torch.get_autocast_dtype(kind) != torch.bfloat16:
                return plain_linear(input, weight, bias)
            if isinstance(input, Tensor) and input.dtype in (torch.float32, torch.float16):
                input = input.bfloat16()
            if bias is not None:
                bias = bias.bfloat16()
        run = _plan_forward(input, packed, bias)
        if input.shape[-1] != columns:
            raise ValueError(f"input must have {columns} features, got shape {tuple(input.shape)}")
        if bias is not None:
            check_shape("bias", bias, (rows,))
        if is_transformed():
            return plain_linear(input, weight, bias)  # the op has a backward pass alone
        return run(input, packed, bias, rows)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, nbytes={self.nbytes}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 1.1.0 stored the plain weight beside the parameters."""
        if "weight" in state:
            check_tensor("weight", weight := (state := dict(state)).pop("weight"), [torch.bfloat16], ndim=2)
            state["out_features"], state["in_features"] = weight.shape
            state["_parameters"] = {"weight": Parameter(weight, requires_grad=False), **state["_parameters"]}
            state[TO_COMPRESS] = {"weight": False}
        super().__setstate__(state)


def has_own_forward(layer: Linear) -> bool:
    return type(layer).forward not in (Linear.forward, CompressedLinear.forward)


@planned
def _plan_forward(x: Tensor, packed: Tensor, bias: Tensor | None) -> Callable:
    check_tensor("input", x, [torch.bfloat16], device=packed.device)
    if x.ndim == 0:
        raise ValueError("input must have at least one dimension, got a scalar")
    if bias is not None:
        check_tensor("bias", bias, [torch.bfloat16], ndim=1, device=packed.device)
    if torch.jit.is_tracing():
        refuse_storing()
    return linear_op.plan(x, packed, bias)
