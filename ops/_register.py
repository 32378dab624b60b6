"""Registration under `torch.ops.bitwarp`.

An op's ints must fit in 63 bits, so polynomials and exponents are passed as hex strings.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bitwarp.ops._gpu import check_gpu

# `torch.library.custom_op` would do too, but its wrappers cost more time than many of our kernels take.
_LIBRARY = torch.library.Library("bitwarp", "DEF")


def op(name: str, *, mutates: Sequence[str] = (), syncs: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Register a function, with the schema its annotations give. It runs on its first argument's device.

    `syncs` keeps `torch.compile` from capturing it in a CUDA graph.
    """

    def register(body: Callable[..., Any]) -> Any:
        parameters = list(inspect.signature(body).parameters)

        def run(*args: Any) -> Any:
            if mutates:
                _prepare_to_write(dict(zip(parameters, args, strict=True)), mutates)
            first = args[0][0] if isinstance(args[0], list) else args[0]
            if not first.is_cuda:
                return body(*args)
            check_gpu(index := first.get_device())
            with torch.cuda.device(index):  # Triton launches on the current one, whatever its arguments' is
                return body(*args)

        tags = [torch.Tag.pt2_compliant_tag, *([torch.Tag.cudagraph_unsafe] if syncs else [])]
        _LIBRARY.define(torch.library.infer_schema(body, mutates_args=mutates, op_name=name), tags=tags)
        _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        return getattr(torch.ops.bitwarp, name).default

    return register


def fake(*ops: Any) -> Callable[[Callable[..., Any]], Any]:
    """Register the function that gives these ops' output shapes."""

    def register(shapes: Callable[..., Any]) -> Any:
        for each in ops:
            torch.library.register_fake(each, shapes, lib=_LIBRARY)
        return shapes

    return register


def _prepare_to_write(args: dict[str, Any], mutates: Sequence[str]) -> None:
    """Tell autograd about the buffers, and refuse one that overlaps an input or another buffer.

    Strided inputs don't matter here, as ops work on copies of them.
    """
    spans = []
    for name, arg in args.items():
        for tensor in arg if type(arg) is list else (arg,):
            if isinstance(tensor, Tensor) and tensor.is_contiguous() and (size := tensor.nbytes):
                spans.append((start := tensor.data_ptr(), start + size, name in mutates))
        if name in mutates:
            torch.autograd.graph.increment_version(arg)
    used_upto = written_upto = 0
    for start, end, written in sorted(spans):
        if start < (used_upto if written else written_upto):
            raise ValueError("out must not share memory with any other argument, or between its parts")
        used_upto = max(used_upto, end)
        if written:
            written_upto = end
