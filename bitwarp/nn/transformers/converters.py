"""The steps that transformers' loader runs on each tensor of a checkpoint."""

import copy
from typing import Any, Self

import torch
from torch import Tensor
from transformers.core_model_loading import ConversionOps, WeightConverter

from bitwarp.nn.weight import Compressed, become
from bitwarp.ops.nn import links


class Keep(ConversionOps):
    """It hands a parameter's values to the quantizer, which compresses those that it wants."""

    def __init__(self, quantizer: Any) -> None:
        self._quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], model: Any, **others: Any) -> dict[str, Tensor]:
        """It empties `input_dict`, which would otherwise hold the plain values."""
        kept = {key: self._quantizer.keep(model, key, _only(input_dict.pop(key))) for key in list(input_dict)}
        for each in kept.values():
            if isinstance(each, Compressed) and each.is_cuda and each.ndim > 2:
                _close_gap(each)
        return kept


def _close_gap(stack: Compressed) -> None:
    """Move a stack of experts into the memory that its plain values have left, or give that memory back.

    The loader reserves one block for the whole model. A matrix's gap in it is filled by later weights, but
    there are too few of those to fill the gaps of stacks, which would add an eighth to the model.
    """
    torch.cuda.empty_cache()
    become(stack, stack.sibling(links.copy_to(stack.packed, stack.device), stack))
    torch.cuda.empty_cache()


class Opening(WeightConverter):
    """A converter whose sources are blobs. They stay in the mapped file until their turn comes.

    It overrides `convert`, as the loader turns an error in an operation into one that names no cause.
    """

    __slots__ = ()

    @classmethod
    def like(cls, converter: WeightConverter) -> Self:
        opening = copy.copy(converter)
        opening.__class__, opening.force_cpu = cls, True
        return opening

    @classmethod
    def for_the_rest(cls) -> Self:
        return cls.like(WeightConverter("^(.+)$", r"\1", [_Unchanged()]))

    def original(self) -> WeightConverter | None:
        """What `like` was given."""
        if isinstance(self.operations[0], _Unchanged):
            return None
        converter = copy.copy(self)
        converter.__class__ = WeightConverter
        return converter

    def convert(self, layer_name: str, model: Any, hf_quantizer: Any, **others: Any) -> dict[str, Tensor]:
        names = self.layer_targets[layer_name]
        for pattern, blobs in self.materialize_tensors().items():
            self.collected_tensors[pattern] = [hf_quantizer.open(each, names, layer_name) for each in blobs]
        tensors = super().convert(layer_name, model=model, hf_quantizer=hf_quantizer, **others)
        return Keep(hf_quantizer).convert(tensors, model)


class _Unchanged(ConversionOps):
    def convert(self, input_dict: dict[str, Any], full_layer_name: str, **others: Any) -> dict[str, Any]:
        return {full_layer_name: _only(list(input_dict.values()))}


def _only(values: Any) -> Any:
    return values[0] if isinstance(values, list) else values
