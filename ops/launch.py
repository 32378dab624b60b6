"""A kernel's launch, bound once and then repeated."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

from triton import knobs
from triton.runtime import driver

from bitwarp.ops.log import LOG, logged_calls
from bitwarp.ops.memory import Address
from bitwarp.ops.notice import telling_if_slow
from bitwarp.ops.threads import Workers, holds_locks, undisturbed
from bitwarp.ops.triton_private import (
    FLAT,
    QUICK,
    assembling_with,
    build_launcher,
    cache_key,
    give_shared_memory,
    launcher_of,
    typed_scalar,
    watching_front_end,
)
from bitwarp.triton_kernels.entry import declared_ints
from bitwarp.triton_kernels.interpreter import INTERPRETED

_RUNTIME = knobs.runtime

_hashed: set[Any] = set()  # the kernels whose keys in Triton's disk cache have been worked out
_met: set[tuple] = set()  # the kinds of launch that have been made, and so compiled
# From 3.8 on, Triton unloads a compiled kernel that nothing holds. Its own cache drops one if two threads
# compile it together, while a plan or a CUDA graph still has its address.
_loaded: dict[int, Any] = {}


class Launch:
    """`kernel[programs, rows](*args, **constants)`, in a third of the host time from its second call on.

    Triton works out which compiled kernel to run on every call. This keeps its first answer. So between
    calls, a pointer must keep its dtype, its device and whether it is aligned, a tuple its length, and an int
    its value, unless the kernel declares otherwise. A plan's key sees to that, or else `variant`. The tests
    check every launch.

    `ptxas` is the path of an assembler to use in place of Triton's. The programs of a `cooperative` launch
    all run at once. An `early` one may start before the kernel ahead of it ends, and must wait for that
    itself. `shared` is the bytes that the kernel takes from `ptx.opted_in_memory`.
    """

    def __init__(
        self,
        kernel: Any,
        *,
        num_warps: int = 4,
        maxnreg: int | None = None,
        ptxas: str | None = None,
        cooperative: bool = False,
        early: bool = False,
        shared: int = 0,
        **constants: Any,
    ) -> None:
        self.kernel, self._ptxas, self._shared, self._constants = kernel, ptxas, shared, constants
        self._options = {
            "num_warps": num_warps,
            "maxnreg": maxnreg,
            "launch_cooperative_grid": cooperative,
            "launch_pdl": early,
            "enable_fp_fusion": True,  # Triton's default differs between versions
        }
        self._bound: tuple | None = None
        self._variants: dict[tuple, Launch] = {}

    def variant(self, *traits: Any) -> "Launch":
        """A launch of its own for each value of `traits`: whatever of the arguments Triton compiles for."""
        if (launch := self._variants.get(traits)) is None:
            launch = copy.copy(self)
            launch._bound, launch._variants = None, {}
            self._variants[traits] = launch
        return launch

    def __call__(self, programs: int, *args: Any, rows: int = 1) -> None:
        if logged_calls:
            options = {name: self._options[name] for name in ("num_warps", "maxnreg")} | self._constants
            LOG.debug("  %s on %d x %d programs, with %s", self.kernel.__name__, programs, rows, options)
        enter, leave = _RUNTIME.launch_enter_hook, _RUNTIME.launch_exit_hook
        if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):  # a chain, a function or None
            self._through_triton((programs, rows), args)
        elif self._bound is None:
            self._bind(self._through_triton((programs, rows), args), len(args))
        else:
            launch, stream_of, device, fixed, constants = self._bound
            args += constants
            launch(*(programs, rows, 1, stream_of(device)) + fixed + (args if FLAT else (args,)))

    def _through_triton(self, grid: tuple[int, int], args: tuple) -> Any:
        if INTERPRETED.value:
            kinds = map(declared_ints(self.kernel.fn).get, self.kernel.arg_names)
            typed = [
                arg if kind is None else typed_scalar(arg, kind)
                for arg, kind in zip(args, kinds, strict=False)
            ]
            return self.kernel[grid](*typed, **self._constants)
        kind = self.kernel.fn, self._ptxas, *self._options.values(), *self._constants.values(), _kind_of(args)
        with contextlib.nullcontext() if kind in _met else telling_if_slow(self.kernel.__name__):
            self.settle_key()
            if QUICK and kind not in _met:
                self.compile(args)
            compiled = self._run(args, grid, warmup=bool(self._shared))
        _met.add(kind)
        if self._shared and compiled is not None:
            give_shared_memory(compiled, self._shared)
            compiled[*grid, 1](*_with_pointers(args), *self._trailing(len(args)))
        return _loaded.setdefault(id(compiled), compiled)

    def settle_key(self) -> None:
        """Work out the kernel's key in Triton's disk cache. Cut short, that would leave a wrong one."""
        if self.kernel.fn not in _hashed:
            undisturbed(cache_key, self.kernel)
            _hashed.add(self.kernel.fn)

    def compile(self, args: tuple, after_front_end: Callable[[], object] = int) -> None:
        """Compile the kernel for arguments like these, and launch nothing. Its key must be settled."""
        if not QUICK:
            after_front_end()  # there is no telling when
            return self._run(args, None, warmup=True)

        def go_on(source: Any) -> None:
            if FLAT:
                worker.submit(build_launcher, source)  # if that fails, so will the launch
            after_front_end()

        with Workers(0 if holds_locks() else 1) as worker:
            watching_front_end(self.kernel, functools.partial(self._run, args, None, warmup=True), go_on)

    def _run(self, args: tuple, grid: tuple[int, int] | None, warmup: bool) -> Any:
        keywords = self._options | self._constants | {"grid": grid, "warmup": warmup}
        return assembling_with(
            self._ptxas, functools.partial(self.kernel.run, *_with_pointers(args), **keywords)
        )

    def _bind(self, compiled: Any, num_args: int) -> None:
        if QUICK and compiled is not None and (launcher := launcher_of(compiled)):
            where = driver.active.get_current_stream, driver.active.get_current_device()
            self._bound = launcher[0], *where, launcher[1], self._trailing(num_args)

    def _trailing(self, num_args: int) -> tuple:
        """The constants, as the kernel's last arguments."""
        return tuple(self._constants[name] for name in self.kernel.arg_names[num_args:])


class _Pointer:
    """Triton takes anything with these two members for a tensor, but an `Address` for a number."""

    def __init__(self, address: Address) -> None:
        self.dtype, self.data_ptr = address.dtype, address.data_ptr


def _kind_of(arg: Any) -> Any:
    if isinstance(arg, tuple):
        return tuple(map(_kind_of, arg))
    return (arg.dtype, arg.data_ptr() % 16 == 0) if hasattr(arg, "dtype") else type(arg)


def _with_pointers(arg: Any) -> Any:
    if isinstance(arg, tuple):
        return tuple(map(_with_pointers, arg))
    return _Pointer(arg) if isinstance(arg, Address) else arg
