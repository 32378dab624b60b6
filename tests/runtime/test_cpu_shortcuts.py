"""The faster ways for CPU tensors give what the references give, and a slow call says so."""

import itertools
import math
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bitwarp import bucket, gf2, rabin, sfft
from bitwarp.ops import compiling, register, slow
from support import RESTIC_POLY, bits, by_reference, dense_modulus, random_bytes, small_integers, strided

many = settings(max_examples=60)


@pytest.fixture
def shortcuts(cpu, monkeypatch):
    monkeypatch.setattr(register, "is_reference_only", lambda: False)
    monkeypatch.setattr(compiling, "_PATIENCE", 0)
    monkeypatch.setattr(slow, "_warnings", itertools.count())


def assert_as_reference(function, *tensors):
    got, expected = (
        torch.utils._pytree.tree_leaves(run(*tensors))
        for run in (function, lambda *each: by_reference(function, *each))
    )
    assert [(each.dtype, each.shape, bits(each)) for each in got] == [
        (each.dtype, each.shape, bits(each)) for each in expected
    ]


@many
@given(st.data(), st.sampled_from([torch.uint8, torch.int32, torch.int64, torch.float16, torch.float64]))
def test_sort_and_assign(shortcuts, data, dtype):
    if dtype.is_floating_point:
        values, bounds = st.floats(width=8 * dtype.itemsize), st.floats(allow_nan=False, allow_infinity=False)
    else:
        values = st.integers(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        bounds = st.integers(-(1 << 62), 1 << 62)
    keys = torch.tensor(data.draw(st.lists(values | st.integers(0, 9), max_size=30)), dtype=dtype)
    options = dict(zip(["lo", "hi"], sorted(data.draw(st.tuples(bounds, bounds))), strict=True))
    options = {name: each for name, each in options.items() if data.draw(st.booleans())}
    options["num_buckets"] = data.draw(st.sampled_from([1, 7, 512, 65536]))
    assert_as_reference(lambda keys: bucket.sort(keys, keys[:, None].expand(-1, 2), **options), keys)
    assert_as_reference(lambda keys: bucket.assign(keys, **options), strided(keys))


@many
@given(st.integers(0, 20), st.integers(0, 3), st.sampled_from([1, 5, 65536]), st.integers(1, 4))
def test_partition_route_and_combine(shortcuts, tokens, choices, buckets, block):
    ids = torch.randint(-1, buckets, (tokens, choices), dtype=torch.int32)
    assert_as_reference(lambda ids: bucket.route(ids, buckets, block=block), ids)
    assert_as_reference(
        lambda ids: bucket.partition(ids, ids, num_buckets=buckets), ids.flatten().clamp(min=0)
    )
    rows, weights = small_integers(5, 3), small_integers(tokens, choices)
    assert_as_reference(lambda *each: bucket.combine(*each) + 0, rows, ids % 7 - 1, weights)


@pytest.mark.parametrize(("hi", "ids"), [(5, [0, 0, 3, 3, 3]), (11, [0, 0, 1, 3, 3])])
def test_integer_keys_are_left_as_they_were(shortcuts, hi, ids):
    keys = torch.tensor([1, 5, 7, 11, 99])
    assert bucket.assign(keys, num_buckets=4, lo=5, hi=hi).ids.tolist() == ids
    assert keys.tolist() == [1, 5, 7, 11, 99]


def test_bad_ids_are_still_refused(shortcuts):
    ids = torch.tensor([0, 3])
    for call in lambda: bucket.route(ids, 3), lambda: bucket.partition(ids, num_buckets=3):
        with pytest.raises(ValueError, match=r"got ids\[1\] = 3"):
            call()
    assert bucket.route_into(bucket.Routed.empty([2], 3), ids) == 2


@many
@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from(["backward", "ortho"]),
    st.booleans(),
    st.booleans(),
)
def test_the_largest_bins(shortcuts, n, k, norm, real, inverse):
    """A real signal's bin and its mirror image are equally large, so either may come first."""
    x = torch.randn(2, n, dtype=torch.float64 if real else torch.complex128)

    def transform(x):
        return (sfft.ifft if inverse else sfft.fft)(x, min(k, n), norm=norm)

    got, expected = transform(x), by_reference(transform, x)
    whole = (torch.fft.ifft if inverse else torch.fft.fft)(x, norm=norm)
    torch.testing.assert_close((got.values.abs(), got.residual), (expected.values.abs(), expected.residual))
    torch.testing.assert_close(got.values, whole.gather(1, got.indices))
    assert got.indices.sort().values.diff().all()


