"""Objects to save, and a comparison that notices every difference that a checkpoint must keep."""

import io
import struct
import warnings
from collections import Counter, OrderedDict

import numpy as np
import torch
from torch import Tensor, nn

from support import bits


def assert_same(got, expected, place="obj", device=None):
    assert type(got) is type(expected), place
    if isinstance(expected, Tensor):
        wanted = expected.dtype, expected.shape, expected.requires_grad, device or expected.device
        assert (got.dtype, got.shape, got.requires_grad, got.device) == wanted, place
        assert_same(vars(got), vars(expected), f"{place}.__dict__", device)
        if expected.layout != torch.strided:
            assert_same(sparse_parts(got), sparse_parts(expected), place, device)
        elif expected.is_quantized:
            assert_same(quantized_parts(got), quantized_parts(expected), place, device)
        else:
            assert bits(got) == bits(expected.resolve_neg()), place
    elif isinstance(expected, dict):
        assert_same(list(got), list(expected), f"keys of {place}")
        assert_same(
            getattr(got, "_metadata", None), getattr(expected, "_metadata", None), f"{place}._metadata"
        )
        for key in expected:
            assert_same(got[key], expected[key], f"{place}[{key!r}]", device)
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected), place
        for i, each in enumerate(expected):
            assert_same(got[i], each, f"{place}[{i}]", device)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape, got.tobytes()) == (
            expected.dtype,
            expected.shape,
            expected.tobytes(),
        ), place
    elif isinstance(expected, io.BytesIO):
        assert (got.getvalue(), got.tell()) == (expected.getvalue(), expected.tell()), place
    elif isinstance(expected, float):
        assert struct.pack("d", got) == struct.pack("d", expected), place
    else:
        assert got == expected, place


def sparse_parts(tensor):
    tensor = tensor.detach()
    if tensor.layout == torch.sparse_coo:
        return tensor._indices(), tensor._values(), tensor.is_coalesced()
    return str(tensor.layout), tensor.values(), tensor.to_dense()


def quantized_parts(tensor):
    if tensor.qscheme() == torch.per_tensor_affine:
        return tensor.int_repr(), tensor.q_scale(), tensor.q_zero_point()
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return tensor.int_repr(), scales, zero_points, tensor.q_per_channel_axis(), str(tensor.qscheme())


def ramp(*shape, dtype=torch.float32):
    """The same bits in every version of torch."""
    count = torch.Size(shape).numel()
    return ((torch.arange(count) * 37 % 101 - 50) / 64).to(dtype).view(shape)


def quantized_tensors():
    x, scales = ramp(5, 7), torch.arange(1, 6) / 64
    with warnings.catch_warnings(action="ignore"):  # torch 2.14 deprecates them
        kinds = torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4
        tensors = [torch.quantize_per_tensor(x, 0.1, 1, dtype) for dtype in kinds]
        tensors.append(torch.quantize_per_channel(x, scales, torch.arange(5), 0, torch.qint8))
        tensors.append(torch.quantize_per_channel(x.T, scales, scales + 1, 1, torch.quint8))
        tensors.append(torch.quantize_per_channel(x, scales, scales + 1, 0, torch.quint4x2))
        return [
            *tensors,
            tensors[0].T,
            tensors[1][1:, ::2],
            torch.quantize_per_tensor(x[0, 0], 0.5, 0, torch.qint8),
        ]


def one_of_each():
    """Every kind of node. blobs/checkpoint-v1.safetensors holds it, so it must not change."""
    weight = ramp(20, 30, dtype=torch.bfloat16)
    state = OrderedDict(weight=weight, tied=weight, turned=weight.T, part=weight[3:9, ::2])
    state._metadata = OrderedDict([("", {"version": 1}), ("norm", {"version": 2})])
    payload = struct.unpack("d", struct.pack("Q", 0xFFF8_0000_0000_1234))[0]
    return {
        "model": state,
        "parameters": [nn.Parameter(ramp(3)), nn.Parameter(ramp(2), False), ramp(4).requires_grad_()],
        "image": ramp(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "odd": (ramp(), ramp(0, 3), ramp(9) > 0, torch.complex(ramp(3), ramp(3)).conj()),
        "quantized": quantized_tensors(),
        0: [None, True, False, 0, -1, 2**53, -(2**200), 1.0, -0.0, 1e-320, float("-inf"), payload],
        "0": ["", 'é "\\\n\0\N{SNOWMAN}\U0001f600\udc80', b"", b"\0\xff" * 40, (), [], {}],
        -(2**70): [torch.Size([2, 3]), torch.qint8, torch.device("cuda", 3), Counter({30: 1, 10: 2})],
    }


def newer_kinds():
    """What version 2 added. blobs/checkpoint-v2.safetensors holds it, so it must not change."""
    flat, twice, marked, stream = ramp(12), [ramp(2)], nn.Parameter(ramp(3)), io.BytesIO(b"abc")
    pairs = flat.view(torch.complex64)
    marked.group, marked.copy = "decay", ramp(3).double()
    stream.seek(2)
    dense = ramp(4, 6).relu()
    with warnings.catch_warnings(action="ignore"):  # torch calls them beta
        sparse = [dense.to_sparse(), dense.to_sparse(1), dense.to_sparse_csr(), dense.to_sparse_csc()]
        sparse += [dense.to_sparse_bsr((2, 3)), dense.to_sparse_bsc((2, 2)), nn.Parameter(dense.to_sparse())]
        sparse.append(torch.sparse_coo_tensor([[1, 0, 1]], ramp(3), (4,), requires_grad=True))
    return {
        "arrays": [ramp(3, 4).numpy().T, np.arange(3, dtype=">u4"), np.array(["a", "bc"]), np.array(1.5)],
        "numbers": [np.float64(0.1), np.int8(-3), np.True_, np.datetime64("2020-01-02"), np.str_("x")],
        "complex": 1 - 2j,
        "sets": [{3, "a", (1, 2.5)}, frozenset({b"x", None}), set()],
        "keys": {100.0: 1, (1, ("a",)): ramp(2), True: 2, None: 3, b"k": 4, np.int64(7): 5},
        "sparse": sparse,
        "views": [flat, flat[2:8:2], pairs.conj(), pairs.conj().imag, flat[:3].expand(2, 3)],
        "twice": (twice, twice),
        "attributes": marked,
        "stream": stream,
    }


def stepped(state):
    """A later `one_of_each`. blobs/checkpoint-v1-change.safetensors holds it, against that."""
    state["model"]["weight"][::3] *= 1.0078125
    state["image"][0] += 1
    return state | {"new": ramp(7), "odd": (ramp(2),)}


def training(device="cpu", steps=2):
    """A model with tied weights and a versioned module, its optimizer and its schedule."""
    torch.manual_seed(steps)
    model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Linear(16, 50)).to(
        device
    )
    model[3].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])
    for _ in range(steps):
        step(model, optimizer, schedule)
    return model, optimizer, schedule


def step(model, optimizer, schedule):
    tokens = torch.arange(20, device=model[0].weight.device)
    optimizer.zero_grad()
    (model(tokens) - tokens[:, None]).square().mean().backward()
    optimizer.step()
    schedule.step()


def nested(depth, inner=None):
    return inner if depth == 0 else [nested(depth - 1, inner)]


OLD = {"weight": ramp(40), "layers": [ramp(3, 4).T, 1.5], "step": 7}
