"""A step of generation in a model shaped like Llama 3 8B, with Gaussian weights and 1,024 cached tokens."""

import torch
from torch import Tensor
from torch.nn import Embedding, Linear, Module, RMSNorm, Sequential
from torch.nn.functional import scaled_dot_product_attention, silu

_LAYERS, _WIDTH, _INNER, _VOCABULARY = 32, 4096, 14336, 128256
_HEAD, _KV_HEADS, _CONTEXT = 128, 8, 1024


class _Block(Module):
    cache: Tensor
    turn: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = RMSNorm(_WIDTH), RMSNorm(_WIDTH)
        self.query, self.out = (Linear(_WIDTH, _WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (Linear(_WIDTH, _KV_HEADS * _HEAD, bias=False) for _ in range(2))
        self.gate, self.up = (Linear(_WIDTH, _INNER, bias=False) for _ in range(2))
        self.down = Linear(_INNER, _WIDTH, bias=False)
        self.register_buffer("cache", torch.empty(2, 1, _KV_HEADS, _CONTEXT, _HEAD))
        self.register_buffer("turn", torch.empty(2, _HEAD))

    def _rotate(self, x: Tensor) -> Tensor:
        """The work of a rotary embedding, whose cosines and signed sines are `turn`."""
        heads = x.view(1, -1, _HEAD)
        return torch.addcmul(heads * self.turn[0], heads.roll(_HEAD // 2, -1), self.turn[1])

    def forward(self, x: Tensor) -> Tensor:
        normed, (keys, values) = self.before_attention(x), self.cache
        query, key, value = self.query(normed), self.key(normed), self.value(normed)
        keys[:, :, -1], values[:, :, -1] = self._rotate(key), value.view(1, -1, _HEAD)
        attended = scaled_dot_product_attention(
            self._rotate(query)[:, :, None], keys, values, enable_gqa=True
        )
        x = x + self.out(attended.view(1, _WIDTH))
        normed = self.before_mlp(x)
        return x + self.down(silu(self.gate(normed)) * self.up(normed))


@torch.no_grad()
def build(device: torch.device) -> Module:
    """It takes one token's id, and gives the logits of the next."""
    with torch.device("meta"):
        ends = RMSNorm(_WIDTH), Linear(_WIDTH, _VOCABULARY, bias=False)
        model = Sequential(Embedding(_VOCABULARY, _WIDTH), *(_Block() for _ in range(_LAYERS)), *ends)
    model.bfloat16().to_empty(device=device).requires_grad_(False)
    for tensor in *model.parameters(), *model.buffers():
        tensor.normal_(0, 0.02) if tensor.ndim > 1 else tensor.fill_(1)
    return model
