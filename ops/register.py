"""Ops: registered under `torch.ops.bitwarp`, and run by plans.

An op's parameters are its tensors, then any numbers that change from call to call, and then its options,
which are keyword-only. Ints must fit in 63 bits, so polynomials and exponents are passed as hex strings.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function
from torch.compiler import is_compiling

from bitwarp.ops import private
from bitwarp.ops.gpu import check_gpu
from bitwarp.ops.log import LOG, is_logging, logged_calls
from bitwarp.ops.overlaps import extent, overlapping
from bitwarp.ops.plans import Keyed, find, key_of, kinds_of
from bitwarp.ops.private import is_watched
from bitwarp.ops.slow import warning_if_slow
from bitwarp.triton_kernels.interpreter import INTERPRETED

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])

# `torch.library.custom_op` would do too, but its wrappers cost more time than many of our kernels take.
_LIBRARY = torch.library.Library("bitwarp", "DEF")
_SHARED = "out must not share memory with any other argument, or between its parts"
_TENSORS = Tensor, Tensor | None, list[Tensor], list[Tensor | None]
_DTYPE = operator.attrgetter("dtype")


def runs_kernels(tensor: Tensor) -> bool:
    """Whether this input goes to the kernels. Otherwise it goes to the reference."""
    return tensor.is_cuda or INTERPRETED.value


def is_reference_only() -> bool:
    """Whether CPU tensors go straight to the reference, with no shortcut or warning, as tests ask."""
    return False


class Op(Keyed, Generic[_P, _R]):
    """It has three bodies: the reference, which gives it its schema, the fake, and the kernels' planner."""

    def __init__(self, name: str, reference: Callable[_P, _R], mutates: Sequence[str], syncs: bool) -> None:
        functools.update_wrapper(self, reference)
        parameters = inspect.signature(reference).parameters.values()
        self.tensor_names = tuple(each.name for each in parameters if each.annotation in _TENSORS)
        self._written = [name in mutates for name in self.tensor_names]
        self._name, self._reference, self.syncs = name, reference, syncs
        self._patiently = warning_if_slow(name, reference)
        self._planner: Callable[..., Callable[..., _R]] | None = None
        self._shortcut: Callable[..., _R | None] | None = None
        self._record: Callable[..., _R] | None = None

        tags = [torch.Tag.pt2_compliant_tag, *([torch.Tag.cudagraph_unsafe] if syncs else [])]
        _LIBRARY.define(torch.library.infer_schema(reference, mutates_args=mutates, op_name=name), tags=tags)
        _LIBRARY.impl(name, self._from_dispatcher, "CompositeExplicitAutograd")
        self._registered = getattr(torch.ops.bitwarp, name).default

    def fake(self, shapes: _F) -> _F:
        """Register the function that gives the results' shapes."""
        torch.library.register_fake(self._registered, shapes, lib=_LIBRARY)
        return shapes

    def planner(self, make: _F) -> _F:
        """Register the function that takes the tensors and the options, and returns the kernels' plan."""
        self._planner = make
        return make

    def shortcut(self, function: _F) -> _F:
        """Register a faster way to the reference's result for CPU tensors. It may give None, to decline."""
        self._shortcut = function
        return function

    def on_cpu(self, *args: Any, **options: Any) -> _R:
        if is_reference_only():
            return self._reference(*args, **options)
        result = self._shortcut(*args, **options) if self._shortcut else None
        return self._patiently(*args, **options) if result is None else result

    def gradient(self, backward: Callable, setup_context: Callable) -> None:
        """Register the two functions that `torch.library.register_autograd` takes."""
        torch.library.register_autograd(self._registered, backward, setup_context=setup_context, lib=_LIBRARY)
        self._record = _recorder(self._name, backward, setup_context)

    def plan(self, *tensors: Any, **options: Any) -> Callable[..., _R]:
        """The function that runs this op on tensors like these, and on its numbers.

        It skips the dispatcher where nothing could tell the difference.
        """
        key = None if is_compiling() or is_watched() else self._key(tensors, options)
        if key is None or first_tensor(tensors).is_meta:
            return functools.partial(self._registered, **options)
        run, record = find(key, self._make, tensors, options), self._record
        return (lambda *args: record(*args, run)) if record and _needs_gradient(tensors) else run

    def plan_for_owner(self, *inputs: Tensor) -> Callable[..., _R]:
        """For a caller that adds buffers of its own, always of one kind. They get no key and no checks."""
        planner = self._planner
        if planner is None or is_compiling() or key_of(inputs) is None:
            return self
        return plan_if_plain(lambda _: planner(*inputs), inputs[0]) or self

    def __call__(self, *args: _P.args, **options: _P.kwargs) -> _R:
        return self.plan(*args[: len(self._written)], **options)(*args)

    def _from_dispatcher(self, *args: Any, **options: Any) -> _R:
        tensors = args[: len(self._written)]
        run = find(self._key(tensors, options), self._make, tensors, options)
        if not is_logging():
            return run(*args)
        way = "kernels" if self._planner and runs_kernels(first_tensor(tensors)) else "reference"
        LOG.debug("%s, by its %s, on %s with %s", self._name, way, _describe(args), options)
        logged_calls.append(None)
        try:
            return run(*args)
        finally:
            logged_calls.pop()

    def _key(self, tensors: tuple, options: dict[str, Any]) -> tuple | None:
        return key_of([*tensors, *options.values()], self, *options)

    def _make(self, tensors: tuple, options: dict[str, Any]) -> Callable[..., _R]:
        first = first_tensor(tensors)
        run: Callable[..., _R]
        if self._planner is not None and runs_kernels(first):
            run = _plan_on_device(first, functools.partial(self._planner, *tensors, **options))
        else:
            run = functools.partial(self.on_cpu, **options)
        return _writing(run, self._written) if any(self._written) else run


