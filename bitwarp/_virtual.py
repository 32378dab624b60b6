"""Tensors that have no plain memory, such as `nn`'s compressed weights, as other families must know them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from bitwarp.ops.overlaps import overlapping_groups

if TYPE_CHECKING:
    from bitwarp.ops.nn.form import Form

_FIELDS = "packed", "form", "data", "_is_param", "_loan", "_token"


class Virtual(Tensor):
    """A weight, or a view of one, whose values are made from `packed` when an op needs them."""

    packed: Tensor
    """All views of a weight share it."""
    form: "Form"
    is_whole = False
    """Whether it is the weight itself."""

    @property
    def is_traced(self) -> bool:
        """Whether it stands for another while that is compiled, and so has no values."""
        return type(self.packed) is not Tensor

    def new_whole(self) -> Tensor:
        """A plain copy of the whole weight."""
        return self.form.unpack(self.packed)

    def sibling(self, packed: Tensor, view: Tensor) -> "Virtual":
        """A tensor with the sizes, strides and dtype of `view`, in a weight of this one's form."""
        raise NotImplementedError

    def view_in(self, whole: Tensor) -> Tensor:
        """The same view of a plain weight."""
        if self.is_whole:
            return whole
        return whole.view(-1).view(self.dtype).as_strided(self.shape, self.stride(), self.storage_offset())

    def unpacked(self) -> Tensor:
        """Its values, in a plain copy of the weight."""
        return self.view_in(self.new_whole())


def memory_of(tensor: Tensor) -> Tensor:
    """The ordinary tensor that a write to this one changes."""
    return tensor.packed if isinstance(tensor, Virtual) else tensor


def sharing_memory(tensors: Iterable[Tensor]) -> list[list[int]]:
    """`overlapping_groups`, in which all views of one virtual tensor count as overlapping."""
    return overlapping_groups(list(map(memory_of, tensors)))


def address_of(tensor: Tensor) -> int:
    """Where it starts. Those of virtual tensors serve only to compare the views of one weight."""
    if isinstance(tensor, Virtual):
        return tensor.packed.data_ptr() + int(tensor.storage_offset()) * tensor.itemsize
    return tensor.data_ptr()


def attributes_of(value: Any) -> dict[str, Any]:
    """Those that a program has set."""
    attributes = dict(getattr(value, "__dict__", {}))
    if isinstance(value, Virtual):
        return {name: each for name, each in attributes.items() if name not in _FIELDS}
    return attributes
