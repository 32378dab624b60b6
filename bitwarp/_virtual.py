"""Tensors that have no plain memory, such as `nn`'s compressed weights, as other families must know them."""

from typing import Any

from torch import Tensor

_FIELDS = "packed", "matrix_shape", "data", "_is_param", "_lent", "_token"


class Virtual(Tensor):
    """A matrix, or a view of one, whose values are made from `packed` when an op needs them."""

    packed: Tensor
    """All views of a matrix share it."""
    matrix_shape: tuple[int, int]
    is_whole = False
    """Whether it is the matrix itself."""

    @property
    def is_traced(self) -> bool:
        """Whether it stands for another while that is compiled, and so has no values."""
        return type(self.packed) is not Tensor

    def new_matrix(self) -> Tensor:
        """A plain copy of the whole matrix."""
        raise NotImplementedError

    def sibling(self, packed: Tensor, view: Tensor) -> "Virtual":
        """A tensor with the sizes, strides and dtype of `view`, in a matrix of this one's shape."""
        raise NotImplementedError

    def view_in(self, matrix: Tensor) -> Tensor:
        """The same view of a plain matrix."""
        if self.is_whole:
            return matrix
        return matrix.view(-1).view(self.dtype).as_strided(self.shape, self.stride(), self.storage_offset())

    def unpacked(self) -> Tensor:
        """Its values, in a plain copy of the matrix."""
        return self.view_in(self.new_matrix())


def memory_of(tensor: Tensor) -> Tensor:
    """The ordinary tensor that a write to this one changes."""
    return tensor.packed if isinstance(tensor, Virtual) else tensor


def address_of(tensor: Tensor) -> int:
    """Where it starts. Those of virtual tensors serve only to compare the views of one matrix."""
    if isinstance(tensor, Virtual):
        return tensor.packed.data_ptr() + int(tensor.storage_offset()) * tensor.itemsize
    return tensor.data_ptr()


def attributes_of(value: Any) -> dict[str, Any]:
    """Those that a program has set."""
    attributes = dict(getattr(value, "__dict__", {}))
    if isinstance(value, Virtual):
        return {name: each for name, each in attributes.items() if name not in _FIELDS}
    return attributes
