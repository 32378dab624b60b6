import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, bucket
from bitwarp.reference import bucket as reference
from support import bits, misaligned, random_bytes, strided

INT64 = st.integers(-(2**63), 2**63 - 1)

every_sort = pytest.mark.usefixtures("each_sort")


def check(keys, *payloads, num_buckets=512, lo=None, hi=None):
    result = bucket.sort(keys, *payloads, num_buckets=num_buckets, lo=lo, hi=hi)
    order, offsets = reference.partition(reference.assign(keys.tolist(), num_buckets, lo, hi), num_buckets)
    assert result.offsets.tolist() == offsets
    for got, column in zip([result.keys, *result.payloads], [keys, *payloads], strict=True):
        assert (got.dtype, got.shape) == (column.dtype, column.shape)
        rows = np.frombuffer(bits(column), np.uint8).reshape(len(keys), -1)
        assert bits(got) == rows[order].tobytes()


@given(st.lists(INT64, min_size=2, max_size=50, unique=True), st.integers(1, 1000))
def test_reference_is_a_stable_argsort_by_exact_fractions(keys, num_buckets):
    ids = [math.floor(Fraction(key - min(keys), max(keys) - min(keys)) * (num_buckets - 1)) for key in keys]
    assert reference.assign(keys, num_buckets, None, None) == ids
    order, offsets = reference.partition(ids, num_buckets)
    assert order == np.argsort(ids, kind="stable").tolist()
    assert np.diff(offsets).tolist() == np.bincount(ids, minlength=num_buckets).tolist()


def test_reference_places_outliers():
    keys = [-math.inf, -5.0, 0.0, 0.5, 1.0, 7.0, math.inf, math.nan]
    assert reference.assign(keys, 5, 0.0, 1.0) == [0, 0, 0, 2, 4, 4, 4, 4]


@pytest.mark.parametrize("rows", [1, 33, 1024, 2049])
@every_sort
def test_packet_sizes_with_two_payloads(anywhere, rows):
    keys = torch.randint(32, 1460, (rows,), dtype=torch.int32, device=anywhere)
    check(keys, torch.arange(rows, dtype=torch.int32, device=anywhere), -keys)


@pytest.mark.sanitize
@pytest.mark.parametrize(("size", "gathers"), [(3, 2), (16, 2), (20, 2), (512, 1), (520, 0), (0, 0)])
def test_wide_rows_of_any_size_and_alignment(device, launches, size, gathers):
    keys, rows = torch.randint(9, (300,), device=device), random_bytes(300 * size, device).view(300, size)
    result = bucket.sort(keys, rows, misaligned(rows), strided(rows), num_buckets=9)
    assert all(torch.equal(each, rows[keys.argsort(stable=True)]) for each in result.payloads)
    assert launches["gather_narrow_rows"] == gathers


@pytest.mark.sanitize
@pytest.mark.parametrize(("size", "num_buckets"), [(3, 9), (12, 600), (16, 512), (32, 9)])
@every_sort
def test_narrow_rows_go_through_the_scatter(device, launches, size, num_buckets):
    keys, rows = (
        torch.randint(num_buckets, (1100,), device=device),
        random_bytes(1100 * size, device).view(-1, size),
    )
    check(keys.int(), rows, strided(keys.short()), strided(rows), keys[:, None], num_buckets=num_buckets)
    order, (moved,), _ = bucket.partition(keys, rows, num_buckets=num_buckets)
    assert torch.equal(order, keys.argsort(stable=True))
    assert torch.equal(moved, rows[order])
    assert not (launches["scatter"] and launches["gather_narrow_rows"])


@pytest.mark.gpu
@pytest.mark.parametrize("num_buckets", [9, 512, 40000])
@pytest.mark.parametrize("width", [2, 3, 4, 8, 9])
def test_the_largest_tiles_with_rows_of_floats(device, num_buckets, width):
    keys = torch.randint(num_buckets, (5_000_001,), dtype=torch.int32, device=device)
    rows = torch.randn(len(keys), width, device=device)
    result = bucket.sort(keys, rows, num_buckets=num_buckets, lo=0, hi=num_buckets - 1)
    assert torch.equal(result.payloads[0], rows[keys.argsort(stable=True)])


@pytest.mark.parametrize("each_sort", ["scanned"], indirect=True)
def test_with_the_least_shared_memory(device, each_sort, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.gpu.QUICK", False)
    keys = torch.randint(1460, (9000,), dtype=torch.int32, device=device)
    check(keys, torch.arange(9000, device=device))
    check(keys[:1100], torch.randn(1100, 8, device=device))


@pytest.mark.parametrize("num_buckets", [1, 2, 511, 513, 2048, 65536])
@every_sort
def test_bucket_counts(device, num_buckets):
    keys = torch.randint(-(10**6), 10**6, (1500,), device=device)
    check(keys, torch.arange(1500, device=device), num_buckets=num_buckets)


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "float16", "float32", "float64"]
)
@every_sort
def test_keys_of_any_bit_pattern(device, dtype):
    check(random_bytes(4000, device).view(getattr(torch, dtype)))


