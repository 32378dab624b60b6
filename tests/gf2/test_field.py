"""Elementwise arithmetic on packed tensors."""

import json
import re

import galois
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import clmad, gf2
from bitwarp.reference.gf2 import field as reference
from support import (
    by_reference,
    data_file,
    dense_modulus,
    extreme_pairs,
    misaligned,
    on_gpu,
    random_elements,
    random_tensor,
    strided,
)


def check_products(field, device):
    (a, b), modulus = extreme_pairs(field.n), field.modulus
    x, y = field.tensor(a, device), field.tensor(b, device)
    products = [reference.mul(*pair, modulus) for pair in zip(a, b, strict=True)]
    assert torch.equal(field.mul(x, y), field.tensor(products, device))
    assert torch.equal(field.square(x), field.tensor([reference.mul(v, v, modulus) for v in a], device))


@pytest.mark.parametrize(
    "n", [1, 2, 8, 13, 16, 17, 32, 33, 64, 65, 128, 233, *on_gpu(256, 571, 1024, 2047, 2048)]
)
def test_mul_and_square(device, both_paths, n):
    check_products(gf2.Field(n), device)


@pytest.mark.parametrize("n", [5, 15, 31, 64, 70, *on_gpu(256, 300)])
def test_dense_modulus(device, both_paths, n):
    check_products(gf2.Field(n, dense_modulus(n)), device)


@pytest.mark.parametrize(("n", "dense"), [(32, False), (130, False), (257, True)])
def test_portable_products(device, n, dense):
    with clmad.disabled():
        check_products(gf2.Field(n, dense_modulus(n) if dense else None), device)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [163, 2048])
def test_a_modulus_whose_taps_are_at_the_top(device, both_paths, n):
    check_products(gf2.Field(n, int(f"{gf2.Field(n).modulus:b}"[::-1], 2)), device)


def test_every_pair_in_the_aes_field(device):
    field, elements = gf2.Field(8), torch.arange(256, device=device).byte()
    table = [[reference.mul(x, y, 0x11B) for y in range(256)] for x in range(256)]
    assert field.mul(elements[:, None], elements).tolist() == table
    assert field.inv(elements).tolist() == [0] + [row.index(1) for row in table[1:]]


@pytest.mark.parametrize("n", [1, 2, 12, 21, *on_gpu(64, 128, 163, 571, 2048)])
def test_inv_and_div(device, both_paths, n):
    field, (a, b) = gf2.Field(n), extreme_pairs(n, 8)
    x, y = field.tensor(a, device), field.tensor(b, device)
    assert field.tolist(field.inv(y)) == [reference.inverse(v, field.modulus) for v in b]
    assert field.tolist(field.div(x, y)) == [
        reference.div(*pair, field.modulus) for pair in zip(a, b, strict=True)
    ]


SANITIZED = [pytest.param(n, marks=pytest.mark.sanitize) for n in (5, 33)]


@pytest.mark.parametrize("n", [*SANITIZED, 1, 11, *on_gpu(8, 16, 32, 64, 128, 163, 571)])
def test_many_divisors_share_an_inverse_with_zeros_among_them(device, both_paths, launches, monkeypatch, n):
    monkeypatch.setattr("bitwarp.ops.gf2.power.DIVIDING_PROGRAMS", 1)
    monkeypatch.setattr("bitwarp.ops.gf2.power.all_multiprocessors", lambda like: 1)
    field, (a, b) = gf2.Field(n), extreme_pairs(n, 9)
    picks = torch.randint(len(a), (2101 if n <= 16 else 1601,), device=device)
    x, y = field.tensor(a, device)[picks], field.tensor(b, device)[picks]
    inverses = field.tensor([reference.inverse(v, field.modulus) for v in b], device)
    quotients = field.tensor([reference.div(*pair, field.modulus) for pair in zip(a, b, strict=True)], device)
    assert torch.equal(field.inv(y), inverses[picks])
    assert torch.equal(field.div(x[1:], torch.stack([y, y], 1)[1:, 0]), quotients[picks[1:]])
    assert (launches["divide_by_table" if n <= 16 else "divide_in_turns"], launches["power"]) == (2, 0)


@pytest.mark.parametrize("n", [3, 9, *on_gpu(2, 8, 15, 16)])
def test_the_table_of_inverses_serves_any_bit_pattern(device, launches, monkeypatch, n):
    field, step = gf2.Field(n), 1 if device.type == "cuda" else 51
    stored = torch.arange(0, 1 << 16, step, device=device).to(field.tensor(0).dtype)
    expected = torch.cat([field.inv(part) for part in stored.split(1000)])
    monkeypatch.setattr("bitwarp.ops.gf2.power.LEAST_TURNS", 0)
    assert torch.equal(field.inv(stored), expected)
    assert torch.equal(field.inv(stored[1:]), expected[1:])
    assert launches["divide_by_table"] == 2


