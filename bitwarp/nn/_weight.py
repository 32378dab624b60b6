"""The unpacked copy that a layer gives as its `weight`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import Parameter
from torch.utils.weak import WeakIdKeyDictionary

_DATA: Any = Tensor.data
_stores = WeakIdKeyDictionary()  # apart from the copies, or pickling one would take its layer along


class _Weight(Parameter):
    @property
    def data(self) -> Tensor:
        return _DATA.__get__(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        if self in _stores:
            _stores[self](value)
        _DATA.__set__(self, value)

    def detach(self) -> Tensor:
        """`Parameter(weight)` needs this to keep the type."""
        return _Weight(super().detach(), requires_grad=False)


def writing_back(weight: Tensor, store: Callable[[Tensor], None]) -> Tensor:
    """The same values. Setting `data` calls `store`, as adapters are merged by `weight.data += change`."""
    _stores[copy := _Weight(weight, requires_grad=False)] = store
    return copy
