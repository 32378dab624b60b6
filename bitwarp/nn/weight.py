"""A compressed weight as a Python object: making one, and all that bypasses torch's dispatcher."""

import copy
import functools
import operator
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from bitwarp._virtual import Virtual, address_of, attributes_of
from bitwarp.nn.dispatch import NO_MEMORY, dispatch, pack
from bitwarp.nn.hooks import waiting_on_host
from bitwarp.nn.origins import check_origin, is_part_of_more, watch_origin
from bitwarp.ops import private
from bitwarp.ops.nn import links
from bitwarp.ops.nn.form import Form

_DATA: Any = Tensor.data


class Compressed(Virtual):
    """Any view of a weight. Calling the class stands for `Parameter(data)`, as libraries expect."""

    _loan: "_Loan | None" = None
    """Only an entry that was asked for its storage has one, and its views."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        return Parameter(data, requires_grad)

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def new_whole(self) -> Tensor:
        check_origin(self)
        return super().new_whole()

    def sibling(self, packed: Tensor, view: Tensor) -> Virtual:
        """Autograd gives a view its source's version counter, and so needs it made in its source's mode."""
        with torch.inference_mode(self.is_inference()):
            sibling = _wrap(packed, self.form, *_layout_of(view))
        if self._loan is not None and packed is self.packed:
            sibling._loan = self._loan
        return sibling

    __torch_function__: Any = private.no_torch_function

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), options: Any = None) -> Any:  # type: ignore[override]
        return dispatch(op, args, options or {})

    def __tensor_flatten__(self) -> tuple[list[str], tuple]:
        return ["packed"], (self.form, self.dtype, self.storage_offset())

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], notes: tuple, shape: Any, strides: Any) -> Tensor:
        form, dtype, offset = notes
        return _wrap(inner["packed"], form, shape, strides, offset, dtype)

    @property
    def data(self) -> Tensor:
        return _DATA.__get__(self)

    @data.setter
    def data(self, values: Tensor) -> None:
        _set_data(self, values)

    def requires_grad_(self, mode: bool = True) -> Tensor:
        self.requires_grad = mode
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        """A weight starts frozen. So `decompress_model` must be told if the program has frozen it too."""
        super().__setattr__(name, value)
        if name == "requires_grad" and isinstance(self, Parameter):
            self.kept_frozen = not value

    def data_ptr(self) -> int:
        """Null, but for safetensors. That asks a state dict's entry for its storage, and then reads it."""
        if self._loan is None or not self.is_cpu or isinstance(self, Parameter):
            return 0 if self.is_traced or self.is_meta else _Null(address_of(self))
        return self.view_in(self._loan.values()).data_ptr()

    def untyped_storage(self) -> Any:
        """For an entry, no bytes at an address of the weight's own. Savers tell tied tensors by that."""
        own: Any = super().untyped_storage()
        if self.is_traced or private.is_being_traced() or self.is_meta:
            return own
        if not isinstance(self, Parameter):
            return self._token
        if not hasattr(own, "stand_in"):  # a tensor that was `set_` to its own would read from a null pointer
            own.stand_in = private.unreadable_storage(self, NO_MEMORY)
        return own.stand_in

    @functools.cached_property
    def _token(self) -> Any:
        """It lives as long as the entry, as savers note its `id`."""
        self._loan = _LOANS.setdefault(id(self.packed), _Loan(self.packed, self.form))
        return self.packed.untyped_storage()[0:0]

    def tolist(self) -> Any:
        return self.unpacked().tolist()

    def numpy(self, *, force: bool = False) -> np.ndarray:
        array = self.unpacked().numpy(force=force)
        array.flags.writeable = False  # it is a copy
        return array

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(NO_MEMORY)

    __dlpack__ = apply_ = map_ = map2_ = share_memory_ = _refuse

    def __repr__(self) -> str:  # type: ignore[override]
        return f"compressed {tuple(self.shape) if self.is_traced else self.unpacked()!r}"

    def __format__(self, style: str) -> str:
        return format(self.unpacked(), style)

    def __copy__(self) -> Tensor:
        return _dressed_as(self, self.detach())

    def __deepcopy__(self, memo: dict) -> Tensor:
        check_origin(self)
        if id(self.packed) not in memo:
            memo[id(self.packed)] = links.copy_to(self.packed, self.device)
        twin = _dressed_as(self, self.sibling(memo[id(self.packed)], self))
        vars(twin).update(copy.deepcopy(attributes_of(self), memo))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As a plain tensor. A pickler holds all its tensors to the end, so they wait on the host."""
        if self.is_traced:  # the compiler wants a key for its cache
            return str, (repr((self.form, _layout_of(self), self.device, self.requires_grad)),)
        return _dressed_as(self, _to_be_pickled(self)).__reduce_ex__(protocol)


class CompressedWeight(Compressed):
    """The whole weight, as the product's kernel takes it."""

    is_whole = True


