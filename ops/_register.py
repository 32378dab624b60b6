"""Registration under `torch.ops.bitwarp`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# `torch.library.custom_op` would do too, but its wrappers cost more time than many of our kernels take.
_LIBRARY = torch.library.Library("bitwarp", "DEF")


def op(name: str, mutates: Sequence[str] = ()) -> Callable[[Callable[..., Any]], Any]:
    """Register a function, with the schema its annotations give. It runs on its first argument's device."""

    def register(body: Callable[..., Any]) -> Any:
        def on_device(first: Tensor | list[Tensor], *rest: Any) -> Any:
            # Triton launches on the current device, whatever its arguments' is.
            with torch.cuda.device_of(first[0] if isinstance(first, list) else first):
                return body(first, *rest)

        schema = torch.library.infer_schema(body, mutates_args=mutates, op_name=name)
        _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        _LIBRARY.impl(name, on_device, "CompositeExplicitAutograd")
        return getattr(torch.ops.bitwarp, name).default

    return register


def fake(registered: Any) -> Callable[[Callable[..., Any]], Any]:
    """Register the function that gives an op's output shapes."""
    return torch.library.register_fake(registered, lib=_LIBRARY)