def test_bfloat16_keys(device):
    check(torch.randn(500, device=device).bfloat16())


@given(st.lists(INT64, min_size=1, max_size=40), st.integers(1, 512), st.none() | INT64, st.none() | INT64)
@every_sort
def test_any_integers_and_bounds(device, keys, num_buckets, lo, hi):
    if lo is not None and hi is not None:
        lo, hi = sorted([lo, hi])
    check(torch.tensor(keys, device=device), num_buckets=num_buckets, lo=lo, hi=hi)


@given(st.lists(st.floats(), min_size=1, max_size=40), st.integers(1, 512))
@every_sort
def test_any_floats(device, keys, num_buckets):
    check(torch.tensor(keys, dtype=torch.float64, device=device), num_buckets=num_buckets)


@pytest.mark.parametrize(("lo", "hi"), [(-(2**63), 2**63 - 1), (-(2**31), 2**31 - 1), (7, 10**12)])
def test_keys_on_both_sides_of_every_edge(device, lo, hi):
    edges = [lo - (-i * (hi - lo) // 511) for i in range(1, 512)]
    check(torch.tensor([edge - step for edge in edges for step in (0, 1)], device=device), lo=lo, hi=hi)


@pytest.mark.parametrize("bounds", [{}, {"lo": -1.0}, {"hi": 0.25}, {"lo": 0.5, "hi": 0.5}, {"lo": 99.0}])
@every_sort
def test_nan_infinities_and_keys_out_of_range(anywhere, bounds):
    keys = torch.tensor([math.nan, 3.0, -math.inf, -0.0, 0.5, math.inf, -2.0, 0.0], device=anywhere)
    check(keys, num_buckets=7, **bounds)


@pytest.mark.parametrize("value", [5, 2.5, math.nan])
@every_sort
def test_all_keys_equal(anywhere, value):
    check(torch.full((100,), value, device=anywhere), torch.arange(100, device=anywhere))


@every_sort
def test_payloads_of_any_dtype_and_shape(anywhere):
    keys = torch.randint(100, (300,), device=anywhere)
    dtypes = [torch.uint8, torch.bfloat16, torch.float32, torch.complex64, torch.complex128]
    payloads = [random_bytes(300 * dtype.itemsize, anywhere).view(dtype) for dtype in dtypes]
    conjugated = torch.randn(300, dtype=torch.complex64, device=anywhere).conj()
    check(keys, *payloads, keys > 50, torch.randn(3, 300, device=anywhere).T, conjugated)


@pytest.mark.parametrize(
    ("dtype", "num_buckets"), [(torch.int16, 7), (torch.float32, 9000), (torch.int64, 65536)]
)
@pytest.mark.sanitize
def test_assign(anywhere, dtype, num_buckets):
    keys = (torch.randn(5000, device=anywhere) ** 3 * 300).to(dtype)
    ids, counts = bucket.assign(keys, num_buckets=num_buckets, lo=-900)
    assert ids.tolist() == reference.assign(keys.tolist(), num_buckets, -900, None)
    assert torch.equal(counts, ids.bincount(minlength=num_buckets))


@pytest.mark.parametrize(("dtype", "num_buckets"), [(torch.uint8, 1), (torch.int64, 8), (torch.int32, 600)])
@every_sort
def test_partition(anywhere, dtype, num_buckets):
    ids, tokens = (
        torch.randint(num_buckets, (700,), device=anywhere).to(dtype),
        torch.randn(700, 3, device=anywhere),
    )
    order, (routed, column), offsets = bucket.partition(ids, tokens, tokens[:, 1], num_buckets=num_buckets)
    assert torch.equal(order, ids.argsort(stable=True))
    assert torch.equal(routed, tokens[order])
    assert torch.equal(column, tokens[order, 1])
    assert torch.equal(offsets.diff(), ids.bincount(minlength=num_buckets))


@pytest.mark.parametrize("bad", [-1, 4, 1 << 32])
@every_sort
def test_an_id_that_names_no_bucket(anywhere, bad):
    ids = torch.tensor([3, bad, 0], device=anywhere)
    with pytest.raises(ValueError, match=rf"ids must be from 0 to num_buckets - 1 = 3, got ids\[1\] = {bad}"):
        bucket.partition(ids, num_buckets=4)
    out = bucket.Partitioned(torch.empty_like(ids), (), ids.new_empty(5))
    assert bucket.partition_into(out, ids) == Status.BAD_DATA


def test_more_payloads_than_one_launch_takes(device):
    keys = torch.randint(100, (70,), dtype=torch.int32, device=device)
    check(keys, *(keys + i for i in range(9)))


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [(1 << 14) + 1, 1 << 16, (1 << 16) + 1, (1 << 18) + 1, (1 << 21) + 1])
def test_sizes_at_which_the_kernels_change(device, rows):
    keys = torch.randint(1460, (rows,), dtype=torch.int32, device=device)
    check(keys, torch.randn(rows, device=device))
    check(keys.float(), keys)


@pytest.mark.gpu
@pytest.mark.parametrize("num_buckets", [100, 512, 40000])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_the_largest_tiles_with_columns_of_each_width(device, num_buckets, dtype):
    keys = torch.randint(num_buckets, ((1 << 24) + 12345,), dtype=dtype, device=device)
    index = torch.arange(len(keys), dtype=dtype, device=device)
    payloads = index.byte(), misaligned(index.short()), misaligned(index)
    result = bucket.sort(keys, *payloads, num_buckets=num_buckets, lo=0, hi=num_buckets - 1)
    order = keys.argsort(stable=True)
    for got, column in zip([result.keys, *result.payloads], [keys, *payloads], strict=True):
        assert torch.equal(got, column[order])


@pytest.mark.sanitize
@every_sort
def test_misaligned_columns_of_each_width(device):
    keys = torch.randint(1460, (1100,), device=device)
    check(
        misaligned(keys.int()), *(misaligned(keys.to(each)) for each in (torch.uint8, torch.half, torch.long))
    )


def test_more_tiles_than_a_band(device, monkeypatch, launches):
    monkeypatch.setattr("bitwarp.ops.bucket.move.SMALL_ROWS", 0)
    check(torch.randint(1460, (19_000,), dtype=torch.int32, device=device))
    assert launches.total() == 3


def test_a_small_sort_is_one_launch(device, launches):
    keys = torch.randint(1460, (600,), dtype=torch.int32, device=device)
    bucket.sort(keys, keys.float(), keys.long())
    bucket.partition(keys, keys, num_buckets=2048)
    assert launches == {"sort_small": 2}


def test_no_rows(anywhere):
    bucket.assign(torch.zeros(1, device=anywhere))
    with anywhere:
        check_no_rows()


def check_no_rows():
    assert bucket.assign(torch.zeros(0), num_buckets=2).counts.tolist() == [0, 0]
    assert bucket.partition(torch.arange(0), num_buckets=1).offsets.tolist() == [0, 0]
    result = bucket.sort(torch.zeros(0), torch.zeros(0, 3), num_buckets=2)
    assert (result.keys.shape, result.payloads[0].shape, result.offsets.tolist()) == ((0,), (0, 3), [0, 0, 0])


@pytest.mark.gpu
@pytest.mark.parametrize("num_buckets", [512, 40000])
@pytest.mark.parametrize("skew", [1, 20])
def test_many_tiles(device, num_buckets, skew):
    keys = (torch.rand(5_000_001, device=device) ** skew * 10**6).int()
    index = torch.arange(len(keys), dtype=torch.int32, device=device)
    result = bucket.sort(keys, index, num_buckets=num_buckets, lo=0, hi=10**6)
    ids = keys.long() * (num_buckets - 1) // 10**6
    assert torch.equal(result.payloads[0].long(), ids.argsort(stable=True))
    assert torch.equal(bucket.partition(ids, num_buckets=num_buckets).order, ids.argsort(stable=True))
    assigned = bucket.assign(keys, num_buckets=num_buckets, lo=0, hi=10**6)
    assert torch.equal(assigned.ids.long(), ids)
    assert torch.equal(assigned.counts, result.offsets.diff())
    assert torch.equal(result.offsets.diff(), ids.bincount(minlength=num_buckets))


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ([[1, 2]], {}, TypeError, "keys must be a torch.Tensor, got list"),
        ([torch.zeros(2, 2)], {}, ValueError, r"keys must be 1-dimensional, got shape \(2, 2\)"),
        (
            [torch.zeros(2, dtype=torch.complex64)],
            {},
            TypeError,
            "keys must have dtype .* got torch.complex64",
        ),
        ([torch.zeros(2), torch.zeros(3)], {}, ValueError, r"payloads\[0\] must have 2 rows"),
        ([torch.zeros(2), torch.zeros(2, device="meta")], {}, ValueError, r"payloads\[0\] must be on cpu"),
        ([torch.zeros(2)], {"num_buckets": 0}, ValueError, "num_buckets must be from 1 to 65536, got 0"),
        ([torch.zeros(2)], {"num_buckets": 2.0}, TypeError, "num_buckets must be an int, got float"),
        ([torch.zeros(2)], {"lo": 2, "hi": 1}, ValueError, "lo must not exceed hi"),
        ([torch.zeros(2)], {"hi": math.nan}, ValueError, "hi must be finite"),
        ([torch.arange(2)], {"lo": 0.5}, TypeError, "lo must be an int"),
    ],
)
def test_bad_input(arguments, options, error, message):
    with pytest.raises(error, match=message):
        bucket.sort(*arguments, **options)
