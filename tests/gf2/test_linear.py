"""`solve` and `rank`."""

import galois
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, gf2
from support import by_reference, on_gpu, random_tensor


def invertible(field, shape, device, seed=0):
    """The product of two triangles with ones on their diagonals, upside down to put pivots out of order."""
    square, one = random_tensor(field, (*shape, shape[-1]), device, seed), field.tensor(1, device)
    row = torch.arange(shape[-1], device=device).view(-1, 1, *[1] * one.ndim)
    column = row.transpose(0, 1)
    lower, upper = (torch.where(row == column, one, square * side) for side in (row > column, row < column))
    return field.matmul(lower, upper).flip(len(shape) - 1)


@pytest.mark.parametrize("n", [1, 2, 8, 16, 33, 70])
def test_against_galois(anywhere, n):
    field = gf2.Field(n)
    options = {"irreducible_poly": field.modulus, "primitive_element": 2, "verify": False} if n > 1 else {}
    theirs = galois.GF(2**n, compile="python-calculate", **options)
    a, b = invertible(field, (5,), anywhere), random_tensor(field, (5, 2), anywhere, 1)
    kept = a.clone(), b.clone()
    expected = np.linalg.solve(theirs(field.tolist(a)), theirs(field.tolist(b)))
    assert field.tolist(field.solve(a, b)) == expected.tolist()
    flat = field.matmul(b, a[:2, :4])
    assert field.rank(flat).item() == np.linalg.matrix_rank(theirs(field.tolist(flat)))
    assert torch.equal(a, kept[0])
    assert torch.equal(b, kept[1])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("n", "shape", "columns"),
    [
        *[
            (1, (700,), 3),
            (8, (10,), 1),
            (8, (3, 301), 301),
            (8, (63,), 63),
            (8, (2000, 17), 2),
            (13, (150, 40), 5),
        ],
        *[
            (16, (1024,), 1),
            (32, (131,), 7),
            (64, (2, 90), 1),
            (128, (100,), 100),
            (233, (40,), 2),
            (2048, (4,), 1),
        ],
    ],
)
def test_large_systems_and_batches(device, both_paths, n, shape, columns):
    field = gf2.Field(n)
    a, x = invertible(field, shape, device), random_tensor(field, (*shape, columns), device, 1)
    assert torch.equal(field.solve(a, field.matmul(a, x)), x)


@pytest.mark.sanitize
@pytest.mark.parametrize(("n", "size"), [(3, 9), *on_gpu((8, 130), (32, 70), (128, 50))])
def test_the_rank_of_a_product(device, n, size):
    field, inner = gf2.Field(n), size * 2 // 3
    left, right = invertible(field, (size,), device), invertible(field, (size - 2,), device, 1)
    product = field.matmul(left[:, :inner], right[:inner])
    assert field.rank(product).item() == field.rank(product.transpose(0, 1)).item() == inner


@given(st.sampled_from([1, 2]), st.integers(0, 6), st.integers(0, 6))
def test_ranks_of_any_shape(device, n, rows, columns):
    field, a = gf2.Field(n), torch.randint(256, (2, 1, rows, columns), dtype=torch.uint8, device=device)
    assert torch.equal(field.rank(a).cpu(), by_reference(field.rank, a))


@pytest.fixture
def by_panels(monkeypatch, launches):
    """Small matrices are then eliminated as large ones are."""
    monkeypatch.setattr("bitwarp.ops.gf2.linear.PANELS_FROM", 1)
    monkeypatch.setattr("bitwarp.ops.gf2.linear.MOST_ASPECT", 1 << 20)
    yield
    assert launches["choose_pivots"]
    assert not launches["eliminate"]


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("n", "shape", "columns"),
    [(1, (70,), 3), (8, (35,), 33), (3, (2, 5), 1), (13, (18,), 2), *on_gpu((1, (300,), 260))],
)
def test_solutions_by_panels(device, by_panels, n, shape, columns):
    field = gf2.Field(n)
    a, x = invertible(field, shape, device), random_tensor(field, (*shape, columns), device, 1)
    spare = -(1 << n) & 255 if n <= 8 else -(1 << n)  # bits, which count for nothing
    assert torch.equal(field.solve(a | spare, field.matmul(a, x) | spare), x)