@pytest.mark.gpu
@pytest.mark.parametrize("n", [8, 16, 128, 163])
def test_millions_of_inverses(device, launches, n):
    field = gf2.Field(n)
    few = field.tensor([0, *random_elements(n, 999)], device)
    picks = torch.randint(1000, (20_000_003,), device=device)
    assert torch.equal(field.inv(few[picks]), field.inv(few)[picks])
    assert launches["divide_by_table" if n <= 16 else "divide_in_turns"] == 1


@pytest.mark.parametrize("n", [8, 65])
@pytest.mark.parametrize("shape", [(), (3, 1), (4,)])
def test_a_broadcast_divisor_is_inverted_first(device, launches, monkeypatch, n, shape):
    monkeypatch.setattr("bitwarp.ops.gf2.power.INVERTED_FIRST_FROM", 1)
    field = gf2.Field(n)
    a, b = random_tensor(field, (3, 4), device), random_tensor(field, shape, device, 1)
    assert torch.equal(field.div(a, b).cpu(), by_reference(field.div, a, b))
    assert launches["combine"] == 1


@pytest.mark.parametrize("n", [283, *on_gpu(257, 409, 571, 1023)])
def test_runs_of_squarings_in_long_fields(device, both_paths, n):
    field, a = gf2.Field(n), [(1 << n) - 1, 0, *random_elements(n, 3)]
    expected = [reference.power(x, 0b10001, field.modulus) for x in a]
    assert field.tolist(field.pow(field.tensor(a, device), 0b10001)) == expected


@pytest.mark.parametrize("n", [1, 5, *on_gpu(32, 130)])
def test_pow(anywhere, n):
    field, order = gf2.Field(n), (1 << n) - 1
    a = [0, 1, *random_elements(n, 9)]
    for exponent in 0, 1, 2, 13, 24, -1, -6, order, -order, order + 1, 3**100:
        expected = [reference.power(x, exponent, field.modulus) for x in a]
        assert expected[0] == (exponent == 0)
        assert field.tolist(field.pow(field.tensor(a, anywhere), exponent)) == expected


@pytest.mark.parametrize("n", [1, 5, *on_gpu(16, 32, 63, 64, 65, 130)])
def test_pow_with_a_tensor_of_exponents(anywhere, n):
    field, order = gf2.Field(n), (1 << min(n, 63)) - 1
    a, exponents = [0, 1, *random_elements(n, 3)], [0, 1, 2, -1, -6, order, -order, 2**63 - 1, -(2**63)]
    for dtype, powers in (torch.int64, exponents), (torch.int8, [-128, 9]), (torch.uint64, [2**64 - 1, 0]):
        result = field.pow(
            field.tensor(a, anywhere)[:, None], torch.tensor(powers, dtype=dtype, device=anywhere)
        )
        assert field.tolist(result) == [[reference.power(x, k, field.modulus) for k in powers] for x in a]


def test_pow_of_limbs_or_of_planes_with_a_tensor_of_exponents(device):
    field, exponents = gf2.Field(70), torch.tensor([5, 0, 1, 0], device=device)[::2]
    a = field.tensor([2, 1 << 69], device)
    assert field.tolist(field.pow(field.bitslice(a), exponents)) == [32, 1 << 69]
    assert field.tolist(field.pow(a[0], exponents[0])) == 32


@pytest.mark.parametrize(("n", "dtype"), [(16, torch.uint16), (32, torch.uint32), (65, torch.uint64)])
def test_unsigned_elements(fast_device, n, dtype):
    field = gf2.Field(n)
    signed = field.tensor([[(1 << n) - 1, 2], [3, 1 << n - 1]], fast_device)
    unsigned, exponents = signed.view(dtype), torch.tensor([3, -2], device=fast_device)

    def everything(a, b):
        pairs = field.add, field.mul, field.div, field.dot, field.matmul, field.evaluate, field.solve
        alone = field.square, field.inv, field.sum, field.fft, field.ifft, lambda a: field.extend(a, 2)
        others = field.pow(a, exponents), field.sum(a.transpose(0, 1)), gf2.clmul(a, b, n)
        return [
            *(op(a, b) for op in pairs),
            *(op(b, a[0]) for op in pairs),
            *(op(a) for op in alone),
            *others,
        ]

    compiled = torch.compile(field.mul, fullgraph=True, backend="aot_eager")
    for got, expected in zip(everything(unsigned, signed), everything(signed, signed), strict=True):
        assert not got.dtype.is_signed
        assert torch.equal(got.view(expected.dtype), expected)
    assert field.tolist(compiled(unsigned, unsigned)) == field.tolist(field.square(field.bitslice(unsigned)))
    assert field.solve_into(out := torch.empty_like(unsigned), unsigned, unsigned) == 0
    assert (field.tolist(out), field.rank(unsigned).item()) == ([[1, 0], [0, 1]], 2)


