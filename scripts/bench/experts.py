"""A layer of compressed experts, against grouped products on plain ones."""

import importlib.util
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from bench import timing
from bench.case import DEVICE, ON_GPU, Case, Options, Verdict
from bitwarp import bucket, nn

# The experts, the choices of a token, and the hidden and inner sizes.
_LAYERS = {"Qwen3-30B-A3B": (128, 8, 2048, 768), "Mixtral 8x7B": (8, 2, 4096, 14336)}
_ROUTINGS = 4  # that a graph runs in turn, so that few tokens don't find their experts in the L2 cache

_Layer = Callable[[Tensor, Tensor, Tensor], Tensor]


def cases(options: Options) -> Iterator[Case]:
    layers = _LAYERS if ON_GPU else {"a tiny one": (2, 1, 64, 32)}
    for name, (experts, choices, hidden, inner) in itertools.islice(
        layers.items(), 2 if options.thorough else 1
    ):
        weights = [
            torch.empty((experts, *shape), dtype=torch.bfloat16, device=DEVICE).normal_(0, 0.02)
            for shape in [(2 * inner, hidden), (hidden, inner)]
        ]
        layer, peers = nn.CompressedExperts.from_weights(*weights), _peers(*weights)
        for tokens in options.sizes([1, 64, 512, 4096] if options.thorough else [64], 2):
            yield _case(name, layer, peers, tokens, choices)


def _peers(gate_up: Tensor, down: Tensor) -> dict[str, _Layer]:
    def grouped(combine: _Layer, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        bucket.route_into(routed := bucket.Routed.empty(ids.shape, len(down), device=DEVICE), ids)
        ends, rows = routed.offsets[1:].int(), x[routed.order // ids.shape[1]]
        gate, up = functional.grouped_mm(rows, gate_up.mT, offs=ends).chunk(2, -1)
        return combine(
            functional.grouped_mm(functional.silu(gate) * up, down.mT, offs=ends), routed.slots, weights
        )

    peers: dict[str, Any] = {
        "grouped_mm": partial(
            grouped, lambda rows, slots, weights: (rows[slots] * weights[..., None]).sum(1)
        ),
        "grouped_mm and combine": partial(grouped, bucket.combine),
    }
    if ON_GPU and importlib.util.find_spec("transformers"):
        from transformers.models.mixtral.modeling_mixtral import MixtralConfig, MixtralExperts

        config: Any = MixtralConfig()
        config.num_local_experts, config._experts_implementation = len(down), "grouped_mm"
        with torch.device("meta"):
            peers["transformers"] = theirs = MixtralExperts(config)
        theirs.gate_up_proj, theirs.down_proj = Parameter(gate_up, False), Parameter(down, False)
    return peers


def _case(
    name: str, layer: nn.CompressedExperts, peers: dict[str, _Layer], tokens: int, choices: int
) -> Case:
    experts, hidden, _ = layer.down.shape
    x = torch.randn(tokens, hidden, device=DEVICE).bfloat16()
    chosen = [
        torch.rand(tokens, experts, device=DEVICE).topk(choices) for _ in range(_ROUTINGS if ON_GPU else 1)
    ]
    routings = [(each.indices, each.values.softmax(1).bfloat16()) for each in chosen]

    def in_turn(call: _Layer) -> Callable[[], Tensor]:
        def run() -> Tensor:
            first, *_ = (call(x, *each) for each in routings)
            return first

        return timing.as_graph(run) if ON_GPU else run

    def check(y: Tensor) -> Verdict:
        expected = peers["grouped_mm"](x, *routings[0]).float()
        return Verdict(float((y - expected).norm() / expected.norm()) < 0.01)

    share = len(routings[0][0].unique()) / experts
    return Case(
        "nn.CompressedExperts, as a graph" if ON_GPU else "nn.CompressedExperts",
        f"experts of {name}, tokens = {tokens:,}",
        in_turn(layer),
        check,
        work=int(share * (layer.gate_up.nbytes + layer.down.nbytes)),
        unit="B",
        traffic=int(share * layer.nbytes),
        inputs=[],
        peers={peer: in_turn(call) for peer, call in peers.items()} if _has_grouped_kernels() else {},
        calls=len(routings),
    )


def _has_grouped_kernels() -> bool:
    """On other GPUs torch loops over the experts, and syncs, which a graph can't hold."""
    return ON_GPU and torch.cuda.get_device_capability()[0] in (9, 10)