@pytest.mark.parametrize(("n", "rows", "columns"), [(1, 20, 9), (2, 34, 40), (16, 19, 18)])
def test_ranks_by_panels_that_lack_pivots(device, by_panels, n, rows, columns):
    field = gf2.Field(n)
    a = random_tensor(field, (2, rows, columns), device)
    a[0, :, 1], a[0, 3], a[0, :, 5], a[0, 7] = 0, 0, a[0, :, 2], a[0, 4]
    a[1, 2:] = 0
    assert torch.equal(field.rank(a).cpu(), by_reference(field.rank, a))


@pytest.mark.sanitize
@pytest.mark.parametrize("n", [1, 8])
def test_pivots_among_more_rows_than_threads(device, by_panels, n):
    """The later rows give earlier columns their pivots."""
    a = torch.zeros(4200, 4, dtype=torch.uint8, device=device)
    a[:600, 2:], a[590, 1], a[4190, 0] = 1, 1, 1
    assert gf2.Field(n).rank(a) == 3


@pytest.mark.sanitize
@pytest.mark.parametrize(("n", "columns"), [(1, 40), (3, 6), (8, 36), (16, 5), *on_gpu((1, 300), (13, 40))])
def test_rows_that_bring_no_pivot_are_sifted_out(device, by_panels, n, columns):
    """All rows but three are sums of the same two. The first matrix lacks those three."""
    field, rows = gf2.Field(n), 2090 if n == 1 else 1050
    a = field.mul(random_tensor(field, (rows, 2, 1), device), random_tensor(field, (2, columns), device, 1))
    a = (a[:, 0] ^ a[:, 1]).repeat(2, 1, 1)
    a[..., 1] = a[..., 0]  # so that columns with no pivot lie between those with one
    odd = [rows - 1, rows - 9, rows // 2 + 37]
    a[1, odd] = random_tensor(field, (3, columns), device, 2)
    assert torch.equal(field.rank(a).cpu(), by_reference(field.rank, a[:, [*range(40), *odd]]))


def test_panels_report_a_singular_matrix(device, by_panels):
    field, a = gf2.Field(8), torch.eye(3, dtype=torch.uint8, device=device).repeat(2, 1, 1)
    assert field.solve_into(torch.empty_like(a), a, a) == 0
    a[0, 1, 1] = 0
    assert field.solve_into(torch.empty_like(a), a, a) == Status.BAD_DATA
    with pytest.raises(ValueError, match=r"a\[0\] has rank 2$"):
        field.solve(a, a[..., :0])


@pytest.mark.gpu
@pytest.mark.parametrize("n", [1, 2, 8, 16])
def test_large_matrices_of_each_kind(device, n):
    field, size = gf2.Field(n), 2500
    a, x = invertible(field, (size,), device), random_tensor(field, (size, 2), device, 1)
    shuffle = torch.eye(size, dtype=a.dtype, device=device)[torch.randperm(size, device=device)]
    for each in a, shuffle, (a | 1).triu().flip(0):
        assert torch.equal(field.solve(each, field.matmul(each, x)), x)
    kinds = [
        a * 0,
        a[:, :1250].repeat_interleave(2, 1),
        a[:1250].repeat_interleave(2, 0),
        field.matmul(a[:, :777], a[:777]),
        a,
    ]
    assert field.rank(torch.stack(kinds)).tolist() == [0, 1250, 1250, 777, size]
    assert field.rank(a[:100]) == field.rank(a[:, :100]) == 100


@pytest.mark.gpu
def test_a_team_shares_a_long_matrix_of_bytes(device, launches):
    field = gf2.Field(8)
    a = field.matmul(random_tensor(field, (20_000, 30), device), invertible(field, (50,), device)[:30])
    assert (field.rank(a), launches["eliminate"]) == (30, 1)


def test_a_pivot_far_down_a_long_matrix(device):
    a = torch.zeros(2500, 2, dtype=torch.uint8, device=device)
    a[2400, 0] = a[1500, 1] = 7
    assert gf2.Field(8).rank(a).item() == 2


@pytest.mark.parametrize("n", [8, *on_gpu(65)])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (2, 3, 2)),
        ((2, 1, 2), (3, 2, 1)),
        ((2,), (2, 130)),
        ((2,), (2, 0)),
    ],
)
def test_shapes_are_as_in_matmul(anywhere, n, a_shape, b_shape):
    field = gf2.Field(n)
    a, b = invertible(field, a_shape, anywhere), random_tensor(field, b_shape, anywhere)
    x = field.solve(a, b)
    product = field.dot(a, x.unsqueeze(len(a_shape) - 1)) if len(b_shape) == 1 else field.matmul(a, x)
    assert torch.equal(product, b.expand_as(product))
    assert field.solve_into(out := torch.empty_like(x), a, b) == 0
    assert torch.equal(out, x)


