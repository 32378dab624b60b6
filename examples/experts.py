"""A mixture-of-experts layer, in two ways that a CUDA graph can hold, each checked against the plain loop.

    python examples/experts.py --tokens 4096 --experts 128 --k 8 --hidden 2048 --inner 768

To run a model, or to tune what lies around its experts, take `nn.CompressedExperts`. To train the experts
themselves, keep them plain: `route_into`, two grouped products and `combine` make the layer. A model of
transformers' needs neither, as `nn.compress_model` and `BitwarpConfig` take its experts.
"""

import argparse
import sys
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from bitwarp import bucket, nn


def gated(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return functional.silu(gate) * up


def grouped(gate_up: Tensor, down: Tensor, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """torch's grouped product syncs on GPUs before Hopper."""
    routed = bucket.Routed.empty(ids.shape, len(down), device=x.device)
    bucket.route_into(routed, ids)  # a top-k gives no invalid id, so the status is OK
    rows, ends = x[routed.order // ids.shape[1]], routed.offsets[1:].int()
    # The rows of dropped ids come last. The products leave garbage there, which must not reach x.
    rows = rows.where(torch.arange(len(rows), device=x.device)[:, None] < ends[-1], 0)
    inner = gated(functional.grouped_mm(rows, gate_up.mT, offs=ends))
    return bucket.combine(functional.grouped_mm(inner, down.mT, offs=ends), routed.slots, weights)


def loop(gate_up: Tensor, down: Tensor, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    y = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(len(down)):
        token, choice = torch.where(ids == expert)
        results = gated(x[token] @ gate_up[expert].T) @ down[expert].T
        y = y.index_add(0, token, results * weights[token, choice, None])
    return y.to(x.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"tokens": 256, "experts": 8, "k": 2, "hidden": 128, "inner": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    tokens, experts, k, hidden, inner = sizes = vars(parser.parse_args()).values()
    if min(sizes) < 1 or k > experts or hidden % 8 or inner % 8:
        parser.error(
            "every number must be positive, --k at most --experts, and the two widths multiples of 8"
        )

    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        gate_up = (torch.randn(experts, 2 * inner, hidden) / hidden**0.5).bfloat16()
        down = (torch.randn(experts, hidden, inner) / inner**0.5).bfloat16()
        x, upstream = torch.randn(2, tokens, hidden).bfloat16()
        weights, ids = torch.randn(tokens, experts).softmax(1).topk(k)  # as a router gives them
    ids[1::10] = -1  # tokens that only pad the batch go to no expert
    inputs = x.clone().requires_grad_(), weights.requires_grad_()

    compressed = nn.CompressedExperts.from_weights(gate_up, down)
    print(f"The experts take {compressed.nbytes / (gate_up.nbytes + down.nbytes):.1%} of their plain size.")
    results = []
    for layer in partial(loop, gate_up, down), compressed, partial(grouped, gate_up, down):
        y = layer(inputs[0], ids, weights)
        results.append([y, *torch.autograd.grad(y, inputs, upstream)])
    for name, own in zip(["Compressed", "Grouped"], results[1:], strict=True):
        errors = torch.stack([(a - b).norm() / b.norm() for a, b in zip(own, results[0], strict=True)])
        print(f"{name}: the output and both gradients are within {errors.max():.1%} of the loop's.")
        if not errors.max() < 0.02:
            sys.exit("That is more than rounding explains.")


if __name__ == "__main__":
    main()
