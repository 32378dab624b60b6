"""All that we use of Triton's private names, so that a new release of Triton is checked against one file."""

import ast
import functools
import hashlib
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import triton
import triton.language as tl
from triton import knobs
from triton.compiler import ASTSource, make_backend
from triton.runtime import driver
from triton.runtime.jit import JITCallable

from bitwarp.triton_kernels.interpreter import INTERPRETED

# The quick launch calls Triton's private launcher, so it serves only the versions it has been tested with.
QUICK = triton.__version__.startswith(("3.6.", "3.7.", "3.8.", "3.9."))
FLAT = triton.__version__.startswith("3.6.")  # later launchers take a kernel's arguments as one tuple

_T = TypeVar("_T")

_chosen: ContextVar[Any] = ContextVar("ptxas", default=None)
_after_front_end: ContextVar[Any] = ContextVar("after_front_end", default=None)
_sizes: dict[Callable, int] = {}  # of the functions whose keys are settled


def launcher_of(compiled: Any) -> tuple[Callable, tuple] | None:
    """The launcher's C function, and what it takes between the stream and the kernel's arguments.

    None if Triton has more to do on each launch, as for a profiler or a sanitizer.
    """
    launcher, no_scratch, no_hooks = compiled.run, (None, None), (None, None, None)
    if launcher.global_scratch_size or launcher.profile_scratch_size or getattr(launcher, "gsan_enabled", 0):
        return None
    kernel = compiled.function, launcher.launch_cooperative_grid, launcher.launch_pdl
    if FLAT:
        return launcher.launch, (*kernel, *no_scratch, compiled.packed_metadata, *no_hooks)
    types = launcher.arg_annotations, launcher.kernel_signature
    return launcher.launch, (*kernel, compiled.packed_metadata, *no_hooks, *no_scratch, *types)


def give_shared_memory(compiled: Any, size: int) -> None:
    """Have Triton launch with this much, as if it had planned it. It opts in when it loads the kernel."""
    if compiled.metadata.shared not in (0, size):
        raise RuntimeError(f"Triton {triton.__version__} uses the shared memory of {compiled.name} itself")
    compiled.metadata = compiled.metadata._replace(shared=size)
    compiled.packed_metadata = make_backend(compiled.metadata.target).pack_metadata(compiled.metadata)


def assembling_with(ptxas: str | None, launch: Callable[..., _T]) -> _T:
    """Call `launch` with the options that put this assembler in its cache key. None is Triton's own.

    Triton's setting for this holds for the whole process, and its first answer stays in the cache key of
    every later kernel. So we answer in Triton's place when it looks for an assembler, for this one call. It
    runs in a context of its own, so it needs no lock, and an interrupt leaves nothing to undo.
    """

    def run() -> _T:
        _chosen.set(None)  # a signal handler's call starts from the context of the one that it interrupted
        if ptxas is None:
            return launch()
        compiler = _compiler()
        compiler.get_ptxas_version(driver.active.get_current_target().arch)  # Triton remembers its own
        _chosen.set(tool := knobs.NvidiaTool.from_path(ptxas))
        return launch(ptx_version=compiler.ptx_get_version(tool.version))

    return copy_context().run(run)


@functools.cache
def _compiler() -> Any:
    from triton.backends.nvidia import compiler  # only this path may depend on it

    own = compiler.get_ptxas
    compiler.get_ptxas = lambda arch: _chosen.get() or own(arch)
    return compiler


def watching_front_end(kernel: Any, compile: Callable[[], object], after: Callable[[Any], object]) -> None:
    """Call `compile`. If it misses the caches, `after` gets the kernel's source when the front end is done.

    That is the part in Python. The rest of a compilation leaves the GIL to other threads.
    """

    def run() -> None:
        _after_front_end.set(after)
        kernel.device_caches[driver.active.get_current_device()]  # its first use sets `ASTSource`
        kernel.ASTSource = _Source
        compile()

    copy_context().run(run)


class _Source(ASTSource):
    def make_ir(self, *args: Any) -> Any:
        module = super().make_ir(*args)
        if after := _after_front_end.get():
            after(self)
        return module

    # Python keeps its frames in blocks of 16 KiB, and maps or unmaps one whenever the stack crosses an edge.
    # The front end's recursion does that thousands of times. A huge frame gets a block with room to spare.
    make_ir.__code__ = make_ir.__code__.replace(co_stacksize=1 << 16)


def build_launcher(source: Any) -> None:
    """Triton 3.6 has gcc build a launcher for each signature. This leaves one in its disk cache."""
    unused = ["global_scratch_size", "global_scratch_align", "profile_scratch_size", "profile_scratch_align"]
    unused += ["launch_cooperative_grid", "launch_pdl"]
    driver.active.launcher_cls(source, SimpleNamespace(**dict.fromkeys(unused)))


def inlined_size(function: Any) -> int:
    """The nodes of its syntax tree, with those of a helper for each call. Its key must be settled."""
    return _sizes[function.fn]


def cache_key(function: Any) -> str:
    """Have Triton work out a kernel's key in its disk cache, from the helpers up.

    Triton adds a helper's constants to the key only if it has met that helper before. So processes that call
    our ops in different orders would each compile them anew. It also misses those that are read as
    `module.NAME`, and so would go on running a kernel that was cached with their old values.
    """
    _settle_key(function)
    return function.cache_key


def _settle_key(function: Any) -> None:
    """A function that calls itself comes here again, and mustn't be asked for its key before its helpers."""
    if function.fn in _sizes:
        return
    _sizes[function.fn] = size = 0
    constants = []
    for node in ast.walk(function.parse()):
        size += 1
        if isinstance(named := _named(node, function), JITCallable):
            _settle_key(named)
            size += _sizes[named.fn]
        elif isinstance(named, tl.constexpr) and isinstance(node, ast.Attribute):
            constants.append(named)
    _sizes[function.fn] = size
    function.hash = hashlib.sha256(f"{function.cache_key}{constants}".encode()).hexdigest()


def _named(node: ast.AST, function: Any) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(_named(node.value, function), node.attr, None)
    return function.fn.__globals__.get(node.id) if isinstance(node, ast.Name) else None


def typed_scalar(value: int, dtype: tl.dtype) -> tl.tensor:
    """The interpreter ignores a parameter's declared type, and would choose one by the value."""
    return tl.tensor(TensorHandle(np.array([value], dtype.name), dtype), dtype)


def _keep_masks_boolean() -> None:
    """The interpreter gives a comparison its operands' type, and so spreads a scalar one out as numbers.

    From Triton 3.9 on it then refuses them as a mask, as in `mask=live & (tile > 0)`.
    """
    splat = interpreter_builder.create_splat
    interpreter_builder.create_splat = lambda shape, scalar: splat(
        shape, TensorHandle(scalar.data, tl.int1) if scalar.data.dtype == bool else scalar
    )


if INTERPRETED:
    from triton.runtime.interpreter import TensorHandle, interpreter_builder

    _keep_masks_boolean()
