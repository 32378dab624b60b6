import json
import random
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import gf2
from bitwarp.reference import polynomial
from bitwarp.reference.gf2 import bitslice as layout
from bitwarp.reference.gf2 import field as reference
from support import data_file

LARGE = [pytest.param(n, marks=pytest.mark.gpu) for n in (256, 571, 1024, 2047, 2048)]


def random_elements(n, count, seed=0):
    generator = random.Random(seed)
    return [0, 1, (1 << n) - 1, 1 << (n - 1), *(generator.getrandbits(n) for _ in range(count))][-count:]


def dense_modulus(n):
    generator = random.Random(n)
    candidates = iter(lambda: 3 << (n - 1) | generator.getrandbits(n) | 1, None)
    return next(filter(polynomial.is_irreducible, candidates))


def check_mul(field, device, count=100):
    extremes = [0, 1, (1 << field.n) - 1, 1 << (field.n - 1)]
    a = [x for x in extremes for _ in extremes] + random_elements(field.n, count, 1)
    b = extremes * 4 + random_elements(field.n, count, 2)
    product = field.mul(field.tensor(a, device), field.tensor(b, device))
    expected = [reference.mul(x, y, field.modulus) for x, y in zip(a, b, strict=True)]
    assert torch.equal(product, field.tensor(expected, device))


def test_irreducible_polynomials_are_as_many_as_gauss_counted():
    counts = [sum(map(polynomial.is_irreducible, range(1 << n, 2 << n))) for n in range(13)]
    assert counts == [0, 2, 1, 2, 3, 6, 9, 18, 30, 56, 99, 186, 335]


def test_default_moduli_match_galois():
    galois = pytest.importorskip("galois")
    for n in range(1, 2049):
        assert gf2.Field(n).modulus == int(galois.irreducible_poly(2, n, terms="min"))


@pytest.mark.parametrize("n", [8, 64, 163])
def test_reference_matches_galois(n):
    galois = pytest.importorskip("galois")
    modulus = dense_modulus(n)
    for a, b in zip(random_elements(n, 10, 1), random_elements(n, 10, 2), strict=True):
        expected = galois.Poly.Int(a) * galois.Poly.Int(b) % galois.Poly.Int(modulus)
        assert reference.mul(a, b, modulus) == int(expected)


def test_reference_layout_is_as_documented():
    elements = [0] * 2048
    elements[1024 + 32 * 5 + 7] = 0b100
    words = layout.bitslice(elements, 3)
    assert {i: word for i, word in enumerate(words) if word} == {(1 * 3 + 2) * 32 + 7: 1 << 5}
    assert layout.unbitslice(words, 3) == elements


@pytest.mark.parametrize(
    "curve",
    ["B-163", *(pytest.param(c, marks=pytest.mark.gpu) for c in ("K-233", "B-283", "K-409", "B-571"))],
)
def test_nist_public_keys_lie_on_their_curve(anywhere, curve):
    curves = json.loads(data_file("gf/nist_curves.json").read_text())["curves"]
    spec = next(c for c in curves if c["name"] == curve)
    field = gf2.Field(spec["field"]["degree"], sum(1 << term["power"] for term in spec["field"]["poly"]))
    a, b = (field.tensor(int(spec["params"][name]["raw"], 16), anywhere) for name in "ab")
    section = data_file("gf/nist_ecdsa_KeyPair.rsp").read_text().split(f"[{curve}]")[1]
    xs, ys = ([int(digits, 16) for digits in re.findall(rf"Q{c} = (\w+)", section)[:10]] for c in "xy")
    x, y = field.tensor(xs, anywhere), field.tensor(ys, anywhere)
    squared, left = field.mul(torch.stack([x, y]), torch.stack([x, x ^ y]))
    assert len(xs) == 10
    assert torch.equal(left, field.mul(squared, x ^ a) ^ b)  # y^2 + xy = x^3 + ax^2 + b


