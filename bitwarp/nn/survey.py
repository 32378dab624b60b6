"""Looking a model over: which of its layers may be compressed, and where its tensors are."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter

from bitwarp._checks import check_type
from bitwarp._overlaps import extent
from bitwarp.nn.linear import CompressedLinear, is_frozen, why_unfit
from bitwarp.nn.weight import Compressed, size_of

Homes = list[tuple[Module, str, torch.device]]


def reasons_to_leave(
    model: Module, skip: str | Iterable[str], loading: bool = False
) -> dict[str, str | None]:
    """For each `Linear` that isn't compressed yet, by name: why it must stay as it is, or None.

    While a model is `loading`, its weights have no values yet.
    """
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Linear)}
    tied, adapters, some_frozen = _find_tied(model), _adapters_in(model), any(map(is_frozen, layers.values()))
    unwanted = _modules_in(model, [skip] if isinstance(skip, str) else skip)

    def why(layer: Linear) -> str | None:
        if layer in unwanted:
            return "it is in skip"
        if layer in adapters:
            return "it is an adapter"
        if problem := why_unfit(layer):
            return problem
        if type(layer) is not CompressedLinear and _has_own_members(type(layer)):
            return "its class has members of its own"
        if loading:
            return None
        if layer.weight.is_meta:
            return "its weight is on the meta device"
        if some_frozen and layer.weight.requires_grad:
            return "it is being trained, beside frozen layers"
        return "its weight is tied to another tensor" if (layer, "weight") in tied else None

    return {name: why(layer) for name, layer in layers.items() if not _is_done(layer)}


def _is_done(layer: Linear) -> bool:
    return isinstance(layer, CompressedLinear) and isinstance(layer._parameters.get("weight"), Compressed)


def _adapters_in(model: Module) -> set[Module]:
    """PEFT's wrappers name the members that hold theirs."""
    members = [
        module._modules.get(name)
        for module in model.modules()
        for name in getattr(type(module), "adapter_layer_names", ())
    ]
    return {inner for member in members if member is not None for inner in member.modules()}


def modules_matching(model: Module, pattern: str) -> list[Module]:
    """A pattern may leave out the start of a name, as wrappers such as PEFT's put their own there."""
    check_type("each of skip", pattern, str)
    named = model.named_modules(remove_duplicate=False)
    return [module for name, module in named if fnmatchcase(f".{name}", f"*.{pattern}")]


def _modules_in(model: Module, patterns: Iterable[str]) -> set[Module]:
    found = set()
    for pattern in patterns:
        if not (matches := modules_matching(model, pattern)):
            raise ValueError(f"skip has {pattern!r}, which matches no module of the model")
        found |= {inner for module in matches for inner in module.modules()}
    return found


def sizes_of(model: Module) -> dict[str, int]:
    """The bytes of each parameter and buffer. One that has several names stands under the first."""
    tensors = itertools.chain(model.named_parameters(), model.named_buffers())
    return {name: _size(tensor) for name, tensor in tensors if not torch.nn.parameter.is_lazy(tensor)}


def _size(tensor: Tensor) -> int:
    """A sparse tensor counts by its values."""
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo()._values()
    return size_of(tensor)


def _has_own_members(kind: type) -> bool:
    """Any that it still needs once it is built."""
    names = {name for each in kind.__mro__ if each not in Linear.__mro__ for name in vars(each)}
    return any(not name.startswith("__") and name != "reset_parameters" for name in names)


def homes_of(model: Module) -> Homes:
    return [(module, name, tensor.device) for module, name, tensor in _tensors(model)]


def move_back(homes: Homes) -> None:
    for module, name, device in homes:
        if (parameter := module._parameters.get(name)) is not None and parameter.device != device:
            gradient, parameter.data = parameter.grad, parameter.to(device).detach()
            if gradient is not None:
                gradient.data = gradient.data.to(device)
        elif (buffer := module._buffers.get(name)) is not None:
            module._buffers[name] = buffer.to(device)


def _tensors(model: Module) -> Iterator[tuple[Module, str, Tensor]]:
    for module in model.modules():
        for name, tensor in (module._parameters | module._buffers).items():
            if tensor is not None:
                yield module, name, tensor


def _find_tied(model: Module) -> set[tuple[Module, str]]:
    """Those whose memory overlaps another's. Sharing a storage isn't enough: a file's tensors do that."""
    spans = collections.defaultdict(list)
    for module, name, tensor in _tensors(model):
        if type(tensor) in (Tensor, Parameter) and tensor.layout == torch.strided and tensor.numel():
            start, size = tensor.data_ptr(), extent(tensor.shape, tensor.stride()) * tensor.itemsize
            spans[tensor.device].append((start, start + size, (module, name)))
    tied = set()
    for on_device in spans.values():
        furthest, *later = sorted(on_device, key=lambda span: span[0])
        for span in later:
            if span[0] < furthest[1]:
                tied |= {span[2], furthest[2]}
            furthest = max(furthest, span, key=lambda span: span[1])
    return tied