class _ListOp(Op):
    def _key(self, tensors: tuple, options: dict[str, Any]) -> tuple | None:
        lists = [each for each in tensors if type(each) is list]
        dtypes = [kinds_of([tensor for tensor in each if tensor is not None], _DTYPE) for each in lists]
        if None in dtypes:
            return None
        return key_of(tensors[len(lists) :], self, lists[0][0].device, len(lists[0]) > 1, *dtypes)


def op(
    name: str, *, mutates: Sequence[str] = (), syncs: bool = False
) -> Callable[[Callable[_P, _R]], Op[_P, _R]]:
    """Make an op of its reference. It runs on its first argument's device.

    `syncs` keeps `torch.compile` from capturing it in a CUDA graph.
    """
    return lambda reference: Op(name, reference, mutates, syncs)


def unknown_size() -> Any:
    """For a fake: a size that depends on the inputs' values. torch also runs fakes on meta tensors."""
    try:
        context = torch.library.get_ctx()
    except RuntimeError:
        raise ValueError("the input must have values, got a tensor on the meta device") from None
    return context.new_dynamic_size()


def list_op(
    name: str, *, mutates: Sequence[str] = (), syncs: bool = False
) -> Callable[[Callable[_P, _R]], Op[_P, _R]]:
    """`op`, for one that starts with lists and has no options. A plan serves lists of any length."""
    return lambda reference: _ListOp(name, reference, mutates, syncs)


def plan_if_plain(planner: Callable[[Tensor], _F], tensor: Tensor) -> _F | None:
    """A plan for work that can't be an op, if this is a plain eager call that goes to the kernels."""
    if (
        is_compiling()
        or is_watched()
        or key_of([tensor]) is None
        or tensor.is_meta
        or not runs_kernels(tensor)
    ):
        return None
    return _plan_on_device(tensor, functools.partial(planner, tensor))


def first_tensor(tensors: tuple) -> Tensor:
    return tensors[0][0] if isinstance(tensors[0], list) else tensors[0]


def _describe(arg: Any) -> Any:
    if isinstance(arg, Tensor):
        return f"{str(arg.dtype).removeprefix('torch.')}{list(arg.shape)} on {arg.device}"
    return list(map(_describe, arg)) if isinstance(arg, list | tuple) else arg


def _needs_gradient(tensors: tuple) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def _recorder(name: str, backward: Callable, setup_context: Callable) -> Callable:
    """A function that runs a plan, given after its arguments, and records the call for autograd.

    It takes a fraction of the registered op's host time. `Function.apply` only adds what `torch.func` needs.
    """

    def forward(ctx: Any, *args: Any) -> Tensor:
        result = args[-1](*args[:-1])
        setup_context(ctx, args[:-1], result)
        return result.detach() if private.is_view(result) else result  # a view couldn't be changed in place

    methods: dict[str, Any] = {
        "forward": forward,
        "backward": lambda ctx, gradient: (*backward(ctx, gradient), None),
    }
    function: Any = type(name, (Function,), {key: staticmethod(each) for key, each in methods.items()})
    return super(Function, function).apply


def _plan_on_device(tensor: Tensor, make: Callable[[], Any]) -> Any:
    """Triton launches on the current GPU, whatever its arguments' is."""
    if not tensor.is_cuda:
        return make()
    check_gpu(index := tensor.get_device())
    run = make()
    if torch.cuda.device_count() == 1:
        return run

    def run_there(*args: Any) -> Any:
        if private.current_gpu() == index:
            return run(*args)
        with torch.cuda.device(index):
            return run(*args)

    return run_there


def _writing(run: Callable[..., _R], written: list[bool]) -> Callable[..., _R]:
    """Tell autograd about the buffers, and refuse one that overlaps an input or another buffer."""

    def check_and_run(*args: Any) -> _R:
        spans, buffers, strided = [], [], []
        for arg, is_buffer in zip(args, written):  # noqa: B905, as numbers follow the tensors
            for tensor in arg if type(arg) is list else (arg,):
                if is_buffer:
                    buffers.append(tensor)
                elif tensor is None:
                    continue
                elif not tensor.is_contiguous():
                    strided.append(tensor)
                    continue
                if size := tensor.nbytes:
                    spans.append((start := tensor.data_ptr(), start + size, is_buffer))
        spans.sort()
        used_upto = written_upto = 0
        for start, end, is_buffer in spans:
            if start < (used_upto if is_buffer else written_upto):
                raise ValueError(_SHARED)
            if end > used_upto:
                used_upto = end
            if is_buffer:
                written_upto = end
        if strided and _meet(buffers, strided):
            raise ValueError(_SHARED)
        private.increment_versions(buffers)
        return run(*args)

    return check_and_run


def _meet(buffers: list[Tensor], strided: list[Tensor]) -> bool:
    """The exact test is slow, so it gets only those that reach in among the buffers."""
    low = min([each.data_ptr() for each in buffers])
    high = max([each.data_ptr() + each.nbytes for each in buffers])
    near = [
        each
        for each in strided
        if low - extent(each.shape, each.stride()) * each.itemsize < each.data_ptr() < high
    ]
    return len(near) > 0 and any(i < len(buffers) for i, _ in overlapping(buffers + near))