def test_nothing_to_solve(anywhere):
    field, a = gf2.Field(8), torch.zeros(2, 3, 3, dtype=torch.uint8, device=anywhere)
    assert field.solve(a[:0], a[0, 0]).shape == (0, 3)
    assert field.solve(a[:, :0, :0], a[:, :0]).shape == (2, 0, 3)
    assert field.rank(a[:0]).shape == (0,)
    assert field.rank(a).tolist() == [0, 0]


def test_a_singular_matrix_is_refused_and_named(anywhere):
    field = gf2.Field(8)
    good, bad = field.tensor([[[0, 1], [1, 0]], [[1, 2], [2, 4]]], anywhere)
    batch, b = torch.stack([good, bad, good, bad * 0]).view(2, 2, 2, 2), good[0]
    with pytest.raises(ValueError, match="a singular matrix: its rank is 1, not 2"):
        field.solve(bad, b)
    with pytest.raises(ValueError, match=r"a\[0, 1\] has rank 1, a\[1, 1\] has rank 0$"):
        field.solve(batch, b)
    with pytest.raises(ValueError, match=r"a\[4\] has rank 1, and 2 more"):
        field.solve(bad.expand(7, 2, 2), b)
    assert field.solve_into(b.new_empty(2, 2, 2), batch, b) == Status.BAD_DATA
    assert field.solve_into(b.new_empty(2, 200), bad, b.new_zeros(2, 200)) == Status.BAD_DATA
    assert field.solve(batch[:, 0], b).tolist() == [[1, 0]] * 2


SQUARE = torch.eye(3, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f.solve(SQUARE[:2], SQUARE), ValueError, r"a must be a square .* got shape \(2, 3\)"),
        (lambda f: f.solve(SQUARE[0], SQUARE[0]), ValueError, "a must be a square matrix"),
        (lambda f: f.solve(SQUARE, SQUARE[:2]), ValueError, "b must be .* with as many rows as a"),
        (lambda f: f.solve(SQUARE, SQUARE[0, 0]), ValueError, "b must be one vector"),
        (lambda f: f.solve(SQUARE.expand(2, 3, 3), SQUARE.expand(3, 3, 3)), ValueError, "must broadcast"),
        (lambda f: f.solve(SQUARE, SQUARE.long()), TypeError, "b must have dtype torch.uint8"),
        (lambda f: f.solve_into(SQUARE + 0, SQUARE, SQUARE[0]), ValueError, r"out must have shape \(3,\)"),
        (lambda f: f.solve_into(SQUARE, SQUARE, SQUARE + 0), ValueError, "out must not share memory"),
        (lambda f: f.rank(SQUARE[0]), ValueError, "a must be a matrix or a batch"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(gf2.Field(8))
