"""`sum`, `dot`, `matmul` and `evaluate`."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import gf2
from bitwarp.ops.gf2 import fold
from bitwarp.ops.gpu import has_bit_products
from bitwarp.reference.gf2 import field as reference
from support import by_reference, on_gpu, random_bytes, random_tensor


@pytest.fixture
def short_steps(monkeypatch):
    """Small inputs then take several passes, as large ones do."""
    monkeypatch.setattr(fold, "LEAST_STEPS", 3)
    monkeypatch.setattr(fold, "_choose_passes", fold._choose_passes.__wrapped__)


def product(field, a, b):
    return [[reference.dot(row, column, field.modulus) for column in zip(*b, strict=True)] for row in a]


@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("n", [8, 130, *on_gpu(13, 32, 64, 128, 1024)])
def test_sum_dot_and_evaluate(device, both_paths, short_steps, n, dim):
    field, length = gf2.Field(n), 1001 if device.type == "cuda" else 7
    a, b, x = (
        random_tensor(field, shape, device, i) for i, shape in enumerate([(3, length), (length,), (3,)])
    )
    rows, other, points = map(field.tolist, (a, b, x))
    if dim == 0:
        a, b = a.transpose(0, 1).contiguous(), b.unsqueeze(1)
    assert field.tolist(field.sum(a, dim)) == [reference.total(row, n) for row in rows]
    assert field.tolist(field.dot(a, b, dim)) == [reference.dot(row, other, field.modulus) for row in rows]
    values = field.evaluate(a.transpose(0, 1) if dim == 0 else a, x)
    assert field.tolist(values) == [
        reference.evaluate(*pair, field.modulus) for pair in zip(rows, points, strict=True)
    ]


@pytest.mark.parametrize("layout", ["dense", "strided", "transposed"])
@pytest.mark.parametrize("n", [8, *on_gpu(13, 32, 64, 128)])
def test_short_rows_of_large_operands(device, launches, monkeypatch, n, layout):
    monkeypatch.setattr(fold, "LARGE_FOLD", 0)
    monkeypatch.setattr(fold, "CROSSED_ROWS", 0)
    monkeypatch.setattr(fold, "_choose_passes", fold._choose_passes.__wrapped__)
    field = gf2.Field(n)
    a, b = (random_tensor(field, (7, 101), device, i) for i in range(2))
    if layout == "strided":
        a = torch.stack([a, a], 2)[:, :, 0]
    if layout == "transposed":
        a = a.transpose(0, 1).contiguous().transpose(0, 1)
    assert torch.equal(field.dot(a, b).cpu(), by_reference(field.dot, a, b))
    assert launches["fold_rows"] == 2 or n > 64
    assert torch.equal(field.sum(a, 1).cpu(), by_reference(lambda a: field.sum(a, 1), a))
    assert torch.equal(field.evaluate(a, b[:, 0]).cpu(), by_reference(field.evaluate, a, b[:, 0]))


@pytest.mark.parametrize(
    ("n", "terms", "passes"), [(8, 7, 1), (8, 16, 2), (64, 7, 2), *on_gpu((16, 8, 2), (8, 96, 3))]
)
def test_rows_that_would_crowd_the_cache(device, launches, monkeypatch, n, terms, passes):
    monkeypatch.setattr(fold, "CROWDED_FOLD", 0)
    monkeypatch.setattr(fold, "_choose_passes", fold._choose_passes.__wrapped__)
    field = gf2.Field(n)
    a, b = (random_tensor(field, (5, terms), device, i) for i in range(2))
    assert torch.equal(field.dot(a, b).cpu(), by_reference(field.dot, a, b))
    assert launches["fold_rows"] == passes
    assert torch.equal(field.evaluate(a, b[:, 0]).cpu(), by_reference(field.evaluate, a, b[:, 0]))


@given(st.lists(st.integers(0, 31), max_size=30), st.lists(st.integers(0, 31), min_size=1, max_size=5))
def test_one_polynomial_at_many_points(device, short_steps, coefficients, points):
    field = gf2.Field(5)
    packed = field.tensor(coefficients, device)
    expected = [reference.evaluate(coefficients, x, field.modulus) for x in points]
    assert field.tolist(field.evaluate(packed, field.tensor(points, device))) == expected
    assert field.tolist(field.sum(packed)) == reference.evaluate(coefficients, 1, field.modulus)


@pytest.mark.parametrize(
    ("n", "columns"),
    [(8, 3), (8, 530), (3, 512), (13, 515), (8, 1031), (16, 520), (70, 2), *on_gpu((16, 4112), (300, 70))],
)
def test_matmul(device, n, columns):
    field = gf2.Field(n)
    a, b = random_tensor(field, (2, 5, 3), device), random_tensor(field, (3, columns), device, 1)
    assert field.tolist(field.matmul(a, b)) == [
        product(field, each, field.tolist(b)) for each in field.tolist(a)
    ]


@pytest.mark.parametrize("n", [1, 65])
@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (3,)],
        [(2, 3), (3,)],
        [(3,), (2, 3, 4)],
        [(2, 1, 1, 3), (3, 3, 2)],
        [(2, 0), (0, 3)],
        [(0, 2), (2, 3)],
    ],
)
def test_matmul_treats_shapes_as_torch_does(fast_device, n, shapes):
    a, b = (torch.randint(2, shape) for shape in shapes)
    field = gf2.Field(n)

    def packed(bits):
        return field.tensor([0, 1], fast_device)[bits.flatten()].view((*bits.shape, *field.tensor(0).shape))

    assert torch.equal(field.matmul(packed(a), packed(b)), packed(a @ b % 2))


@given(st.data())
@pytest.mark.parametrize("n", [8, 64, *on_gpu(13, 32, 128, 163)])
def test_any_strides_and_alignment(device, short_steps, n, data):
    """Multiples of 16 lead to the kernels that load whole vectors, if nothing else is in the way."""
    field, sizes = gf2.Field(n), st.sampled_from([1, 2, 16, 17, 48])
    shape = data.draw(st.tuples(st.integers(1, 2), st.sampled_from([1, 3, 16]), sizes))

    def operand():
        stored = [data.draw(st.sampled_from([size, size, 1])) for size in shape]
        spare, start = data.draw(st.sampled_from([(0, 0), (0, 0), (16, 16), (16, 1), (3, 0)]))
        whole = random_tensor(field, (*stored[:2], stored[2] + spare), device, data.draw(st.integers(0, 9)))
        return whole[:, :, start : start + stored[2]].expand(*shape, *whole.shape[3:])

    def everything(a, b):
        points = b.select(dim, 0)
        return (
            field.mul(a, b),
            field.sum(a, dim),
            field.dot(a, b, dim),
            field.evaluate(a.movedim(dim, 2), points),
        )

    a, b, dim = operand(), operand(), data.draw(st.integers(1, 2))
    expected = by_reference(everything, a, b)
    torch.testing.assert_close(everything(a, b), expected, rtol=0, atol=0, check_device=False)


def test_more_dimensions_than_one_layout_has(device):
    field, a, b = gf2.Field(1), torch.randint(2, (2, 1, 2, 1, 2, 3)), torch.randint(2, (3, 1, 2, 1, 3))
    x, y = a.to(device, torch.uint8), b.to(device, torch.uint8)
    assert field.mul(x, y).tolist() == (a * b).tolist()
    assert field.dot(x, y).tolist() == ((a * b).sum(-1) % 2).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("n", [8, 128])
def test_long_folds_agree_with_their_halves_and_need_little_scratch(device, both_paths, n):
    field, half = gf2.Field(n), 20_000_003
    x = field.tensor(0x53, device)
    a, b = random_bytes(4 * half * x.nbytes, device).view(field.dtype).view(2, -1, *x.shape)
    torch.cuda.reset_peak_memory_stats()
    dot, value = field.dot(a, b), field.evaluate(a, x)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < a.nbytes / 20
    assert torch.equal(dot, field.sum(field.mul(a, b).unflatten(0, (half, 2))))
    first, second = field.evaluate(a.unflatten(0, (2, half)), x)
    assert torch.equal(value, field.mul(first, field.pow(x, half)) ^ second)


@pytest.mark.gpu
def test_matmul_by_a_transpose_copies_it_once_for_the_whole_batch(device):
    field, a = gf2.Field(8), random_bytes(2048 * 4096, device).view(2048, 4096)
    torch.cuda.reset_peak_memory_stats()
    result = field.matmul(a.view(8, 256, 4096), a.T)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= a.nbytes
    assert torch.equal(result.flatten(0, 1), field.dot(a[:, None], a))


@pytest.mark.parametrize(
    ("n", "a_shape", "columns", "wide"),
    [(8, (16, 2), 200, 1), (8, (16, 3), 16, 0), (65, (2, 16, 2), 16, 0)],
)
def test_matmul_by_a_transposed_operand(device, launches, monkeypatch, n, a_shape, columns, wide):
    monkeypatch.setattr("bitwarp.ops.gf2.matmul.WIDE_PROGRAMS", 1)
    field = gf2.Field(n)
    a, b = (
        random_tensor(field, a_shape, device),
        random_tensor(field, (columns, a_shape[-1]), device, 1).transpose(0, 1),
    )
    result = field.matmul(a, b)
    assert torch.equal(result.cpu(), by_reference(field.matmul, a, b))
    assert (result.is_contiguous(), launches["wide_matmul"]) == (True, wide)


@pytest.fixture
def in_blocks(monkeypatch):
    """Small products then go to the tensor cores, as large ones do."""
    monkeypatch.setattr("bitwarp.ops.gf2.matmul.BLOCKS_GAIN", 1e9)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("n", "rows", "inner", "columns"),
    [(8, 16, 64, 40), (8, 137, 3, 1), (1, 9, 33, 5), (5, 20, 35, 7), (13, 3, 17, 18), (16, 18, 16, 16)],
)
def test_matmul_in_blocks(device, launches, in_blocks, n, rows, inner, columns):
    """The bits from n up are random too."""
    field = gf2.Field(n)
    a, b = (
        random_bytes(math.prod(shape) * field.dtype.itemsize, device).view(field.dtype).view(shape)
        for shape in [(rows, inner), (inner, columns)]
    )
    result = field.matmul(a, b)
    assert torch.equal(result.cpu(), by_reference(field.matmul, a, b))
    assert (result.is_contiguous(), launches["multiply_blocks"]) == (True, 1)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[..., 8:16],
        lambda x: x[..., 1:9],
        lambda x: x[..., :8].mT,
        lambda x: x[:, :1, :8].expand(2, 8, 8),
    ],
    ids=["sliced", "misaligned", "transposed", "repeated"],
)
def test_matmul_in_blocks_of_any_layout(device, launches, in_blocks, view):
    field, x = gf2.Field(8), view(random_bytes(2 * 8 * 16, device).view(2, 8, 16))
    for a, b in (x, x[1]), (x[0], x):
        assert torch.equal(field.matmul(a, b).cpu(), by_reference(field.matmul, a, b))
    assert launches["multiply_blocks"] == 2


@pytest.mark.sanitize
def test_a_long_inner_dimension_is_cut_into_parts(device, launches, in_blocks, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.gf2.matmul.LEAST_SQUARES", 1)
    field = gf2.Field(8)
    a, b = random_tensor(field, (2, 3, 101), device), random_tensor(field, (101, 5), device, 1)
    result = field.matmul(a, b)
    assert torch.equal(result.cpu(), by_reference(field.matmul, a, b))
    assert (result.is_contiguous(), launches["multiply_blocks"], launches["fold_rows"]) == (True, 1, 1)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [3, 8, 13, 16])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((1000, 1003), (1003, 1001)),
        ((100_001, 64), (64, 24)),
        ((64, 300_001), (300_001, 64)),
        ((3, 500, 64, 64), (500, 64, 64)),
    ],
)
def test_square_tall_deep_and_batched_products_go_in_blocks(device, launches, n, a_shape, b_shape):
    field = gf2.Field(n)
    a, b = random_tensor(field, a_shape, device), random_tensor(field, b_shape, device, 1)
    assert torch.equal(field.matmul(a, b), field.dot(a.unsqueeze(-2), b.mT.unsqueeze(-3)))
    assert launches["multiply_blocks"] == 1 or not has_bit_products(a)


@pytest.mark.parametrize(
    "shape",
    [
        *(pytest.param(each, marks=pytest.mark.sanitize) for each in [(64, 128, 64), (130, 131, 65)]),
        *on_gpu(((1000, 3000, 1111),)),  # racecheck would take minutes
    ],
)
def test_matmul_over_gf2_is_the_parity_of_the_integer_product(device, launches, monkeypatch, shape):
    """Only the lowest bit of a byte counts."""
    monkeypatch.setattr("bitwarp.ops.gf2.matmul.LEAST_BITS", 64)
    rows, inner, columns = shape
    a, b = (
        random_bytes(2 * rows * inner, device).view(2, rows, inner),
        random_bytes(inner * columns, device).view(inner, columns),
    )
    assert torch.equal(gf2.Field(1).matmul(a, b), ((a & 1).double() @ (b & 1).double() % 2).byte())
    assert launches["multiply_bits"] == 1


@pytest.mark.parametrize("shape", [(1, 70, 64, 65), *on_gpu(((1, 50_000, 64, 64),), ((300, 511, 130, 200),))])
def test_a_narrow_matmul_over_gf2_gives_that_parity_too(device, launches, shape):
    batch, rows, inner, columns = shape
    a = random_bytes(batch * rows * inner, device).view(batch, rows, inner)
    b = random_bytes(inner * columns, device).view(inner, columns)
    assert torch.equal(gf2.Field(1).matmul(a, b), ((a & 1).double() @ (b & 1).double() % 2).byte())
    assert launches["multiply_bits"] == (not has_bit_products(a))