class _Loan:
    """The plain copy behind `data_ptr`. Tied entries share it, so that savers see them overlap."""

    def __init__(self, packed: Tensor, form: Form) -> None:
        self._packed, self._form, self._version = packed, form, -1
        self._copy: Tensor | None = None

    def values(self) -> Tensor:
        if self._copy is None:
            self._copy = self._form.unpack(self._packed)
        elif self._version != private.version_of(self._packed):
            with torch.inference_mode():
                self._copy.copy_(self._form.unpack(self._packed))
        self._version = private.version_of(self._packed)
        return self._copy


_LOANS: weakref.WeakValueDictionary[int, _Loan] = weakref.WeakValueDictionary()  # by the packed bytes' ids


class _Null(int):
    """A null pointer that differs from other weights', as accelerate ties tensors with equal pointers."""

    _address: int

    def __new__(cls, address: int) -> Self:
        null = super().__new__(cls, 0)
        null._address = address
        return null

    def __eq__(self, other: object) -> bool:
        return self._address == other._address if isinstance(other, _Null) else other == 0

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._address)


class _Snapshot(NamedTuple):
    """It stands as `data` in a tensor's `__dict__`, for the sake of torch's `DefaultStager`.

    That makes an empty plain tensor on the host, sets a deep copy of each attribute on it, and saves it.
    """

    packed: Tensor
    form: Form
    layout: tuple

    def __deepcopy__(self, memo: dict) -> Tensor:
        return _wrap(self.packed, self.form, *self.layout).unpacked().cpu()


_PICKLED: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()
"""The plain storages that picklers hold, by the id and the version of their packed bytes."""


def _to_be_pickled(tensor: Compressed) -> Tensor:
    """Tied entries of a state dict get one storage, and so are saved once."""
    if not tensor.is_whole:
        return waiting_on_host(tensor.unpacked())
    if (storage := _PICKLED.get(key := (id(tensor.packed), private.version_of(tensor.packed)))) is None:
        _PICKLED[key] = storage = waiting_on_host(tensor.unpacked()).untyped_storage()
        vars(storage)["source"] = tensor.packed  # so that no other bytes get its id
    return torch.empty(0, dtype=tensor.dtype, device=storage.device).set_(storage).view(tensor.shape)


def _for_another_process(tensor: Compressed) -> tuple:
    """A plain copy on its own device, which torch's reducer then shares."""
    return operator.getitem, ([_dressed_as(tensor, tensor.unpacked())], 0)


ForkingPickler.register(Compressed, _for_another_process)
ForkingPickler.register(CompressedWeight, _for_another_process)


def compressed(plain: Tensor, turned: bool = False) -> Tensor | None:
    """A bfloat16 matrix, or a stack of them, as a compressed weight, unless it wouldn't shrink. It syncs."""
    if (form := Form(tuple(plain.shape), turned)).packed_size >= plain.nbytes:
        return None
    if type(plain) is CompressedWeight and plain.form == form:
        packed: Tensor | None = links.copy_to(plain.packed, plain.device)
    else:
        packed = links.pack(form.matrix_of(plain))
    return None if packed is None or links.size_of(packed) >= plain.nbytes else _whole(packed, form)


def compressed_anyway(plain: Tensor, turned: bool = False) -> Tensor:
    return _whole(pack(plain, form := Form(tuple(plain.shape), turned)), form)


