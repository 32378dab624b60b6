"""What a module needs in order to hold compressed weights: to move, to load and to be pickled."""

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module, Parameter

from bitwarp.nn.origins import check_origin
from bitwarp.nn.weight import Compressed, CompressedWeight, become, compressed, compressed_anyway
from bitwarp.ops.private import is_within

MAX_FEATURES = 1 << 30

TO_COMPRESS = "_to_compress"
"""In a pickled module: the names of the weights that were compressed, and whether each was turned."""


class Holder(Module):
    _plain_class: Any = None
    """What the module is once its weights are plain again, if that is another class."""
    _was_frozen = False
    """Whether the plain weights were, which tells `compress_model` that other layers may be adapters."""

    @staticmethod
    def _compress(weight: Tensor, turned: bool = False) -> Tensor | None:
        return compressed(weight, turned)

    @classmethod
    def _frozen_copy(cls, weight: Tensor, turned: bool = False) -> Parameter:
        """It is plain if it isn't compressed. Gradients can pass it even if it is made in inference mode."""
        with torch.inference_mode(False):
            if (copied := cls._compress(weight, turned)) is None:
                copied = weight.detach().clone(memory_format=torch.contiguous_format)
            return Parameter(copied, requires_grad=False)

    def _compressed_weights(self) -> dict[str, Any]:
        return {name: each for name, each in self._parameters.items() if type(each) is CompressedWeight}

    def _release(self) -> None:
        """Its weights are plain again."""
        vars(self).pop("_was_frozen", None)
        self.__class__ = self._plain_class or type(self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to()` and the like come here. To refuse a cast would leave the rest of a model cast by half."""
        if not (weights := self._compressed_weights()):
            return super()._apply(fn, recurse)
        for name, weight in weights.items():
            with torch.no_grad():
                new = fn(weight)
                if new.dtype == torch.bfloat16 and not isinstance(new, Compressed):  # as from `to_empty`
                    new = compressed_anyway(new.zero_() if weight.is_meta else new, weight.form.turned)
            if new.is_meta != weight.is_meta:  # as in torch, whoever holds the old weight keeps it
                self._parameters[name] = Parameter(new, weight.requires_grad)
            elif new is not weight:
                become(weight, new)
        # torch would swap a compressed weight for a new one, which it refuses once a model was compiled.
        parameters = self._parameters
        self._parameters = {name: each for name, each in parameters.items() if name not in weights}
        try:
            super()._apply(fn, recurse)
        finally:
            parameters.update(self._parameters)
            self._parameters = parameters
        if not self._compressed_weights():
            warnings.warn(
                "a cast turns each compressed layer back into a plain one, still frozen", stacklevel=2
            )
            self._release()
        return self

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        """`assign=True` takes a compressed copy of each weight that it is given."""
        if metadata.get("assign_to_params_buffers"):
            for name, own in self._compressed_weights().items():
                if isinstance(weight := state.get(prefix + name), Tensor) and weight.ndim == own.ndim:
                    copied = self._frozen_copy(weight.bfloat16(), own.form.turned)
                    state = state | {prefix + name: copied.detach()}
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def __getstate__(self) -> dict[str, Any]:
        turned = {name: each.form.turned for name, each in self._compressed_weights().items()}
        return super().__getstate__() | {TO_COMPRESS: turned}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != TO_COMPRESS})
        if state.get(TO_COMPRESS) and is_within("_legacy_load"):  # it fills in the weights only after this
            warnings.warn(
                "layers saved with _use_new_zipfile_serialization=False load plain: call compress_model",
                stacklevel=1,
            )
            return
        for name, turned in state.get(TO_COMPRESS, {}).items():
            weight: Any = self._parameters[name]
            if not isinstance(weight, Compressed) and (smaller := self._compress(weight, turned)) is not None:
                become(weight, smaller)


class Foreign(Holder):
    """What is mixed into another library's class. pickle couldn't find the result by its name."""

    def _take_over(self) -> None:
        """The module has just become one of these."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return new_holder, (type(self).__bases__[0], self._plain_class), self.__getstate__()


@functools.cache
def holder_class(mixin: Any, plain: Any) -> type:
    """It keeps the name, by which libraries choose what to split, wrap or shard."""
    names = {"__module__": plain.__module__, "__qualname__": plain.__qualname__, "_plain_class": plain}
    return type(plain.__name__, (mixin, plain), names)


def new_holder(mixin: type, plain: type) -> Any:
    """Pickles hold this name."""
    return object.__new__(holder_class(mixin, plain))


def runs_packed(weight: Any, turned: bool = False) -> bool:
    """Whether a layer can give it to our ops, which have no gradient for it."""
    if type(weight) is not CompressedWeight:
        return False
    if not is_dynamo_compiling():
        check_origin(weight)
    return not (weight.requires_grad and torch.is_grad_enabled()) and weight.form.turned == turned


def why_unfit(layer: Module, names: Iterable[str]) -> str | None:
    """Why the layer wouldn't do what it does with these weights compressed, if it wouldn't."""
    if "forward" in vars(layer):
        return "it has its own forward"
    for name in names:
        weight: Any = layer._parameters.get(name)
        if type(weight) not in (Parameter, CompressedWeight) or weight.layout != torch.strided:
            return f"its {name} isn't a plain parameter"
        for each in name, "bias", f"{name}_bias":
            if isinstance(tensor := getattr(layer, each, None), Tensor) and tensor.dtype != torch.bfloat16:
                return f"its {each} is {tensor.dtype}"
    return None


def is_frozen(layer: Module, weight: Tensor) -> bool:
    """Whether the program has frozen it. Compressing does so too, which doesn't count.

    The layer knows how it was before compressing, and still does once accelerate or a load has replaced its
    weight. A change since then is seen by the weight alone, which doesn't know its layers.
    """
    was_frozen = getattr(layer, "_was_frozen", True)
    return not weight.requires_grad and getattr(weight, "kept_frozen", was_frozen)