@pytest.mark.parametrize("n", [1, 8, 16, 31, 64, 65, 128])
def test_tensor_takes_lists_and_arrays(n):
    field, top = gf2.Field(n), (1 << min(n, 64)) - 1
    rows = [[0, 1, top], [top // 3, 1, 0]]
    array = np.array(rows, np.uint64)
    kinds = array, array.astype(">u8"), array.astype(object), array.T.copy().T, list(array), tuple(rows)
    for values in kinds:
        assert field.tolist(field.tensor(values)) == rows
    assert field.tolist(field.tensor(array[0, ::-1])) == [top, 1, 0]
    assert field.tolist(field.tensor(np.array(1, np.int8))) == field.tolist(field.tensor(np.int8(1))) == 1
    assert field.tolist(field.tensor(np.zeros((2, 0), int))) == [[], []]
    field.tensor(array).zero_()
    assert array.tolist() == rows
    for bad in [0, 1 << n], [[-1]], np.array([-1, 0]):
        with pytest.raises(
            ValueError, match=rf"values must be from 0 to 2\^{n} - 1, got (-0x1|{1 << n:#x})$"
        ):
            field.tensor(bad)
    for bad in [1, True], np.ones(2), np.ones(2, bool):
        with pytest.raises(TypeError, match="each of values must be an int"):
            field.tensor(bad)


@pytest.mark.parametrize("n", [8, 32, 100])
def test_tensor_takes_arrays_of_galois(cpu, n):
    field = gf2.Field(n)
    options = {"irreducible_poly": field.modulus, "primitive_element": 3, "verify": False}
    a = galois.GF(2**n, compile="python-calculate", **options)(random_elements(n, 6)).reshape(2, 3)
    assert field.tolist(field.square(field.tensor(a))) == (a * a).tolist()
    assert field.tolist(field.tensor(list(a[0]))) == a[0].tolist()


@pytest.mark.parametrize("n", [3, 8, 16, 17, 64, 80, 129, *on_gpu(32, 33, 128, 571, 2048)])
def test_clmul(device, both_paths, n):
    (a, b), operands = extreme_pairs(n), gf2.Polynomials(n)
    product = gf2.clmul(operands.tensor(a, device), operands.tensor(b, device), n)
    expected = [reference.clmul(x, y, n) for x, y in zip(a, b, strict=True)]
    assert torch.equal(product, gf2.Polynomials(2 * n).tensor(expected, device))


@given(st.sampled_from([7, 40]), st.lists(st.tuples(*[st.integers(0, 2**40)] * 3), min_size=1, max_size=20))
def test_field_laws(device, n, triples):
    field = gf2.Field(n)
    a, b, c = field.tensor([[x % (1 << n) for x in triple] for triple in triples], device).T
    left = field.mul(field.mul(a, b), field.add(b, c))
    assert torch.equal(left, field.mul(field.square(b), a) ^ field.mul(b, field.mul(c, a)))


@pytest.mark.parametrize(
    "curve",
    ["B-163", *on_gpu("K-233", "B-283", "K-409", "B-571")],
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


@pytest.mark.parametrize("n", [8, 65, *on_gpu(200)])
def test_broadcasting_and_views(anywhere, n):
    field = gf2.Field(n)
    column, row = field.tensor([[2], [3]], anywhere), field.tensor([1, 5, 7], anywhere)
    for view in row, strided(row), misaligned(row), torch.stack([row, row], 1)[:, 0]:
        assert field.tolist(field.mul(column, view)) == [[2, 10, 14], [3, 15, 9]]
    assert field.tolist(field.mul(row[1], row[2])) == 27
    assert field.mul(row[:0], column).shape == field.inv(field.tensor([[], []], anywhere)).shape


@pytest.mark.parametrize("n", [8, 13])
def test_a_large_transposed_operand_is_copied_once(device, launches, monkeypatch, n):
    monkeypatch.setattr("bitwarp.ops.gf2.strides._COPIED_FROM", 1)
    monkeypatch.setattr("bitwarp.ops.copies.LEAST_ELEMENTS", 1)
    field = gf2.Field(n)
    a, b = field.tensor(random_elements(n, 2 * 33 * 17), device).view(2, 17, 33)
    turned, dense = a.T, a.T.contiguous()
    for op, copies in [
        (lambda x: field.mul(x, b.view(33, 17)), 1),
        (lambda x: field.add(x, b.T), 2),
        (lambda x: field.pow(x, 3), 1),
        (field.square, 1),
        (lambda x: field.mul(x[:, :3], b[0, :3]), 0),
        (lambda x: field.square(x.expand(2, -1, -1)), 0),
    ]:
        expected = op(dense)
        launches.clear()
        assert torch.equal(result := op(turned), expected)
        assert result.is_contiguous()
        assert launches["copy_tiles"] == copies


@pytest.mark.parametrize("n", [5, 12, 20, 65])
def test_bits_above_n_are_ignored(anywhere, n):
    field = gf2.Field(n)
    clean = field.tensor([[(1 << n) - 1] * 2] * 2, anywhere)
    dirty = torch.full_like(clean, 255).char().to(field.dtype)
    assert field.tolist(dirty) == field.tolist(clean)
    for op in field.mul, field.dot, field.matmul, field.evaluate, lambda a, b: gf2.clmul(a, b, n):
        assert torch.equal(op(dirty, dirty), op(clean, clean))
    assert torch.equal(field.add(dirty, clean * 0), clean)
    assert torch.equal(field.pow(dirty, 1), clean)
    assert torch.equal(field.sum(dirty[:1], 0), clean[0])


@pytest.mark.gpu
@pytest.mark.parametrize("n", [8, 32, 1024])
def test_a_product_needs_no_scratch(device, both_paths, n):
    field = gf2.Field(n)
    a = field.tensor(random_elements(n, 1024), device)
    torch.cuda.reset_peak_memory_stats()
    product = field.mul(a[:, None], a)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 4096
    assert torch.equal(product, product.transpose(0, 1))


def test_a_field_made_in_compiled_code(cpu):
    square = torch.compile(lambda x, n: gf2.Field(n).square(x), fullgraph=True, backend="eager")
    assert [int(square(torch.tensor(4, dtype=torch.uint8), n)) for n in (8, 4)] == [16, 3]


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
        (lambda: AES.add(AES.tensor(1), AES.bitslice(AES.tensor(1))), TypeError, "b must be a torch.Tensor"),
        (lambda: AES.pow(AES.tensor(1), 0.5), TypeError, "exponent must be an int, got float"),
        (lambda: AES.pow(AES.tensor(1), torch.ones(1)), TypeError, "exponent must have dtype"),
        (lambda: AES.pow(AES.tensor([1, 2]), torch.arange(3)), ValueError, "a and exponent must broadcast"),
        (lambda: AES.sum(AES.tensor([1]), 1), ValueError, "dim must be from -1 to 0, got 1"),
        (lambda: WIDE.dot(WIDE.tensor(1), WIDE.tensor(1)), ValueError, "dim must name a dimension"),
        (
            lambda: AES.matmul(AES.tensor([[1, 2]]), AES.tensor([[1]])),
            ValueError,
            "as many columns as b has rows",
        ),
        (
            lambda: AES.evaluate(AES.tensor(1), AES.tensor(1)),
            ValueError,
            "coefficients must have at least one",
        ),
        (lambda: gf2.clmul(torch.ones(1), torch.ones(1)), TypeError, "a must have dtype torch.uint8 or"),
        (lambda: gf2.clmul(AES.tensor(1), AES.tensor(1), 9), TypeError, "a must have dtype torch.int16"),
        (lambda: gf2.clmul(WIDE.tensor(1), WIDE.tensor(1), 4096), ValueError, "n must be from 1 to 2048"),
        (lambda: gf2.ghash(AES.tensor([1])), ValueError, "key must have 16 bytes, got 1"),
        (lambda: gf2.polyval(AES.tensor([1] * 16), b"text"), TypeError, r"parts\[0\] must be a torch.Tensor"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_tensor_refuses_arrays_of_another_field(cpu):
    field, same = gf2.Field(8), gf2.Field(8, 0x11D)
    for order in 256, 16, 7:
        a = galois.GF(order, compile="python-calculate")([1, 2, 3])
        for values in a, a[0], list(a), [a, a], [[1, a[1]], (2, 3)]:
            with pytest.raises(ValueError, match=f"modulus 0x11b, got an array of the one of {order} with"):
                field.tensor(values)
        assert gf2.Polynomials(8).tensor(a).tolist() == field.tensor(np.asarray(a)).tolist() == [1, 2, 3]
    assert same.tensor([galois.GF(256, compile="python-calculate")([1, 2])]).tolist() == [[1, 2]]
    assert field.tensor(galois.GF2([0, 1])).tolist() == [0, 1]
