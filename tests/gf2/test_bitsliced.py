import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import clmad, gf2
from bitwarp.ops.gf2.tuning import PACKED_FROM
from bitwarp.reference.gf2 import bitslice as layout
from bitwarp.reference.gf2 import field as reference
from support import by_reference, dense_modulus, extreme_pairs, on_gpu, random_elements, random_tensor


def check_mul(field, device):
    """With and without `clmad`, by which large fields go another way."""
    a, b = extreme_pairs(field.n)
    x, y = (field.bitslice(field.tensor(values, device)) for values in (a, b))
    expected = [reference.mul(*pair, field.modulus) for pair in zip(a, b, strict=True)]
    with clmad.disabled():
        assert field.tolist(field.mul(x, y)) == expected
    if field.n >= PACKED_FROM:
        assert field.tolist(field.mul(x, y)) == expected
    assert field.tolist(field.square(x)) == [reference.mul(each, each, field.modulus) for each in a]


@pytest.mark.parametrize(
    "n",
    [
        1,
        2,
        17,
        33,
        pytest.param(65, marks=pytest.mark.sanitize),
        129,
        300,
        *on_gpu(8, 32, 64, 128, 233, 256, 571, 1024, 2047, 2048),
    ],
)
def test_mul(device, n):
    check_mul(gf2.Field(n), device)


@pytest.mark.parametrize("n", [5, 70, *on_gpu(31, 64, 300)])
def test_dense_modulus(device, n):
    check_mul(gf2.Field(n, dense_modulus(n)), device)


def test_a_dense_modulus_leaves_the_planes_where_there_is_clmad(device, launches):
    field = gf2.Field(70, dense_modulus(70))
    a = random_tensor(field, (9,), device)
    assert torch.equal(field.unbitslice(field.square(field.bitslice(a))).cpu(), by_reference(field.square, a))
    assert (launches["multiply_leaves"], launches["square_planes"]) == (not clmad.is_used(), 0)


def test_a_modulus_of_few_terms_whose_second_is_high(device):
    check_mul(gf2.Field(71, 1 << 71 | 1 << 65 | 1), device)


def test_with_the_least_shared_memory(device, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.gpu.QUICK", False)
    check_mul(gf2.Field(128), device)


@pytest.mark.parametrize("n", [7, *on_gpu(64, 80, 96, 1000)])
@pytest.mark.usefixtures("both_paths")
def test_clmul(anywhere, n):
    a, b = extreme_pairs(n)
    operands = gf2.Polynomials(n)
    product = gf2.clmul(*(operands.bitslice(operands.tensor(values, anywhere)) for values in (a, b)))
    assert product.field == gf2.Polynomials(2 * n)
    assert product.field.tolist(product) == [reference.clmul(x, y, n) for x, y in zip(a, b, strict=True)]


@pytest.mark.gpu
@pytest.mark.parametrize("n", [128, 233, 571, 2048])
def test_many_tiles_agree_with_the_packed_product(device, n):
    field = gf2.Field(n)
    a, b = torch.randint(-(1 << 63), (1 << 63) - 1, (2, 3_000_001, -(-n // 64)), device=device)
    expected = torch.cat([field.mul(a[:1000], b[:1000]), field.dot(a[1000:, None], b[1000:, None])])
    for path in contextlib.nullcontext, clmad.disabled:
        with path():
            assert torch.equal(field.unbitslice(field.mul(field.bitslice(a), field.bitslice(b))), expected)
            assert torch.equal(field.mul(a, b), expected)
    assert torch.equal(field.unbitslice(field.square(field.bitslice(a))), field.square(a))


@pytest.mark.parametrize("n", [8, 65, *on_gpu(64, 233, 571)])
def test_a_lone_element_on_either_side(device, n):
    field = gf2.Field(n)
    many, one = random_tensor(field, (1025,), device), random_tensor(field, (1,), device, 1)
    x, y = field.bitslice(many), field.bitslice(one)
    assert torch.equal(field.unbitslice(field.mul(y, x)), field.mul(many, one))
    assert torch.equal(field.unbitslice(field.add(x, y)), field.add(many, one))


def test_either_form_may_go_by_way_of_the_other(device, launches, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.gf2.elementwise.SLICED_FROM", 65)
    field = gf2.Field(65)
    a, b = random_tensor(field, (2, 2, 513), device)
    expected = by_reference(field.mul, a, b)
    with clmad.disabled():
        assert torch.equal(field.mul(a, b).cpu(), expected)
    assert (launches["multiply_leaves"], launches["combine"]) == (1, 0)

    monkeypatch.setattr("bitwarp.ops.gf2.planes.most_shared_memory", lambda like: 0)
    monkeypatch.setattr("bitwarp.ops.plans._plans", {})
    assert torch.equal(field.unbitslice(field.mul(field.bitslice(a), field.bitslice(b))).cpu(), expected)
    assert (launches["multiply_leaves"], launches["combine"]) == (1, 1)


@pytest.mark.parametrize("n", [3, 32, 130, 283, *on_gpu(64, 321, 571, 1984)])
def test_bitslice_layout_and_round_trip(anywhere, n):
    field, elements = gf2.Field(n), random_elements(n, 1025)
    packed = field.tensor(elements, anywhere).unflatten(0, (5, 205))
    sliced = field.bitslice(packed)
    assert (sliced.field, sliced.shape) == (field, (5, 205))
    assert gf2.Field(32).tolist(sliced.planes.flatten()) == layout.bitslice(elements, n)
    assert torch.equal(field.unbitslice(sliced), packed)


@given(st.lists(st.tuples(*[st.integers(0, 2**13 - 1)] * 3), min_size=1, max_size=20))
def test_bitsliced_products_obey_the_field_laws(device, triples):
    field = gf2.Field(13)
    a, b, c = field.tensor(triples, device).T
    left = field.mul(field.mul(field.bitslice(a), field.bitslice(b)), field.bitslice(b ^ c))
    assert field.tolist(left) == field.tolist(field.mul(b, field.mul(b, a) ^ field.mul(c, a)))


def test_every_elementwise_op_takes_bitsliced_operands(fast_device):
    field = gf2.Field(8)
    a, b = field.tensor([0x80, 0x57, 0], fast_device), field.tensor([0x02, 0x83, 9], fast_device)
    assert field.tolist(field.mul(field.bitslice(a), field.bitslice(b))) == [0x1B, 0xC1, 0]  # as in FIPS 197
    for op in field.add, field.mul, field.div, gf2.clmul:
        for other in b, b[1]:
            result = op(field.bitslice(a), field.bitslice(other))
            assert torch.equal(result.field.unbitslice(result), op(a, other))
    for op in field.square, field.inv, lambda x: field.pow(x, 7):
        assert torch.equal(field.unbitslice(op(field.bitslice(a))), op(a))
