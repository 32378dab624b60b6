"""Decoding stripes that each lost other shards."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import Status, gf2
from bitwarp.ops.gf2 import stripes
from support import by_reference, misaligned, on_gpu

CODE = gf2.ReedSolomon(3, 2)


@pytest.fixture(params=["by recipes", "as short stripes"])
def both_ways(request, monkeypatch):
    monkeypatch.setattr(stripes, "OWN_STRIPES", 1 << 62 if request.param == "by recipes" else 1)


def damaged(code, batch, rows, size, device):
    """The data, some of each stripe's shards in any order, and their numbers."""
    data = torch.randint(256, (*batch, code.k, size), dtype=torch.uint8)
    indices = torch.rand(*batch, code.k + code.m).topk(rows).indices
    shards = torch.cat([data, by_reference(code.encode, data)], -2).take_along_dim(indices[..., None], -2)
    return data.to(device), shards.to(device), indices.to(device)


@pytest.mark.parametrize("matrix", ["vandermonde", "cauchy"])
@pytest.mark.parametrize(
    ("k", "m", "rows"), [(1, 0, 1), (3, 2, 3), (5, 9, 10), *on_gpu((128, 128, 140), (255, 1, 256))]
)
def test_each_stripe_comes_back(anywhere, both_ways, matrix, k, m, rows):
    code = gf2.ReedSolomon(k, m, matrix)
    data, shards, indices = damaged(code, [2], rows, 19, anywhere)
    assert torch.equal(code.decode(shards, indices), data)


@given(st.data())
def test_any_batch_and_layout(device, both_ways, draw):
    most = 20 if device.type == "cuda" else 3
    k, m = draw.draw(st.integers(1, most)), draw.draw(st.integers(0, most))
    batch, size = (
        draw.draw(st.sampled_from([(1,), (2, 1), (most,)])),
        draw.draw(st.sampled_from([1, 32, 1100])),
    )
    code = gf2.ReedSolomon(k, m)
    data, shards, indices = damaged(code, batch, draw.draw(st.integers(k, k + m)), size, device)
    out = misaligned(torch.empty_like(data))
    assert code.decode_into(out, misaligned(shards), indices.byte().mT.contiguous().mT) == Status.OK
    assert torch.equal(out, data)
    assert torch.equal(code.decode(shards, indices.cpu().numpy()), data)


@pytest.mark.sanitize
@pytest.mark.racy
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([0, 1, 5], "from 0 to 4"),
        ([-1, 1, 2], "from 0 to 4"),
        ([256, 1, 2], "from 0 to 4"),
        ([4, 1, 4], "each shard once"),
    ],
)
@pytest.mark.parametrize("size", [0, 9])
def test_an_impossible_index_is_refused_by_its_stripe(anywhere, both_ways, bad, message, size):
    data, shards, indices = damaged(CODE, [3], 3, size, anywhere)
    indices[1] = torch.tensor(bad)
    assert CODE.decode_into(data, shards, indices) == Status.BAD_DATA
    with pytest.raises(ValueError, match=f"{message}.* in stripe 1$"):
        CODE.decode(shards, indices)


@pytest.mark.parametrize("row", [0, 3])
def test_spare_shards_show_damage(anywhere, both_ways, row):
    data, shards, indices = damaged(CODE, [3], 4, 9, anywhere)
    shards[2, row, 8] ^= 1
    assert CODE.decode_into(data, shards, indices) == Status.BAD_DATA
    with pytest.raises(ValueError, match=r"shards must agree .* in stripe 2:"):
        CODE.decode(shards, indices)


def check_short_stripes(code, count, rows, size, device, launches):
    """The last stripe's last byte is then damaged, and then all its indices are the same."""
    data = torch.randint(256, (count, code.k, size), dtype=torch.uint8, device=device)
    indices = torch.rand(count, code.k + code.m, device=device).topk(rows).indices
    parity = code.encode(data.transpose(0, 1).flatten(1)).view(code.m, count, size).transpose(0, 1)
    shards = torch.cat([data, parity], 1).take_along_dim(indices[..., None], 1)
    assert torch.equal(code.decode(shards, indices), data)
    assert (launches["decode_short_stripes"], launches["write_recipes"]) == (1, 0)
    if rows > code.k:
        shards[-1, -1, -1] ^= 0x80
        with pytest.raises(ValueError, match=f"shards must agree .* in stripe {count - 1}:"):
            code.decode(shards, indices)
    indices[-1], out = code.k + code.m - 1, torch.empty_like(data)
    assert code.decode_into(out, shards, indices) == (Status.BAD_DATA if rows > 1 else Status.OK)
    assert torch.equal(out[:-1], data[:-1])


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("k", "m", "rows", "size", "count"),
    [(4, 2, 4, 100, 130), (2, 1, 3, 1, 300), (3, 7, 9, 20, 128), (33, 3, 34, 3, 128)],
)
def test_short_stripes_need_no_recipes(device, launches, k, m, rows, size, count):
    check_short_stripes(gf2.ReedSolomon(k, m), count, rows, size, device, launches)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1, 8, 12, 33, 100, 511, 1540])
@pytest.mark.parametrize(
    ("k", "m", "rows"),
    [(1, 1, 1), (4, 2, 4), (10, 4, 12), (223, 32, 223), (256, 0, 256), (128, 128, 256), (3, 253, 7)],
)
def test_many_short_stripes(device, launches, k, m, rows, size):
    code = gf2.ReedSolomon(k, m, "cauchy" if size % 2 else "vandermonde")
    check_short_stripes(code, 129 + (1 << 22) // ((k + m) * size), rows, size, device, launches)


def test_no_stripes_and_no_bytes(anywhere, both_ways):
    for batch, size in ([0], 9), ([2], 0):
        data, shards, indices = damaged(CODE, batch, 4, size, anywhere)
        assert CODE.decode(shards, indices).shape == data.shape


SHARDS, INDICES = torch.zeros(2, 3, 8, dtype=torch.uint8), torch.arange(3).repeat(2, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: CODE.decode(SHARDS, INDICES[:1]),
            ValueError,
            r"a number for each row .* got shape \(1, 3\)",
        ),
        (lambda: CODE.decode(SHARDS[:, :2], INDICES[:, :2]), ValueError, "from 3 to 5 shards, got 2"),
        (lambda: CODE.decode(SHARDS, INDICES.float()), TypeError, "indices must have dtype"),
        (lambda: CODE.decode_into(SHARDS[0], SHARDS, INDICES), ValueError, "out must have shape"),
        (lambda: CODE.decode_into(SHARDS, SHARDS, INDICES), ValueError, "out must not share memory"),
        (
            lambda: CODE.decode_into(SHARDS + 0, SHARDS, [0, 1, 2]),
            TypeError,
            "indices must be a torch.Tensor",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_calls_that_take_one_list_say_where_several_go():
    code, shards = gf2.ReedSolomon(1, 1), torch.zeros(3, 2, 5, dtype=torch.uint8)
    own = torch.arange(2).expand(3, 2)
    for call in lambda: code.verify(shards, indices=own), lambda: code.decode(shards, own.tolist()):
        with pytest.raises(
            TypeError, match=r"one list for all stripes.*as a tensor, to decode or decode_into"
        ):
            call()
    with pytest.raises(ValueError, match=r"so shape \(3, 2\), got shape \(1, 2\)"):
        code.decode(shards, own[:1])
