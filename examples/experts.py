"""A mixture-of-experts layer that routes its tokens with `route_into`, checked against the plain loop.

    python examples/experts.py --tokens 4096 --experts 64

Each token chooses k experts. Routing pads every expert's rows to whole blocks, so that one batched matmul
runs all the experts, a block to a batch entry. A grouped matmul would take the same rows and offsets.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional

from bitwarp import bucket


class Experts(nn.Module):
    def __init__(self, width: int, hidden: int, experts: int, k: int, block: int) -> None:
        super().__init__()
        self.k, self.block = k, block
        self.gate = nn.Linear(width, experts)
        self.up = nn.Parameter(torch.randn(experts, width, hidden) / width**0.5)
        self.down = nn.Parameter(torch.randn(experts, hidden, width) / hidden**0.5)

    def choose(self, x: Tensor, is_padding: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's experts and their weights. A token that only pads the batch goes to none."""
        weights, ids = self.gate(x).softmax(-1).topk(self.k)
        return weights, ids.masked_fill(is_padding[:, None], -1)

    def forward(self, x: Tensor, is_padding: Tensor) -> Tensor:
        """It never syncs: every shape follows from those of the arguments."""
        weights, ids = self.choose(x, is_padding)
        experts = len(self.up)
        routed = bucket.Routed.empty(ids.shape, experts, block=self.block, device=x.device)
        bucket.route_into(routed, ids, block=self.block)  # a top-k gives no invalid id, so the status is OK

        # Padding in `order` is one past the last id, and a dropped id's slot is -1. Both find a row of zeros.
        rows = with_zero_row(x)[routed.order // self.k].unflatten(0, (-1, self.block))
        starts = torch.arange(0, len(routed.order), self.block, device=x.device)
        owners = torch.searchsorted(routed.offsets[1:], starts, right=True).clamp(max=experts - 1)
        outputs = functional.gelu(rows @ self.up[owners]) @ self.down[owners]
        return (with_zero_row(outputs.flatten(0, 1))[routed.slots] * weights[..., None]).sum(1)

    def plain(self, x: Tensor, is_padding: Tensor) -> Tensor:
        weights, ids = self.choose(x, is_padding)
        y = torch.zeros_like(x)
        for expert, (up, down) in enumerate(zip(self.up, self.down, strict=True)):
            token, choice = torch.where(ids == expert)
            y = y.index_add(0, token, functional.gelu(x[token] @ up) @ down * weights[token, choice, None])
        return y


def with_zero_row(rows: Tensor) -> Tensor:
    return functional.pad(rows, (0, 0, 0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"tokens": 512, "experts": 16, "k": 2, "block": 16, "width": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if min(vars(options).values()) < 1 or options.k > options.experts:
        parser.error("every number must be positive, and --k at most --experts")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = Experts(options.width, 2 * options.width, options.experts, options.k, options.block).to(device)
    x = torch.randn(options.tokens, options.width, device=device, requires_grad=True)
    is_padding, upstream = torch.rand(options.tokens, device=device) < 0.1, torch.randn_like(x)
    results = []
    for run in layer, layer.plain:
        y = run(x, is_padding)
        results.append([y, *torch.autograd.grad(y, [x, *layer.parameters()], upstream)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    print(f"The output and all {len(results[0]) - 1} gradients match the plain layer's, on {device}.")


if __name__ == "__main__":
    main()
