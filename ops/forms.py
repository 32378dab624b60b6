"""An op that syncs, and its form that doesn't, from one reference, one fake and one class of steps.

f(*args)                  allocates, runs the steps, waits once, and raises or gives the result
f_into(*args, *buffers)   runs the same steps on the caller's buffers, and gives a status
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn, ParamSpec, TypeVar

from torch import Tensor

from bitwarp.ops.mailbox import Mailbox, mailbox
from bitwarp.ops.memory import Pointer
from bitwarp.ops.register import Op, first_tensor
from bitwarp.ops.status import (
    BAD_DATA,
    OK,
    blank_status,
    copy_what_fits,
    fake_nothing,
    fake_status,
    status_of,
)

_P = ParamSpec("_P")
_R = TypeVar("_R")
_S = TypeVar("_S", bound="type[Steps]")


class Steps:
    """The launches of both forms. It is made from the op's tensors and options, once for each plan.

    `args` are always those of the form that syncs, and `out` the buffers that the other form adds.
    """

    status_lies: Literal["on the host", "on the device", "nowhere"] = "on the host"
    """Where the form that syncs keeps it. Kernels that read it need it on the device. Nowhere, it is None."""

    allocate: Callable[..., Sequence[Any]] = staticmethod(lambda *args: ())
    """`allocate(*args)` gives `out` for the form that syncs. A buffer of a size yet to be found is None."""

    fill: Callable[..., Any]
    """`fill(status, found, out, *args)` launches the kernels, which set the status.

    `found` is where they leave numbers for the host, or None in the form with no sync. If it is given, `fill`
    stops at a buffer that is None, and returns the state that `conclude` or `explain` needs.
    """

    def conclude(self, box: Mailbox, found: Sequence[int], out: Sequence[Any], state: Any) -> Any:
        """The result, once the status is known to be good."""
        return out if len(out) > 1 else out[0] if out else None

    explain: Callable[..., str | None]
    """`explain(state, *args)` says what is wrong with the data. The state is what `fill` returned."""


class Syncing(Op[_P, _R]):
    """Its reference raises `ValueError` for bad data. `into` is its other form."""

    def __init__(
        self,
        name: str,
        reference: Callable[_P, _R],
        mutates: Sequence[str],
        buffers: Mapping[str, Any],
        at: int | None,
        store: Callable[..., Tensor] | None,
        draft: Callable[..., tuple] | None,
        guard: Callable[[Any], Any],
    ) -> None:
        super().__init__(name, guard(reference), mutates, syncs=True)
        start = len(self.tensor_names) if at is None else at
        self._buffers = buffers_at = slice(start, start + len(buffers))
        self._guard = guard

        def into(*args: Any, **options: Any) -> Tensor:
            own, out = args[: buffers_at.start] + args[buffers_at.stop :], args[buffers_at]
            try:
                result: Any = draft(*own, **options) if draft else self.on_cpu(*own, **options)
            except ValueError:
                return status_of(BAD_DATA, first_tensor(own))
            if not out:
                return status_of(OK, first_tensor(own))
            return (store or copy_what_fits)(out, result if isinstance(result, tuple) else (result,))

        parameters = list(inspect.signature(reference).parameters.values())
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters[start:start] = [inspect.Parameter(n, kind, annotation=each) for n, each in buffers.items()]
        into.__signature__ = inspect.Signature(parameters, return_annotation=Tensor)  # type: ignore[attr-defined]
        self.into: Op[..., Tensor] = Op(f"{name}_into", guard(into), [*mutates, *buffers], syncs=False)
        self.into.fake(fake_status)
        if not draft:
            self.into.shortcut(guard(into))  # `on_cpu` has already warned, if need be
        if not buffers:
            self.fake(fake_nothing)

        def refuse(*tensors: Any, **options: Any) -> NoReturn:
            raise NotImplementedError(f"{name} has no steps to run on a GPU: register a class of them")

        self.planner(refuse)
        self.into.planner(refuse)

    def steps(self, kind: _S) -> _S:
        """Register the class of steps, as the planner of both forms."""
        start, stop = self._buffers.start, self._buffers.stop

        @self.planner
        def _(*tensors: Any, **options: Any) -> Callable:
            return self._guard(_raising(kind(*tensors, **options)))

        @self.into.planner
        def _(*tensors: Any, **options: Any) -> Callable:
            return self._guard(_reporting(kind(*tensors[:start], *tensors[stop:], **options), start, stop))

        return kind


def syncing(
    name: str,
    *,
    mutates: Sequence[str] = (),
    buffers: Mapping[str, Any] | Sequence[str] = (),
    at: int | None = None,
    store: Callable[..., Tensor] | None = None,
    draft: Callable[..., tuple] | None = None,
    guard: Callable[[Any], Any] = lambda body: body,
) -> Callable[[Callable[_P, _R]], Syncing[_P, _R]]:
    """Make both forms of an op from its reference.

    Args:
        mutates: The arguments that both forms change. With no buffers, it has no result and needs no fake.
        buffers: The names of the tensors that stand for its results in the form with no sync, or their names
            and types.
        at: Their place among that form's arguments. By default they follow its own tensors.
        store: Puts the reference's results into those buffers, and gives the status. By default each fills
            the start of its buffer.
        draft: For an op with state, which must stay as it was if the results don't fit: the reference, up to
            its change of the state. `store` then gets what this gives, and makes the change.
        guard: A decorator for each form's reference and plans.
    """
    typed = buffers if isinstance(buffers, Mapping) else dict.fromkeys(buffers, Tensor)
    return lambda reference: Syncing(name, reference, mutates, typed, at, store, draft, guard)


def _raising(steps: Steps) -> Callable[..., Any]:
    allocate, fill, conclude = steps.allocate, steps.fill, steps.conclude
    on_host, on_device = steps.status_lies == "on the host", steps.status_lies == "on the device"

    def run(*args: Any) -> Any:
        out, like = allocate(*args), first_tensor(args)
        with mailbox(like) as box:
            status: Pointer = box.statuses if on_host else blank_status(like) if on_device else None
            state = fill(status, box.numbers, out, *args)
            found, statuses = box.read_with(status) if on_device else box.read()
            if status is not None and statuses[0]:
                raise ValueError(steps.explain(state, *args))
            return conclude(box, found, out, state)

    return run


def _reporting(steps: Steps, start: int, stop: int) -> Callable[..., Tensor]:
    fill = steps.fill

    def run(*args: Any) -> Tensor:
        status = blank_status(first_tensor(args))
        fill(status, None, args[start:stop], *args[:start], *args[stop:])
        return status

    return run
