"""torch's own products and embeddings, which run from the packed bytes where they can."""

import io

import pytest
import torch
from torch.nn import Embedding, Linear, Parameter, Sequential, functional

from bitwarp import nn
from bitwarp.nn.weight import Compressed, compressed
from support import ON_GPU, bits, gaussian, small_integers


def pair(device, *shape, turned=False):
    plain = small_integers(*shape).to(device)
    return plain, Parameter(compressed(plain, turned), requires_grad=False)


@pytest.mark.parametrize(
    ("shape", "turned", "product"),
    [
        ((64, 128), False, lambda x, weight: x @ weight.T),
        ((128, 64), True, lambda x, weight: torch.addmm(x[0, :64], x, weight)),
        ((2, 128, 32), True, lambda x, weight: torch.bmm(x.view(2, 2, 128), weight)),
        ((2, 32, 128), False, lambda x, weight: x.view(2, 2, 128) @ weight.mT),
    ],
)
def test_a_product_unpacks_nothing(device, launches, shape, turned, product):
    plain, weight = pair(device, *shape, turned=turned)
    x = small_integers(4, 128).to(device).requires_grad_()
    got, expected = product(x, weight), product(x, plain)
    assert (launches["multiply_packed"], launches["unpack_weight"]) == (1, 0)
    assert torch.equal(got, expected)
    assert torch.equal(*(torch.autograd.grad(each.sum(), x)[0] for each in (got, expected)))


@pytest.mark.parametrize(
    "product",
    [
        lambda x, weight: x @ weight,
        lambda x, weight: weight @ x.T,
        lambda x, weight: x[:, :63] @ weight[:, 1:].T,
        lambda x, weight: x @ weight.as_strided((64, 64), (1, 32)),
        lambda x, weight: torch.addmm(x[0], x, weight.T, alpha=2, beta=3),
        lambda x, weight: torch.addmm(x, x, weight.T),
        lambda x, weight: torch.addmm(x[0], x, weight),
        lambda x, weight: x.view(2, 1, 64)[..., :32].bmm(weight.view(2, 32, 64)),
        lambda x, weight: weight @ weight.T,
        lambda x, weight: x[:0] @ weight.T,
    ],
)
def test_any_other_product_is_the_plain_one(device, product):
    (plain, weight), x = pair(device, 64, 64), small_integers(2, 64).to(device)
    assert torch.equal(product(x, weight), product(x, plain))


@pytest.mark.sanitize
def test_an_embedding_reads_only_its_rows(device, launches):
    plain = gaussian(96, 190, device=device) * torch.logspace(-1, 0, 190, device=device).bfloat16()
    weight, ids = compressed(plain), torch.tensor([[95, 0, 33], [33, 7, 64]], device=device)
    for each in ids, ids.T.int(), ids[0, 0], ids[:0]:
        got = functional.embedding(each, weight)
        assert (got.shape, bits(got)) == (plain[each].shape, bits(plain[each]))
    assert launches["unpack_weight"] == 0
    strays = functional.embedding(torch.tensor([-1, 5, 96, 1 << 40], device=device), weight)
    assert strays.isnan().all(1).tolist() == [True, False, True, True]


def test_a_tied_embedding_stays_tied_through_compiling_moving_and_training(fast_device):
    model = Sequential(Embedding(256, 128), Linear(128, 256, bias=False)).to(fast_device, torch.bfloat16)
    model[0].weight = model[1].weight
    ids = torch.tensor([3, 200], device=fast_device)
    expected, report = model(ids), nn.compress_model(model)
    assert (report.converted, report.bytes_before, report.skipped) == (["0", "1"], 65536, {})
    torch.compiler.reset()
    run = torch.compile(model, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
    torch.testing.assert_close(run(ids), expected)
    torch.save(model.state_dict(), file := io.BytesIO())
    first, second = torch.load(io.BytesIO(file.getvalue())).values()
    assert (first.data_ptr(), first.device, bits(first)) == (
        second.data_ptr(),
        ids.device,
        bits(model[0].weight),
    )
    model.cpu().to(fast_device)(ids).sum().backward()
    assert (model[0].weight is model[1].weight, isinstance(model[0].weight, Compressed)) == (True, True)
    assert model[0].weight.grad.any()
    nn.decompress_model(model)
    assert ([type(each) for each in model], model[0].weight is model[1].weight) == ([Embedding, Linear], True)