@pytest.mark.parametrize("value", [0, 1, math.nan, 1e200, 1e-200])
def test_ties_and_extremes_are_the_references(shortcuts, value):
    x = torch.full([16], value, dtype=torch.float64)
    assert_as_reference(lambda x: (sfft.fft(x, 3).indices, sfft.fft(x, 3).values), x)


@pytest.mark.parametrize(("poly", "window"), [(RESTIC_POLY, 64), (0x11B, 1), (dense_modulus(63), 7)])
@given(st.integers(0, 3000), st.integers(0, 8), st.integers(0, 50), st.sampled_from([0, 300, 1 << 62]))
def test_chunks(shortcuts, poly, window, size, mask_bits, least, spread):
    limits = {
        "window": window,
        "mask_bits": mask_bits,
        "min_size": window + least,
        "max_size": window + least + spread,
    }
    offsets = torch.tensor([0, size // 3, size])
    assert_as_reference(
        lambda data: rabin.chunk(data, poly=poly, offsets=offsets, **limits), random_bytes(size, "cpu")
    )
    assert compiling._obstacles["chunk"] is None


def test_xets_chunks_and_digests(shortcuts):
    data, offsets = random_bytes(400_000, "cpu"), torch.tensor([0, 0, 5, 3000])
    assert_as_reference(rabin.xet_chunks, data)
    for key in None, bytes(range(32)):
        assert_as_reference(lambda data, key=key: rabin.digests(data, offsets, key=key), strided(data[:3000]))


@pytest.mark.parametrize("n", [1, 5, 8])
def test_small_fields(shortcuts, n):
    field, (a, b) = gf2.Field(n), random_bytes(2 * 4100, "cpu").view(2, 41, 100)
    assert_as_reference(
        lambda a, b: (
            field.mul(a, b[0]),
            field.div(a.T, b.T),
            field.square(a),
            field.inv(a),
            field.pow(a, -5),
        ),
        a,
        b,
    )


@pytest.mark.parametrize("n", [3, 16, 33, 64, 130])
def test_sums_in_any_field(shortcuts, n):
    field = gf2.Field(n)
    like = field.tensor([0] * 6)
    assert_as_reference(
        field.add, *(random_bytes(like.nbytes, "cpu").view(like.dtype).view(like.shape) for _ in range(2))
    )


@pytest.mark.parametrize(("seconds", "pace"), [(2, 1), (-1, -1e9)], ids=["by its size", "by its time"])
def test_a_slow_call_warns_once_and_a_fast_one_never(shortcuts, monkeypatch, seconds, pace):
    monkeypatch.setattr(slow, "_SECONDS", seconds)
    monkeypatch.setattr(slow, "_USUAL_PACE", pace)
    op = slow.warning_if_slow("gf2_dot", len)
    with warnings.catch_warnings(record=True, action="always") as caught:
        bucket.route_into(bucket.Routed.empty([9], 3), torch.zeros(9, dtype=torch.int64))
        assert not caught
        assert [op(torch.zeros(9)) for _ in range(2)] == [9, 9]
    assert [
        (each.filename, "gf2_dot" in str(each.message), "GPU" in str(each.message)) for each in caught
    ] == [(__file__, True, True)]


def test_the_warning_names_the_function_that_was_called(shortcuts, monkeypatch):
    monkeypatch.setattr(slow, "_SECONDS", -1)
    field = gf2.Field(16)
    with pytest.warns(RuntimeWarning, match=r"^bitwarp\.gf2\.Field\.square takes seconds") as caught:
        field.square(field.tensor([1, 2], "cpu"))
    assert [each.filename for each in caught] == [__file__]
