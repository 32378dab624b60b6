"""What transformers asks of a quantizer, from the empty model to the saved folder."""

import collections
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, Parameter
from transformers.core_model_loading import WeightConverter, revert_weight_conversion
from transformers.integrations.accelerate import get_device, load_offloaded_parameter
from transformers.modeling_utils import remove_tied_weights_from_state_dict
from transformers.quantizers import HfQuantizer

from bitwarp import nn
from bitwarp.nn.kinds import adopt, compress_weight, kind_of
from bitwarp.nn.survey import modules_matching, reasons_to_leave
from bitwarp.nn.transformers import marks
from bitwarp.nn.transformers.converters import Keep, Opening
from bitwarp.nn.transformers.shards import Shards, are_plain, make_blobs
from bitwarp.ops.nn.form import Form

_LISTED = 0.0125  # of a weight's plain size: a little more than the lists of trained weights take
_SHARE = 0.7  # what a weight of whole tiles comes to
_HOST = "cpu", "disk"
_BLOCK = re.compile(r".*?\b\d+\.")  # the start of a name, up to its first number


class Quantizer(HfQuantizer):
    is_trainable = is_compileable = True

    pre_quantized: bool
    _device_map: dict[str, Any]
    _shards: Shards | None = None
    _sizes: dict[str, float]
    """For each weight that is to be compressed, the expected bytes of an element."""
    _expected: dict[str, Tensor]
    """The model's tensors, on the meta device."""
    _conversions: list[Any]
    """Those that turned the checkpoint's names and layouts into the model's."""

    def validate_environment(self, device_map: Any = None, **others: Any) -> None:
        """It is called again once a map such as "auto" has been worked out."""
        self._device_map = device_map if isinstance(device_map, dict) else {"": "cpu"}

    def update_attn_implementation(self, config: Any) -> Any:
        marks.lift_guard(config)
        return config

    update_tp_plan = update_attn_implementation  # the step that transformers 5.17 has in its place

    def _process_model_before_weight_loading(self, model: Any, checkpoint_files: Any, **others: Any) -> None:
        skip = self.quantization_config.skip
        if self.pre_quantized:  # the folder's patterns may name a head that this model lacks
            skip = [pattern for pattern in skip if modules_matching(model, pattern)]
            self.pre_quantized = bool(checkpoint_files) and not are_plain(checkpoint_files)
            self._shards = Shards(checkpoint_files) if self.pre_quantized else None
        elif (dtype := model.config.dtype) != torch.bfloat16:
            raise ValueError(
                f"BitwarpConfig compresses bfloat16 weights, got {dtype}; pass dtype=torch.bfloat16"
            )
        self._expected, self._sizes = model.state_dict(), {}
        for pattern, dtype in model._get_dtype_plan(model.config.dtype).items():
            for name in [name for name in self._expected if re.search(pattern.replace("*", ".*"), name)]:
                self._expected[name] = self._expected[name].to(dtype)
        for name, why in reasons_to_leave(model, skip, loading=True).items():
            if not why and (kind := kind_of(model.get_submodule(name))):
                for key in [f"{name}.{each}" for each in kind.names]:
                    if (weight := self._expected.get(key)) is not None and weight.dtype == torch.bfloat16:
                        share = Form(weight.shape, kind.turned).packed_size / max(weight.nbytes, 1) + _LISTED
                        self._sizes[key] = min(share, 1) * weight.itemsize
        for source in set(model.all_tied_weights_keys.values()):
            tied = {source, *(target for target, its in model.all_tied_weights_keys.items() if its == source)}
            if not tied <= self._sizes.keys():
                self._sizes = {key: size for key, size in self._sizes.items() if key not in tied}

    def param_needs_quantization(self, model: Any, param_name: str, **others: Any) -> bool:
        return param_name in self._sizes

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        return self._sizes.get(param_name, param.element_size())

    def adjust_max_memory(self, max_memory: dict[Any, Any]) -> dict[Any, Any]:
        """What a GPU has no room for stays plain, and so takes more than it is counted for."""
        if "cpu" not in max_memory or all(device in _HOST for device in max_memory):
            return max_memory
        return max_memory | {"cpu": int(_SHARE * max_memory["cpu"])}

    def get_quantize_ops(self) -> Keep:
        return Keep(self)

    def update_weight_conversions(self, conversions: list[Any], *model: Any) -> list[Any]:
        if self._shards is None:
            return conversions
        own = [Opening.like(each) if isinstance(each, WeightConverter) else each for each in conversions]
        return [*own, Opening.for_the_rest()]

    def open(self, blob: Tensor, names: Iterable[str], target: str) -> Tensor:
        """A tensor of a published folder, on the device and in the dtype of the parameter that it is for."""
        assert self._shards is not None
        tensor = self._shards.open(blob, get_device(self._device_map, target, valid_torch_device=True), names)
        return tensor.to(self._expected[target].dtype) if tensor.is_floating_point() else tensor

    def keep(self, model: Any, name: str, values: Tensor) -> Tensor:
        """What the parameter is to be. If its shape is wrong, the loader goes on as for a plain one."""
        if (
            name in self._sizes
            and values.shape == self._expected[name].shape
            and not self._is_offloaded(name)
        ):
            path, _, key = name.rpartition(".")
            setattr(
                layer := model.get_submodule(path),
                key,
                Parameter(values := values.to(self._expected[name].dtype)),
            )
            if compress_weight(layer, key, freeze=not isinstance(layer, Embedding)):
                adopt(layer, was_frozen=False)
                return layer.get_parameter(key)
        self._sizes.pop(name, None)
        return values

    def _is_offloaded(self, name: str) -> bool:
        device = str(get_device(self._device_map, name))
        return device == "disk" or (
            device == "cpu" and any(str(d) not in _HOST for d in self._device_map.values())
        )

    def _process_model_after_weight_loading(self, model: Any, **others: Any) -> Any:
        for name, tensor in model.state_dict().items():  # transformers 5.17 leaves this to a quantizer
            if name in self._expected and tensor.shape != (shape := self._expected[name].shape):
                raise ValueError(
                    f"{name} must have shape {tuple(shape)}, but was saved with {tuple(tensor.shape)}"
                )
        for layer in model.modules():  # one that is tied to another has only now got its weight
            adopt(layer, was_frozen=False)
        if self._shards is not None:
            _tie_on_disk(model)
        used = [each.original() if isinstance(each, Opening) else each for each in model._weight_conversions]
        self._conversions, self._shards = list(filter(None, used)), None
        model._weight_conversions = []  # `save_pretrained` would undo them on the blobs
        return model

    def is_serializable(self) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor] | None, dict[str, str]]:
        """`save_pretrained` calls this, and drops its own `state_dict=` for what it gets."""
        given = sys._getframe(1).f_locals.get("state_dict")
        if getattr(model, "_hf_peft_config_loaded", False):  # it saves the adapter alone
            return given, {}
        marks.mark(model.config, self.quantization_config)
        gpus = (each.device for each in itertools.chain(model.parameters(), model.buffers()) if each.is_cuda)
        state = model.state_dict() if given is None else dict(given)
        for name in model._keys_to_ignore_on_save or ():
            state.pop(name, None)
        state = remove_tied_weights_from_state_dict(state, model)
        return make_blobs(self._as_saved(model, state), next(gpus, torch.device("cpu")))

    def _as_saved(self, model: Any, state: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """In a plain folder's names and layouts, which outlast changes to transformers' models.

        Converters make plain copies, so they get one block of the model at a time, on the host.
        """
        blocks: dict[str, dict[str, Tensor]] = collections.defaultdict(dict)
        for name, tensor in state.items():
            blocks[found[0] if (found := _BLOCK.match(name)) else ""][name] = tensor
        for block in blocks.values():
            block = {
                name: load_offloaded_parameter(model, name) if t.is_meta else t for name, t in block.items()
            }
            if any(isinstance(each, WeightConverter) for each in self._conversions):
                block = {name: each.cpu() for name, each in block.items()}
            model._weight_conversions = self._conversions
            try:
                block = revert_weight_conversion(model, block)
            finally:
                model._weight_conversions = []
            yield from block.items()

    def _dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        nn.decompress_model(model)
        return model if dtype == model.config.dtype else model.to(dtype)  # a cast would round float32 buffers

    def remove_quantization_config(self, model: Any) -> None:
        """From now on, the model is an ordinary one."""
        super().remove_quantization_config(model)
        model._weight_conversions = self._conversions
        marks.unmark(model.config)

    release_from_bitwarp = remove_quantization_config  # `decompress_model` knows us by this name


def _tie_on_disk(model: Any) -> None:
    """The loader writes an offloaded tensor to a plain file, but leaves those tied to it with its blob."""
    for target, source in model.all_tied_weights_keys.items():
        hook: Any = getattr(model.get_submodule(target.rpartition(".")[0]), "_hf_hook", None)
        if getattr(hook, "offload", False) and source in (index := hook.weights_map.dataset.index):
            index[target] = index[source]
