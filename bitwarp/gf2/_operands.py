"""Checking and broadcasting packed operands of n bits."""

from collections.abc import Callable

import torch
from torch import Tensor

from bitwarp._checks import check_int, check_tensor
from bitwarp.ops._plans import planned
from bitwarp.ops._register import Op
from bitwarp.ops.gf2._packed import dtype_of, limb_shape


def apply_to_pair(op: Op, n: int, modulus: str | None, a: Tensor, b: Tensor) -> Tensor:
    run, shape = plan_packed(op, n, modulus, a, b), a.shape
    if shape != b.shape or (n > 64 and shape[-1] != (n + 63) // 64):
        a, b = broadcast(a, b, n)
    return run(a, b)


@planned
def plan_packed(op: Op, n: int, modulus: str | None, *operands: Tensor) -> Callable:
    """The op's one option is the modulus, or without one n.

    The plan serves any views of the operands too. Its caller checks their limbs, with `element_shape`.
    """
    for name, operand in zip(op.tensor_names, operands, strict=True):
        check_packed(name, operand, n, getattr(operands[0], "device", None))
    return op.plan(*operands, n=n) if modulus is None else op.plan(*operands, modulus=modulus)


def check_packed(name: str, a: Tensor, n: int, device: torch.device | None = None) -> tuple[int, ...]:
    """Return its shape in elements."""
    check_tensor(name, a, [dtype_of(n)], device=device)
    return element_shape(name, a, n)


def element_shape(name: str, a: Tensor, n: int) -> tuple[int, ...]:
    shape, limbs = tuple(a.shape), (n + 63) // 64
    if limbs == 1:
        return shape
    if not shape or shape[-1] != limbs:
        raise ValueError(f"{name} must have a last dimension of {limbs} limbs, got shape {shape}")
    return shape[:-1]


def broadcast(a: Tensor, b: Tensor, n: int) -> tuple[Tensor, Tensor]:
    a_shape, b_shape = element_shape("a", a, n), element_shape("b", b, n)
    if a_shape == b_shape:
        return a, b
    shape = common_shape("a and b", a_shape, b_shape)
    return spread(a, a_shape, shape, n), spread(b, b_shape, shape, n)


def spread(a: Tensor, own: tuple[int, ...], shape: tuple[int, ...], n: int) -> Tensor:
    """From its own shape in elements to this one. A view takes 2 us, so none is made in vain."""
    return a if own == shape else a.expand(shape + limb_shape(n))


def common_shape(names: str, first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    """`torch.broadcast_shapes`, in a tenth of the time."""
    shorter, longer = (first, second) if len(first) < len(second) else (second, first)
    shape = list(longer)
    for i, size in enumerate(shorter, len(longer) - len(shorter)):
        if shape[i] == 1:
            shape[i] = size
        elif size != 1 and size != shape[i]:
            raise ValueError(f"{names} must broadcast together, got shapes {first} and {second}")
    return tuple(shape)


def move_last(a: Tensor, dim: int, n: int) -> Tensor:
    rank = a.ndim - (n > 64)
    if rank == 0:
        raise ValueError(f"dim must name a dimension of a, which is a single element, got {dim!r}")
    dim = check_int("dim", dim, -rank, rank - 1) % rank
    return a if dim == rank - 1 else a.movedim(dim, rank - 1)