@pytest.mark.parametrize("n", [1, 2, 8, 13, 17, 32, 33, 64, 65, 128, *LARGE])
def test_mul(device, n):
    check_mul(gf2.Field(n), device)


@pytest.mark.parametrize("n", [5, 31, 70, pytest.param(300, marks=pytest.mark.gpu)])
def test_dense_modulus(device, n):
    check_mul(gf2.Field(n, dense_modulus(n)), device)


@pytest.mark.parametrize("n", [3, 32, 64, 130, 321])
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


@pytest.mark.parametrize("n", [8, 65])
def test_broadcasting(anywhere, n):
    field = gf2.Field(n)
    column, row = field.tensor([[2], [3]], anywhere), field.tensor([1, 5, 7], anywhere)
    assert field.tolist(field.mul(column, row)) == [[2, 10, 14], [3, 15, 9]]
    assert field.tolist(field.mul(field.bitslice(row), field.bitslice(row[1]))) == [5, 17, 27]
    assert field.mul(row[:0], column).shape == field.tensor([[], []]).shape


def test_bitsliced_product_through_the_reference(cpu):
    field = gf2.Field(8)
    a, b = field.bitslice(field.tensor([0x80, 0x57])), field.bitslice(field.tensor([0x02, 0x83]))
    assert field.tolist(field.mul(a, b)) == [0x1B, 0xC1]  # the second is the example in FIPS 197


@pytest.mark.parametrize("n", [5, 12, 65])
def test_bits_above_n_are_ignored(anywhere, n):
    field = gf2.Field(n)
    ones, clean = torch.full_like(field.tensor([0], anywhere), 255).char().to(field.dtype), (1 << n) - 1
    assert field.tolist(ones) == [clean]
    assert torch.equal(
        field.mul(ones, ones), field.tensor([reference.mul(clean, clean, field.modulus)], anywhere)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("n", [32, 128])
def test_large_operands_are_multiplied_in_parts(device, n):
    field = gf2.Field(n)
    a, b = (field.tensor(random_elements(n, 1001, seed), device) for seed in (1, 2))
    assert torch.equal(
        field.mul(torch.cat([a] * 5000), torch.cat([b] * 5000)), torch.cat([field.mul(a, b)] * 5000)
    )


AES, WIDE = gf2.Field(8), gf2.Field(128)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gf2.Field(0), ValueError, "n must be from 1 to 2048, got 0"),
        (lambda: gf2.Field(8, 0x1B), ValueError, "modulus must be a polynomial of degree 8, .* got 0x1b"),
        (lambda: gf2.Field(80, 1 << 80 | 0x213), ValueError, "modulus must be irreducible"),
        (lambda: AES.tensor([1, 256]), ValueError, r"values must be from 0 to 2\^8 - 1, got 0x100"),
        (lambda: AES.tensor([-1]), ValueError, "values must be from 0"),
        (lambda: AES.tensor([1.0]), TypeError, "each of values must be an int, got float"),
        (lambda: AES.tensor([[1], [1, 2]]), TypeError, "each of values must be an int, got list"),
        (lambda: AES.mul(torch.arange(2), AES.tensor(1)), TypeError, "a must have dtype torch.uint8"),
        (lambda: AES.mul(AES.tensor([1, 2]), AES.tensor([1, 2, 3])), ValueError, "a and b must broadcast"),
        (
            lambda: AES.mul(AES.bitslice(AES.tensor(1)), AES.tensor(1)),
            TypeError,
            "b must be of type Bitsliced",
        ),
        (
            lambda: WIDE.mul(WIDE.tensor(1), torch.arange(3)),
            ValueError,
            "b must have a last dimension of 2 limbs",
        ),
        (lambda: gf2.Field(8, 0x11D).unbitslice(AES.bitslice(AES.tensor(1))), ValueError, "a must belong to"),
        (
            lambda: AES.unbitslice(gf2.Bitsliced(torch.zeros(1).int(), AES, (9,))),
            ValueError,
            "a.planes must have",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
