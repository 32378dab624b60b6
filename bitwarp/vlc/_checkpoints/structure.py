"""A checkpoint's structure: containers and plain values as JSON, with a leaf in place of each tensor."""

import math
import re
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bitwarp.vlc._checkpoints import quantized

MAX_DEPTH, MAX_VALUES = 100, 1 << 22

Keys = tuple[Any, ...]
"""The keys and positions that lead to a value."""
Choice = dict[Any, "Choice"] | None
"""The keys to keep of a container, and what to keep under each. None keeps all."""

_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_TUPLES = {kind.__name__: kind for kind in (tuple, torch.Size)}
_EXACT_IN_JSON = 2**53
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_METADATA = object()  # stands for that attribute among keys


class Leaf(NamedTuple):
    kind: str
    """"tensor", "parameter" or "bytes"."""
    blob: int
    order: tuple[int, ...] = ()
    """The blob holds `tensor.permute(order)`, unless this is empty."""
    requires_grad: bool = False


def spell(name: str, keys: Keys) -> str:
    """As Python does: `obj['model']['weight']`."""
    return name + "".join(["._metadata" if key is _METADATA else f"[{key!r}]" for key in keys])


def find(value: Any, keys: Keys) -> Any:
    """What lies under the keys, or None."""
    for key in keys:
        if isinstance(value, Tensor) and value.is_quantized and quantized.is_storable(value):
            value = quantized.take_apart(value)
        if isinstance(value, Mapping):
            value = value.get(key)
        elif isinstance(value, list | tuple) and type(key) is int and 0 <= key < len(value):
            value = value[key]
        else:
            return None
    return value


class Encoder:
    """It gives each tensor and each bytes object to `store`. Messages call the whole `name`."""

    def __init__(self, name: str, store: Callable[[Keys, Tensor | bytes], Leaf]) -> None:
        self._name, self._store = name, store
        self._ancestors: set[int] = set()
        self._values = 0

    def encode(self, value: Any, keys: Keys = ()) -> Any:
        kind = type(value)
        if kind is str and _SURROGATE_PAIR.search(value):  # JSON would join them
            raise ValueError(f"{spell(self._name, keys)} must not hold both halves of a surrogate pair")
        if value is None or kind is bool or kind is str:
            return value
        if kind is int:
            return value if abs(value) < _EXACT_IN_JSON else {"int": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"float": struct.pack(">d", value).hex()}
        if kind is torch.dtype or kind is torch.device:
            return {kind.__name__: str(value).removeprefix("torch.")}
        if isinstance(value, Tensor) and value.is_quantized:
            if not quantized.is_storable(value):
                raise ValueError(f"{spell(self._name, keys)} must not be a view of a {value.dtype} tensor")
            return {"quantized": self.encode(quantized.take_apart(value), keys)}
        if isinstance(value, Tensor) or kind is bytes:
            leaf = self._store(keys, value)
            options = {"order": leaf.order, "requires_grad": leaf.requires_grad}
            return {leaf.kind: leaf.blob} | {name: each for name, each in options.items() if each}
        if kind is list or kind in _TUPLES.values() or kind in _MAPPINGS.values():
            self._enter(value, keys)
            node = self._encode_container(value, keys)
            self._ancestors.remove(id(value))
            return node
        plain = [each.__name__ for each in (dict, list, tuple, int, float, str) if isinstance(value, each)]
        raise TypeError(
            f"{spell(self._name, keys)} must be a tensor, a dict, a list, a tuple, None, a bool, an int, "
            f"a float, a str, bytes, a dtype or a device, got {kind.__module__}.{kind.__qualname__}"
            + "".join(f", a subclass: convert it with {each}()" for each in plain)
        )

    def _enter(self, container: Any, keys: Keys) -> None:
        self._values += len(container)
        if id(container) in self._ancestors:
            flaw = "have no cycle, got one"
        elif len(keys) >= MAX_DEPTH:
            flaw = f"be nested at most {MAX_DEPTH} deep, got more"
        elif self._values > MAX_VALUES:
            flaw = f"hold at most {MAX_VALUES:,} values outside its tensors, got more"
        else:
            return self._ancestors.add(id(container))
        raise ValueError(f"{self._name} must {flaw} at {spell(self._name, keys)}")

    def _encode_container(self, value: Any, keys: Keys) -> Any:
        if not isinstance(value, dict):
            items = [self.encode(each, (*keys, i)) for i, each in enumerate(value)]
            return items if type(value) is list else {type(value).__name__: items}
        for key in value:
            if type(key) not in (int, str):
                raise TypeError(f"{spell(self._name, keys)} must have int or str keys, got {key!r}")
        pairs = [[self.encode(key, keys), self.encode(each, (*keys, key))] for key, each in value.items()]
        node = {type(value).__name__: pairs}
        if hasattr(value, "_metadata"):
            node["_metadata"] = self.encode(value._metadata, (*keys, _METADATA))
        return node


