"""Linear layers from compressed weights, against cuBLAS on plain ones."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import Linear, Parameter, Sequential
from torch.nn.functional import linear

from bench import experts, generation, published, timing
from bench.case import DEVICE, ON_GPU, Case, Options, Verdict
from bitwarp import nn
from bitwarp.ops.extras import require

_SHAPES = (14336, 4096), (28672, 4096), (4096, 14336), (4096, 4096), (1024, 4096)
_TOKENS = 1, 16, 32, 48, 64, 100, 128, 129, 200, 256, 300, 512, 1024, 2048, 4096
_CYCLED_BYTES = 1 << 29  # of plain weights, so that none is in the L2 cache when its turn comes again


def cases(options: Options) -> Iterator[Case]:
    sources, name = (_read_matrices(options.file), options.file.name) if options.file else ([], "Gaussian")
    shapes = [(64, 256)] if not ON_GPU else _SHAPES if options.thorough else _SHAPES[:1]
    for shape in shapes:
        weights = [
            _weight(shape, each)
            for each in itertools.islice(itertools.cycle(sources or [None]), _count_copies(shape))
        ]
        layers = [nn.CompressedLinear.from_linear(_plain(each)) for each in weights]
        for tokens in options.sizes(list(_TOKENS) if options.thorough else [1, 16], 1):
            yield _product_case(weights, layers, tokens, name)
        if options.thorough and ON_GPU and not (options.file or options.size) and shape in _SHAPES[::2]:
            yield from (_gradient_case(weights, layers, tokens) for tokens in (128, 512, 2048))
        del weights, layers
    if not options.file:
        yield from experts.cases(options)
    if options.thorough and ON_GPU and not (options.file or options.size):
        yield from map(_eager_case, [False, True])
        yield from map(_conversion_case, ["cuda", "cpu"])
        yield from generation.cases()
        yield from published.cases()


def _read_matrices(path: Path) -> list[Tensor]:
    require("safetensors", "examples", "reading weights")
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        tensors = [each for name, each in load_file(path).items() if "embed" not in name]
    except SafetensorError as error:
        raise ValueError(f"{path}: not a usable .safetensors file ({error})") from error
    matrices = [each for each in tensors if each.ndim == 2 and each.dtype == torch.bfloat16 and each.numel()]
    if not matrices:
        raise ValueError(f"{path}: it has no bfloat16 matrix, embeddings aside")
    return matrices


def _count_copies(shape: tuple[int, int]) -> int:
    return max(4, _CYCLED_BYTES // (2 * shape[0] * shape[1])) if ON_GPU else 1


def _weight(shape: tuple[int, int], source: Tensor | None = None) -> Tensor:
    if source is None:
        return torch.empty(shape, dtype=torch.bfloat16, device=DEVICE).normal_(0, 0.02)
    repeats = [-(-size // own) for size, own in zip(shape, source.shape, strict=True)]
    return source.to(DEVICE).repeat(repeats)[: shape[0], : shape[1]].contiguous()


def _plain(weight: Tensor) -> Linear:
    layer = Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = Parameter(weight, requires_grad=False)
    return layer


def _describe(weight: Tensor, tokens: int) -> str:
    return f"{weight.shape[0]:,} x {weight.shape[1]:,}, tokens = {tokens:,}"


def _check_product(x: Tensor, weight: Tensor, layer: nn.CompressedLinear, result: Tensor) -> Verdict:
    exact = linear(x.double(), weight.double())
    ours, theirs = (float((each - exact).norm()) for each in (result, linear(x, weight)))
    lossless = torch.equal(layer.weight.view(torch.int16), weight.view(torch.int16))
    note = f"size {layer.nbytes / weight.nbytes:.4f}, error {ours / (theirs or 1):.2f} of torch's"
    return Verdict(lossless and ours <= 2 * theirs, note)


def _product_case(weights: list[Tensor], layers: list[nn.CompressedLinear], tokens: int, name: str) -> Case:
    x = torch.randn(tokens, weights[0].shape[1], device=DEVICE).bfloat16()

    def in_turn(calls: list[Callable[[Tensor], Tensor]]) -> Callable[[], Tensor]:
        def run() -> Tensor:
            first, *_ = (call(x) for call in calls)
            return first

        return timing.as_graph(run) if ON_GPU else run

    return Case(
        "nn.CompressedLinear, as a graph" if ON_GPU else "nn.CompressedLinear",
        f"{name}, {_describe(weights[0], tokens)}",
        in_turn([*layers]),
        partial(_check_product, x, weights[0], layers[0]),
        work=weights[0].nbytes,
        unit="B",
        traffic=layers[0].nbytes,
        inputs=[],
        peers={"cuBLAS": in_turn([partial(linear, weight=each) for each in weights])},
        calls=len(layers),
    )


def _gradient_case(weights: list[Tensor], layers: list[nn.CompressedLinear], tokens: int) -> Case:
    """The product that the backward pass runs."""
    gradient = torch.randn(tokens, weights[0].shape[0], device=DEVICE).bfloat16()
    ours, theirs = (
        timing.as_graph(lambda each=each: [gradient @ weight for weight in each])  # type: ignore[misc]
        for each in ([layer.weight for layer in layers], weights)
    )

    def check(results: list[Tensor]) -> Verdict:
        exact = gradient.double() @ weights[0].double()
        return Verdict(float((results[0] - exact).norm()) <= 2 * float((theirs()[0] - exact).norm()))

    name, sizes = f"Gradient, {_describe(weights[0], tokens)}", (weights[0].nbytes, "B", layers[0].nbytes)
    return Case(
        "nn.CompressedLinear, as a graph",
        name,
        ours,
        check,
        *sizes,
        inputs=[],
        peers={"cuBLAS": theirs},
        calls=len(layers),
    )


def _eager_case(gradient: bool) -> Case:
    """So small that the host decides."""
    plain, x = _plain(_weight((256, 512))), _weight((16, 512)).requires_grad_(gradient)
    layer = nn.CompressedLinear.from_linear(plain)
    return Case(
        "nn.CompressedLinear, eager",
        _describe(plain.weight, 1) + (", recording a gradient" if gradient else ""),
        partial(layer, x[:1]),
        lambda result: _check_product(x[:1].detach(), plain.weight, layer, result.detach()),
        *(plain.weight.nbytes, "B", None, []),
        shortened=lambda cut: partial(layer, x[: 1 + cut % len(x)]),
        peers={"nn.Linear": partial(plain, x[:1])},
    )


def _conversion_case(home: str) -> Case:
    shapes = [*_SHAPES[:1] * 2, _SHAPES[2], *_SHAPES[3:] * 2]
    weights = [_weight(shape).to(home) for shape in shapes]
    size = sum(each.nbytes for each in weights)

    def run() -> Sequential:
        nn.compress_model(model := Sequential(*map(_plain, weights)), DEVICE, progress=False)
        return model

    def check(model: Sequential) -> Verdict:
        return Verdict(
            all(map(torch.equal, [each.to(home) for each in model.state_dict().values()], weights))
        )

    place = "the GPU" if home == "cuda" else "pageable host memory"
    return Case("nn.compress_model", f"a block of Llama 3 8B, from {place}", run, check, size, "B", None, [])
