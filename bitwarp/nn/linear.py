"""`CompressedLinear`, the layer that multiplies by a compressed weight."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter
from torch.nn.functional import linear as plain_linear

from bitwarp._checks import check_int, check_shape, check_tensor, check_type
from bitwarp._devices import Device, as_device
from bitwarp.nn.weight import Compressed, CompressedWeight, become, compressed, compressed_anyway, size_of
from bitwarp.ops.nn.linear import linear_op
from bitwarp.ops.nn.packing import refuse_storing
from bitwarp.ops.plans import planned
from bitwarp.ops.private import is_transformed

_MAX_FEATURES = 1 << 30


class CompressedLinear(Linear):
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

    _was_frozen = False
    """Whether the plain weight was, which tells `compress_model` that other layers may be adapters."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True, device: Device = None) -> None:
        Module.__init__(self)
        self.in_features = check_int("in_features", in_features, 0, _MAX_FEATURES)
        self.out_features = check_int("out_features", out_features, 0, _MAX_FEATURES)
        zeros = torch.zeros((out_features, in_features), dtype=torch.bfloat16, device=as_device(device))
        self._parameters["weight"] = _frozen_copy(zeros)
        self.register_parameter("bias", Parameter(zeros.new_zeros(out_features)) if bias else None)

    @classmethod
    def from_linear(cls, linear: Linear, *, device: Device = None) -> Self:
        """A compressed copy of a bfloat16 layer, on its own device unless another is given. It syncs."""
        check_type("linear", linear, Linear)
        if problem := why_unfit(linear):
            raise TypeError(f"linear must be a plain bfloat16 layer, but {problem}")
        weight, bias = linear.weight, linear.bias
        place = weight.device if device is None else as_device(device)
        layer = cls(weight.shape[1], weight.shape[0], bias=False, device="meta").train(linear.training)
        if bias is not None:
            layer.bias = Parameter(bias.detach().to(place, copy=True), bias.requires_grad)
        layer.weight, layer._was_frozen = _frozen_copy(weight.to(place)), is_frozen(linear)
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
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if type(weight) is not CompressedWeight or (weight.requires_grad and torch.is_grad_enabled()):
            return plain_linear(input, weight, bias)
        packed, (rows, columns) = weight.packed, weight.matrix_shape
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

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to()` and the like come here. To refuse a cast would leave the rest of a model cast by half."""
        weight = self._parameters.get("weight")
        if type(weight) is not CompressedWeight:
            return super()._apply(fn, recurse)
        with torch.no_grad():
            new = fn(weight)
            if new.dtype == torch.bfloat16 and not isinstance(new, Compressed):  # as from `to_empty`
                new = compressed_anyway(new.zero_() if weight.is_meta else new)
        if new.is_meta != weight.is_meta:  # as in torch, whoever holds the old weight keeps it
            self._parameters["weight"] = Parameter(new, weight.requires_grad)
        elif new is not weight:
            become(weight, new)
        # torch would swap a compressed weight for a new one, which it refuses once a model was compiled.
        parameters = self._parameters
        self._parameters = {name: each for name, each in parameters.items() if name != "weight"}
        try:
            super()._apply(fn, recurse)
        finally:
            parameters.update(self._parameters)
            self._parameters = parameters
        if new.dtype != torch.bfloat16:
            warnings.warn("a cast turns each CompressedLinear back into a plain Linear", stacklevel=2)
            self.__class__ = Linear
        return self

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        """`assign=True` takes a compressed copy of the weight that it is given."""
        weight = state.get(key := f"{prefix}weight")
        if metadata.get("assign_to_params_buffers") and isinstance(weight, Tensor) and weight.ndim == 2:
            state = state | {key: _frozen_copy(weight.to(torch.bfloat16)).detach()}
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def __getstate__(self) -> dict[str, Any]:
        """A weight that is to be compressed again stands apart from the other parameters."""
        state, others = super().__getstate__(), dict(self._parameters)
        if type(others.get("weight")) is not CompressedWeight:
            return state
        return state | {"weight": others.pop("weight"), "_parameters": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "weight"})
        if "weight" not in state:
            return
        check_tensor("weight", weight := state["weight"], [torch.bfloat16], ndim=2)
        self.out_features, self.in_features = weight.shape
        weight = weight if isinstance(weight, Parameter) else Parameter(weight, requires_grad=False)
        self._parameters = {"weight": weight, **self._parameters}
        if not isinstance(weight, Compressed) and (smaller := compressed(weight)) is not None:
            become(weight, smaller)


def why_unfit(layer: Linear) -> str | None:
    """Why a compressed copy of this layer wouldn't do what it does, if it wouldn't."""
    if type(layer).forward not in (Linear.forward, CompressedLinear.forward) or "forward" in vars(layer):
        return "it has its own forward"
    weight: Any = layer._parameters.get("weight")
    if type(weight) not in (Parameter, CompressedWeight) or weight.layout != torch.strided:
        return "its weight isn't a plain parameter"
    for name, tensor in ("weight", weight), ("bias", layer.bias):
        if tensor is not None and tensor.dtype != torch.bfloat16:
            return f"its {name} is {tensor.dtype}"
    return None


def is_frozen(layer: Linear) -> bool:
    """Whether the program has frozen it. Compressing does so too, which doesn't count.

    The layer knows how it was before compressing, and still does once accelerate or a load has replaced its
    weight. A change since then is seen by the weight alone, which doesn't know its layers.
    """
    was_frozen = getattr(layer, "_was_frozen", True)
    return not layer.weight.requires_grad and getattr(layer.weight, "kept_frozen", was_frozen)


def convert(layer: Any, device: torch.device | None = None) -> int:
    """Compress a `Linear` in place. Return the packed weight's size, or 0 if it wouldn't shrink.

    The layer changes its class, and so keeps its hooks, its bias and its place in every parent. The weight
    stays the object that optimizers hold.
    """
    if (weight := compressed(layer.weight.detach().to(device))) is None:
        return 0
    layer.out_features, layer.in_features = weight.shape
    layer._was_frozen = is_frozen(layer)
    vars(layer.weight).pop("kept_frozen", None)
    become(layer.weight, weight, frozen=True)
    layer.__class__ = CompressedLinear
    return size_of(weight)


def _frozen_copy(weight: Tensor) -> Parameter:
    """It is plain if it wouldn't shrink. Gradients can pass it even if it is made in inference mode."""
    with torch.inference_mode(False):
        if (copied := compressed(weight)) is None:
            copied = weight.detach().clone(memory_format=torch.contiguous_format)
        return Parameter(copied, requires_grad=False)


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