class Decoder(NamedTuple):
    """A node that makes no sense raises `ValueError`, and a chosen key that isn't there `KeyError`."""

    fetch: Callable[[Keys, Leaf], Any]
    put_together: Callable[[dict[str, Any]], Any] = dict
    """It gets the parts of a quantized tensor."""

    def decode(self, node: Any, choice: Choice = None, keys: Keys = ()) -> Any:
        if len(keys) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if type(node) is list:
            _check_chosen(choice, range(len(node)), keys)
            chosen = self._decode_chosen(enumerate(node), choice, keys)
            return [chosen.get(i) for i in range(len(node))]
        tag, content = next(iter(node.items() if type(node) is dict else ()), ("", node))
        if tag in _TUPLES:
            return _TUPLES[tag](self.decode(list(content), choice, keys))
        if tag in _MAPPINGS:
            nodes = {self.decode(key): each for key, each in content}
            _check_chosen(choice, nodes, keys)
            mapping = _MAPPINGS[tag](self._decode_chosen(nodes.items(), choice, keys))
            if "_metadata" in node:
                mapping._metadata = self.decode(node["_metadata"], None, (*keys, _METADATA))
            return mapping
        _check_chosen(choice, (), keys)
        return self._decode_tagged(tag, content, node, keys) if type(node) is dict else node

    def _decode_chosen(self, nodes: Iterable[tuple[Any, Any]], choice: Choice, keys: Keys) -> dict[Any, Any]:
        return {
            key: self.decode(node, choice and choice[key], (*keys, key))
            for key, node in nodes
            if choice is None or key in choice
        }

    def _decode_tagged(self, tag: str, content: Any, node: dict[str, Any], keys: Keys) -> Any:
        match tag, content:
            case "tensor" | "parameter" | "bytes", int():
                order, requires_grad = tuple(node.get("order", ())), bool(node.get("requires_grad"))
                return self.fetch(keys, Leaf(tag, content, order, requires_grad))
            case "quantized", dict():
                return self.put_together(self.decode(content, None, keys))
            case "int", str():
                return int(content, 16)
            case "float", str() if len(content) == 16:
                return struct.unpack(">d", bytes.fromhex(content))[0]
            case "dtype", str():
                return dtype_named(content)
            case "device", str():
                return torch.device(content)
        raise ValueError(f"{spell('its value', keys)} is of an unknown kind, {tag!r}")


def dtype_named(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"it holds the dtype {name!r}, which this version of torch doesn't have")
    return dtype


def choose(paths: Iterable[Keys]) -> Choice:
    """All that lies under any of the paths."""
    root: dict[Any, Any] = {"": {}}
    for path in paths:
        *parents, last = "", *path
        level = root
        for key in parents:
            if (level := level.setdefault(key, {})) is None:
                break
        else:
            level[last] = None
    return root[""]


def _check_chosen(choice: Choice, present: Any, keys: Keys) -> None:
    for key in choice or ():
        if key not in present:
            raise KeyError((*keys, key))