def size_of(tensor: Tensor) -> int:
    """The memory that a dense tensor takes."""
    if isinstance(tensor, Compressed):
        return links.size_of(tensor.packed)
    return tensor.numel() * tensor.element_size()


def become(tensor: Tensor, other: Tensor, *, frozen: bool = False) -> None:
    """Make `tensor` what `other` is, for all who hold it. It keeps its attributes and its hooks.

    `torch.utils.swap_tensors` does the like, but not to a tensor that compiled code has seen.
    """
    with torch.inference_mode(False):
        other = _dressed_as(tensor, other.detach(), frozen)
        if not frozen and tensor.grad is not None and tensor.grad.shape == other.shape:
            other.grad = tensor.grad.to(other.device, other.dtype)
        if tensor.requires_grad and tensor.is_leaf and not tensor.is_inference():
            torch.autograd.graph.get_gradient_edge(tensor).node.register_prehook(_refuse_gradient)
        private.swap_contents(tensor, other)
        tensor.__class__, other.__class__ = type(other), type(tensor)
        tensor.__dict__, other.__dict__ = vars(other), vars(tensor)
        for name in private.TENSOR_HOOKS:
            if (hooks := getattr(tensor, name)) is not None:
                setattr(tensor, name, hooks)  # which registers them anew


def _refuse_gradient(gradients: Any) -> NoReturn:
    raise RuntimeError("a weight was compressed, decompressed or moved between a forward and a backward pass")


def _dressed_as(model: Tensor, values: Tensor, frozen: bool = False) -> Tensor:
    """A parameter if `model` is one, with its attributes."""
    is_trained = model.requires_grad and not frozen
    dressed = (
        Parameter(values, is_trained) if isinstance(model, Parameter) else values.requires_grad_(is_trained)
    )
    vars(dressed).update(attributes_of(model))
    return dressed


def _set_data(tensor: Compressed, values: Tensor) -> None:
    """As in torch, views that were taken before keep the old values. CUDA graphs get the new ones."""
    if not isinstance(values, Tensor):
        raise TypeError(f"data must be a torch.Tensor, got {type(values).__name__}")
    if isinstance(values, Compressed) and values.packed is tensor.packed:
        if _layout_of(values) != _layout_of(tensor):
            become(tensor, values)
    elif (
        not isinstance(tensor, Parameter)
        or values.dtype != torch.bfloat16
        or values.ndim != len(tensor.form.shape)
        or is_part_of_more(values)
    ):
        become(tensor, values)
    elif tensor.is_whole and (values.shape, values.device) == (tensor.shape, tensor.device):
        new, shared = pack(values, tensor.form), tensor.packed
        with torch.inference_mode(False):
            old = links.copy_to(shared, shared.device)
            _bind(tensor, shared.data, tensor.form)
            shared.data = old
        links.overwrite(tensor.packed, new)
        watch_origin(tensor, values)
    elif (smaller := compressed(values, tensor.form.turned)) is None:
        become(tensor, values)
    else:
        become(tensor, smaller)
        watch_origin(tensor, values)


def _whole(packed: Tensor, form: Form) -> Compressed:
    with torch.inference_mode(False):
        return _wrap(packed, form, form.shape, form.strides, 0, torch.bfloat16)


def _layout_of(view: Tensor) -> tuple:
    return view.shape, view.stride(), view.storage_offset(), view.dtype


def _wrap(packed: Tensor, form: Form, shape: Any, strides: Any, offset: Any, dtype: Any) -> Compressed:
    whole = form.shape, form.strides, 0, torch.bfloat16
    kind = CompressedWeight if (tuple(shape), tuple(strides), offset, dtype) == whole else Compressed
    tensor = private.make_wrapper(kind, shape, strides, offset, dtype=dtype, device=packed.device)
    private.refuse_pointer(tensor)  # or an extension's kernel would get a null pointer
    _bind(tensor, packed, form)
    return tensor


def _bind(tensor: Compressed, packed: Tensor, form: Form) -> None:
    snapshot = _Snapshot(packed, form, _layout_of(tensor))
    vars(tensor).update(packed=packed, form=form, data=snapshot)
