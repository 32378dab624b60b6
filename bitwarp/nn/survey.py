"""Looking a model over: which of its layers may be compressed, and where its tensors are."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import torch
from torch import Tensor
from torch.nn import Embedding, Module, Parameter
from torch.nn.parameter import is_lazy

from bitwarp._checks import check_type
from bitwarp.nn.holder import Holder, is_frozen, why_unfit
from bitwarp.nn.kinds import kind_of, needs_subclass
from bitwarp.nn.weight import Compressed, size_of
from bitwarp.ops.overlaps import extent

Homes = list[tuple[Module, str, torch.device]]


def reasons_to_leave(
    model: Module, skip: str | Iterable[str], loading: bool = False
) -> dict[str, str | None]:
    """For each layer that isn't compressed yet, by name: why it must stay as it is, or None.

    While a model is `loading`, its weights have no values yet.
    """
    layers = {
        name: each for name, each in model.named_modules() if kind_of(each) or _seems_experts(name, each)
    }
    adapters, unwanted = _adapters_in(model), _modules_in(model, [skip] if isinstance(skip, str) else skip)
    # A frozen embedding says nothing, as many a model has one of fixed positions.
    some_frozen = any(are_frozen(each) for each in layers.values() if not isinstance(each, Embedding))

    def why(layer: Module) -> str | None:
        if layer in unwanted:
            return "it is in skip"
        if layer in adapters:
            return "it is an adapter"
        if (kind := kind_of(layer)) is None:
            return "its kind of experts is unknown"
        if problem := why_unfit(layer, kind.names):
            return problem
        if getattr(layer, "max_norm", None) is not None:
            return "it rewrites its weight in each call"
        if needs_subclass(layer) and any(
            "__init_subclass__" in vars(each) for each in type(layer).__mro__[:-1]
        ):
            return "its class watches its subclasses"
        if loading:
            return None
        if any(each.is_meta for each in weights_of(layer).values()):
            return "its weight is on the meta device"
        is_trained = any(each.requires_grad for each in weights_of(layer).values())
        return "it is being trained, beside frozen layers" if some_frozen and is_trained else None

    reasons = {layer: why(layer) for layer in layers.values() if not _is_done(layer)}
    wanted = {(layer, name) for layer, reason in reasons.items() if not reason for name in weights_of(layer)}
    for layer, _ in () if loading else _find_tied(model, wanted) & wanted:
        reasons[layer] = "its weight is tied to another tensor"
    return {name: reasons[layer] for name, layer in layers.items() if layer in reasons}


def weights_of(layer: Module) -> dict[str, Tensor]:
    kind = kind_of(layer)
    return {name: getattr(layer, name) for name in kind.names} if kind else {}


def are_frozen(layer: Module) -> bool:
    """Whether the program has frozen a weight of the layer's."""
    return any(is_frozen(layer, each) for each in weights_of(layer).values() if isinstance(each, Tensor))


def _seems_experts(name: str, module: Module) -> bool:
    has_matrices = any(
        each is not None and not is_lazy(each) and each.ndim > 1 for each in module._parameters.values()
    )
    return has_matrices and "expert" in f"{name} {type(module).__name__}".lower()


def _is_done(layer: Module) -> bool:
    return isinstance(layer, Holder) and all(
        isinstance(each, Compressed) for each in weights_of(layer).values()
    )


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
    return {name: _size(tensor) for name, tensor in tensors if not is_lazy(tensor)}


def _size(tensor: Tensor) -> int:
    """A sparse tensor counts by its values."""
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo()._values()
    return size_of(tensor)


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


def _find_tied(model: Module, wanted: set[tuple[Module, str]]) -> set[tuple[Module, str]]:
    """Those whose memory overlaps another's. Sharing a storage isn't enough: a file's tensors do that.

    One parameter under several names stays one, and so doesn't count if all of them are `wanted`.
    """
    owners = collections.defaultdict(set)
    spans: dict[torch.device, dict[int, tuple[int, int, int]]] = collections.defaultdict(dict)
    for module, name, tensor in _tensors(model):
        if type(tensor) in (Tensor, Parameter) and tensor.layout == torch.strided and tensor.numel():
            start, size = tensor.data_ptr(), extent(tensor.shape, tensor.stride()) * tensor.itemsize
            spans[tensor.device][id(tensor)] = start, start + size, id(tensor)
            owners[id(tensor)].add((module, name))
    tied = {key for key, names in owners.items() if not names <= wanted}
    for on_device in spans.values():
        furthest, *later = sorted(on_device.values())
        for span in later:
            if span[0] < furthest[1]:
                tied |= {span[2], furthest[2]}
            furthest = max(furthest, span, key=lambda span: span[1])
    return {owner for key in tied for owner in owners[key]}
