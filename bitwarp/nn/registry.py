"""The experts of transformers' models, which ask a registry for the function that runs them."""

from typing import Any

import torch
from torch import Tensor
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from bitwarp.nn.experts import mix, multiply
from bitwarp.nn.holder import Foreign

_NAME = "bitwarp"


class _Choosing:
    """A model's configuration, but for its choice of that function. Plain layers still follow its own."""

    _experts_implementation = _NAME

    def __init__(self, config: Any) -> None:
        self.original = config

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "original"), name)


class RegisteredExperts(Foreign):
    """Pickles hold this name."""

    config: Any

    def _take_over(self) -> None:
        self.config = _Choosing(self.config)

    def _release(self) -> None:
        self.config = self.config.original
        super()._release()


def _run_experts(self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    """It has the parameters that the registry's own functions have."""

    def project(rows: Tensor, name: str, offsets: Tensor) -> Tensor:
        weight, bias = getattr(self, name), getattr(self, f"{name}_bias") if self.has_bias else None
        return multiply(rows.to(weight.dtype), weight, bias, offsets, self.is_transposed)

    def compute(rows: Tensor, offsets: Tensor) -> Tensor:
        if self.has_gate:
            inner = self._apply_gate(project(rows, "gate_up_proj", offsets))
        else:
            inner = self.act_fn(project(rows, "up_proj", offsets))
        results = project(inner, "down_proj", offsets)
        if not getattr(self, "has_post_expert_norm", False):
            return results
        owners = torch.searchsorted(offsets[1:], torch.arange(rows.shape[0], device=rows.device), right=True)
        return self._apply_post_expert_norm(results, owners.clamp(max=experts - 1))

    experts = self.down_proj.shape[0]
    return mix(compute, experts, hidden_states, top_k_index, top_k_weights).to(hidden_states.dtype)


ALL_EXPERTS_FUNCTIONS.register(_NAME, _run_experts)
