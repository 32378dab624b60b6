"""A step of decoding in whole models of transformers', with random weights, replayed from a graph."""

import contextlib
import copy
import importlib.util
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench import timing
from bench.case import DEVICE, Case, Verdict, describe_bytes, free_memory
from bitwarp import nn

LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
QWEN = {
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "vocab_size": 151936,
}

_CONTEXT = 128  # tokens in the cache
_LLAMA_BYTES, _QWEN_BYTES, _QWEN_CAP = 48 << 30, 64 << 30, 44 << 30


def cases() -> Iterator[Case]:
    if all(map(importlib.util.find_spec, ["transformers", "accelerate"])):
        if free_memory() > _LLAMA_BYTES:
            yield from _llama_cases()
        if free_memory() > _QWEN_BYTES:
            yield from _qwen_cases()


def _build(kind: str, sizes: dict[str, int]) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    with DEVICE:
        return AutoModelForCausalLM.from_config(
            AutoConfig.for_model(kind, **sizes), dtype=torch.bfloat16
        ).eval()


def _decoding(model: Any, batch: int, cache: Any) -> Callable[[], Tensor]:
    """Each replay decodes the cache's last position again."""
    tokens = torch.arange(batch, device=DEVICE)[:, None]
    positions = torch.full((1, 1), _CONTEXT - 1, device=DEVICE)
    mask = torch.ones((batch, 1, 1, _CONTEXT), dtype=torch.bool, device=DEVICE)

    @torch.no_grad()
    def step() -> Tensor:
        for layer in cache.layers:
            layer.cumulative_length.fill_(_CONTEXT - 1)
        return model(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache).logits

    return timing.as_graph(step)


def _new_cache(model: Any) -> Any:
    from transformers import StaticCache

    return StaticCache(model.config, _CONTEXT)


def _distance(logits: Tensor, expected: Tensor) -> float:
    return float((logits.float() - expected).norm() / expected.float().norm())


@torch.no_grad()
def _calls_of_experts(model: Any, batch: int) -> list[tuple[tuple, Tensor]]:
    """What each block's experts take and give, for one token of each sequence."""
    calls: list[tuple[tuple, Tensor]] = []
    with contextlib.ExitStack() as hooks:
        for block in model.model.layers:
            hooks.enter_context(block.mlp.experts.register_forward_hook(lambda _, *call: calls.append(call)))
        model(torch.arange(batch, device=DEVICE)[:, None])
    return calls


@torch.no_grad()
def _distance_of_experts(model: Any, calls: list[tuple[tuple, Tensor]]) -> float:
    """The worst block's, or NaN if any gives that."""
    pairs = zip(model.model.layers, calls, strict=True)
    return float(torch.tensor([_distance(block.mlp.experts(*given), y) for block, (given, y) in pairs]).max())


def _bytes_of(model: Any) -> int:
    return sum(each.nbytes for each in model.parameters())


def _llama_cases() -> Iterator[Case]:
    plain = _build("llama", LLAMA)
    report = nn.compress_model(model := copy.deepcopy(plain), progress=False)
    sizes = f"{describe_bytes(report.model_bytes_after or 0)} against {describe_bytes(_bytes_of(plain))}"

    def check(peer: Callable[[], Tensor], logits: Tensor) -> Verdict:
        error = _distance(logits, peer())
        return Verdict(error < 0.1, f"{sizes}; logits within {error:.1%}")

    for batch in 1, 32, 128, 256:
        cache = _new_cache(plain)
        step, peer = _decoding(model, batch, cache), _decoding(plain, batch, cache)
        name, work = f"shaped like Llama 3 8B, batch {batch}", (_bytes_of(plain), "B", None)
        yield Case("nn model, as a graph", name, step, partial(check, peer), *work, [], peers={"plain": peer})


def _qwen_cases() -> Iterator[Case]:
    """The two don't fit side by side, so the plain one is timed first. All blocks have equal weights.

    One rounding changes the choices of random routers, and moves the logits by half their norm. So those show
    only a gross fault, and each block's experts are checked too.
    """
    from bitwarp.nn.transformers import BitwarpConfig

    one = _build("qwen3_moe", QWEN | {"num_hidden_layers": 1})
    kind = type(one)
    config = type(one.config)(**QWEN)
    first = {k: v.cpu().pin_memory() for k, v in one.state_dict().items()}
    state = {
        re.sub(r"\.0\.", f".{i}.", k): v for i in range(config.num_hidden_layers) for k, v in first.items()
    }
    load = partial(kind.from_pretrained, None, state_dict=state, dtype=torch.bfloat16, device_map=DEVICE)
    del one
    plain, theirs = load(config=copy.deepcopy(config)), {}
    size = _bytes_of(plain)
    for batch in 1, 64:
        step = _decoding(plain, batch, _new_cache(plain))
        theirs[batch] = timing.time_calls(step), step().clone(), _calls_of_experts(plain, batch)
    del plain, step
    free_memory()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(_QWEN_CAP / torch.cuda.mem_get_info()[1])
    try:
        model = load(config=config, quantization_config=BitwarpConfig())
        peak = f"loaded in {describe_bytes(torch.cuda.max_memory_reserved())}"

        def check(batch: int, step: Callable[[], Tensor], logits: Tensor) -> Verdict:
            (seconds, expected, calls), ours = theirs[batch], timing.time_calls(step)
            rates = f"{batch / ours:,.0f} tokens a second against the plain model's {batch / seconds:,.0f}"
            error = _distance_of_experts(model, calls)
            is_right = error < 0.01 and _distance(logits, expected) < 0.8  # unrelated ones give 1.4
            return Verdict(is_right, f"{peak}; {rates}; each block's experts within {error:.1%}")

        for batch in theirs:
            step = _decoding(model, batch, _new_cache(model))
            name = f"shaped like Qwen3-30B-A3B, {describe_bytes(size)}, batch {batch}"
            yield Case("nn model, as a graph", name, step, partial(check, batch, step), size, "B", None, [])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
