"""What torch's ops do on compressed weights: what they would do on plain ones, or else they raise.

But for the `shortcuts`, an op runs on an unpacked copy. If its schema says that it writes to the copy, that
is packed again, into the memory that the weight had. A view is no copy: it is the same packed bytes, with
other sizes and strides.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from bitwarp._virtual import Virtual
from bitwarp.nn.origins import check_origin
from bitwarp.nn.shortcuts import take_shortcut
from bitwarp.ops.nn import links
from bitwarp.ops.nn.form import Form
from bitwarp.ops.private import pytree, schema_of, without_modes

WAY_BACK = "nn.decompress_model makes it plain again"
NO_MEMORY = f"this needs plain memory, which a compressed weight lacks; clone() it, or {WAY_BACK}"

_aten = torch.ops.aten


def dispatch(op: Any, args: tuple, options: dict[str, Any]) -> Any:
    if (result := op.decompose(*args, **options)) is not NotImplemented:  # inference mode leaves this to us
        return result
    for each in args:
        if isinstance(each, Virtual):
            check_origin(each)
    if op.overloadpacket is _aten.set_:
        raise TypeError(NO_MEMORY)
    if torch.Tag.inplace_view in op.tags and isinstance(args[0], Virtual):
        raise TypeError(f"{op.__name__} can't change a compressed weight's shape; {WAY_BACK}")
    if op.is_view:
        return _view(op, args, options)
    if (result := take_shortcut(op, args, options)) is not None:
        return result
    if op is _aten._to_copy.default and (moved := _move(args[0], **options)) is not None:
        return moved
    if op is _aten.copy_.default and isinstance(args[0], Virtual) and args[0].is_whole:
        return _copy(*args[:2])
    if op is _aten.record_stream.default:  # its schema calls that a write
        for part in args[0].packed, *links.held_by(args[0].packed):
            op(part, *args[1:])
        return None
    if _is_a_step_for_each(op):
        for i in range(len(args[0])):
            _run(op, [each[i : i + 1] if isinstance(each, list) else each for each in args], options)
        return None
    return _run(op, args, options)


def pack(plain: Tensor, form: Form) -> Tensor:
    """The packed bytes of these values, even if they take more than plain ones."""
    if (packed := links.pack(form.matrix_of(plain))) is None:
        raise ValueError(f"these values would take 2 GiB more than a weight may; {WAY_BACK}")
    return packed


def _is_a_step_for_each(op: Any) -> bool:
    """Optimizers give such an op all their weights at once. Two take a tensor with a number for each."""
    in_place = op.overloadpacket.__name__.startswith(("_foreach_", "_fused_")) and not schema_of(op).returns
    return in_place and op not in (_aten._foreach_addcdiv_.Tensor, _aten._foreach_addcmul_.Tensor)


def _view(op: Any, args: tuple, options: dict[str, Any]) -> Any:
    """The op runs on a meta tensor, to give the sizes and strides."""
    source = args[0]
    if op in (_aten.detach.default, _aten.alias.default):
        return source.sibling(source.packed, source)
    with without_modes():
        matrix = torch.empty(source.form.shape, dtype=torch.bfloat16, device="meta")
        views = op(source.view_in(matrix), *args[1:], **options)
    if any(each.is_neg() or each.is_conj() for each in pytree.tree_leaves(views)):
        raise TypeError(NO_MEMORY)
    return pytree.tree_map_only(Tensor, lambda view: source.sibling(source.packed, view), views)


def _move(source: Virtual, device: Any = None, dtype: Any = None, **options: Any) -> Tensor | None:
    """A parameter stays compressed on another device. Anything else is unpacked, on a GPU if it can be."""
    if device is None or device == source.device or source.is_traced:
        return None
    stays = isinstance(source, Parameter) and dtype in (None, source.dtype) and not options.get("pin_memory")
    if device.type == "cpu" and not stays:
        return None
    moved = source.sibling(links.copy_to(source.packed, device), source)
    return moved if stays else _aten._to_copy(moved, dtype=dtype, **options)


def _copy(weight: Virtual, source: Any) -> Tensor:
    """The old values aren't needed."""
    _check_writable(weight)
    source = torch.as_tensor(source, device=getattr(source, "device", weight.device))
    if isinstance(source, Virtual) and source.is_whole and source.form == weight.form and not source.is_meta:
        links.overwrite(weight.packed, links.copy_to(source.packed, weight.device))
    else:
        links.overwrite(
            weight.packed, pack(source.to(weight.device, weight.dtype).expand(weight.shape), weight.form)
        )
    return weight


def _run(op: Any, args: Any, options: dict[str, Any]) -> Any:
    """Views of one weight are views of one copy. No weight changes until all are packed."""
    written = [each for each in _written_by(op, args, options) if isinstance(each, Virtual)]
    matrices: dict[int, Tensor] = {}
    plains: dict[int, Tensor] = {}

    def plain_for(tensor: Virtual) -> Tensor:
        if id(tensor.packed) not in matrices:
            matrices[id(tensor.packed)] = tensor.new_whole()
        return plains.setdefault(id(tensor), tensor.view_in(matrices[id(tensor.packed)]))

    for each in written:
        _check_writable(each)
    plain_args, plain_options = pytree.tree_map_only(Virtual, plain_for, (args, options))
    result = op(*plain_args, **plain_options)
    if not written:
        return result
    if op.namespace == "c10d":
        _wait_for_collective(result)
    if any(plains[id(each)].shape != each.shape for each in written):
        raise ValueError(f"{op.__name__} can't change a compressed weight's shape; {WAY_BACK}")
    targets = {id(each.packed): each for each in written}
    for packed, new in [(each.packed, pack(matrices[key], each.form)) for key, each in targets.items()]:
        links.overwrite(packed, new)
    originals = {id(plains[id(each)]): each for each in written}
    return pytree.tree_map_only(Tensor, lambda each: originals.get(id(each), each), result)


def _written_by(op: Any, args: Any, options: dict[str, Any]) -> Iterator[Any]:
    """The schemas of collectives don't say. Those that write end in an underscore, and write their first."""
    if op.namespace == "c10d" and op.overloadpacket.__name__.endswith("_"):
        if op.overloadpacket.__name__.startswith("recv"):  # to wait for it here could be a deadlock
            raise TypeError(
                "a compressed weight can't be received into; receive a plain tensor, and copy_ it"
            )
        yield from pytree.tree_leaves(args[0])
    for i, parameter in enumerate(schema_of(op).arguments):
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            yield from pytree.tree_leaves(args[i] if i < len(args) else options.get(parameter.name))


def _wait_for_collective(result: Any) -> None:
    for each in pytree.tree_leaves(result):
        if isinstance(each, torch.ScriptObject) and (work := torch.distributed.Work.unbox(each)) is not None:
            work.wait()


def _check_writable(tensor: Virtual) -> None:
    if tensor.is_traced:
        raise TypeError(f"compiled code can't write to a compressed weight; {WAY_BACK}")
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise TypeError(f"a write to a compressed weight syncs, so a CUDA graph can't hold it; {WAY_BACK}")
