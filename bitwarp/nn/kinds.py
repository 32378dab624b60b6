"""The kinds of module whose weights can be compressed, and turning one into its compressed self."""

from typing import Any, NamedTuple

import torch
from torch.nn import Embedding, Linear, Module

from bitwarp.nn.experts import CompressedExperts
from bitwarp.nn.holder import Foreign, Holder, holder_class
from bitwarp.nn.linear import CompressedLinear, has_own_forward
from bitwarp.nn.weight import Compressed, become, compressed, size_of


class Kind(NamedTuple):
    names: tuple[str, ...]
    """Those of its weights."""
    turned: bool = False


def kind_of(module: Any) -> Kind | None:
    """transformers' classes are known by their names, so as not to import it."""
    if isinstance(module, Linear | Embedding):
        return Kind(("weight",))
    if isinstance(module, CompressedExperts):
        return Kind(("gate_up", "down"))
    if _is_registered(module):
        return Kind(("gate_up_proj" if module.has_gate else "up_proj", "down_proj"), module.is_transposed)
    theirs = {each.__name__ for each in type(module).__mro__ if each.__module__.startswith("transformers.")}
    if "Conv1D" in theirs:
        return Kind(("weight",), turned=True)
    return Kind(("gate_up_proj", "down_proj"), turned=True) if "Llama4TextExperts" in theirs else None


def _is_registered(module: Module) -> bool:
    """Whether transformers' `use_experts_implementation` has decorated its class."""
    is_wrapped = hasattr(type(module).forward, "__wrapped__") and hasattr(module, "_apply_gate")
    return is_wrapped and {"config", "has_gate", "has_bias", "is_transposed"} <= vars(module).keys()


def compress_weight(layer: Module, name: str, device: torch.device | None = None, *, freeze: bool) -> int:
    """Return its new size, or 0 if it wouldn't shrink. It stays the object that optimizers hold."""
    weight, kind = layer.get_parameter(name), kind_of(layer)
    compress = layer._compress if isinstance(layer, Holder) else compressed
    if kind is None or (smaller := compress(weight.detach().to(device), kind.turned)) is None:
        return 0
    vars(weight).pop("kept_frozen", None)
    become(weight, smaller, frozen=freeze)
    return size_of(smaller)


def needs_subclass(layer: Module) -> bool:
    """Whether `adopt` would make one of its class."""
    is_plain_linear = (
        isinstance(layer, Linear) and not has_own_forward(layer) and not _has_own_members(type(layer))
    )
    return not (is_plain_linear or isinstance(layer, Holder))


def adopt(layer: Any, was_frozen: bool) -> bool:
    """Make it a `Holder` if it has a compressed weight. It changes its class, and so keeps its hooks."""
    if not any(isinstance(each, Compressed) for each in layer._parameters.values()):
        return False
    if needs_subclass(layer):
        mixin: type = Foreign
        if _is_registered(layer):
            from bitwarp.nn.registry import RegisteredExperts as mixin
        layer.__class__ = holder_class(mixin, layer.__class__)
        layer._take_over()
    elif isinstance(layer, Linear) and not isinstance(layer, Foreign):
        layer.out_features, layer.in_features = layer.weight.shape
        layer.__class__ = CompressedLinear
    layer._was_frozen = was_frozen
    return True


def _has_own_members(kind: type) -> bool:
    """Any that it still needs once it is built."""
    names = {name for each in kind.__mro__ if each not in CompressedLinear.__mro__ for name in vars(each)}
    return any(not name.startswith("__") and name != "reset_parameters" for name in names)
