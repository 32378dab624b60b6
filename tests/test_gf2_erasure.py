"""Reed-Solomon codes."""

import hashlib
import io
import itertools

import galois
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import gf2
from bitwarp.ops.gf2 import _erasure
from support import bits, by_reference, byte_tensor, on_gpu, random_bytes

each_matrix = pytest.mark.parametrize("matrix", ["vandermonde", "cauchy"])

# Data shard i is the SHA-256 of the byte i. These start the SHA-256 of the parity, as made by
# klauspost/reedsolomon 1.9.13 with its defaults, and by ISA-L 2.30 with `gf_gen_cauchy1_matrix`.
OTHERS = {
    (1, 1): ("1406e05881e29936", "1406e05881e29936"),
    (2, 3): ("2874aa1a7df27f93", "492847a95d977554"),
    (10, 4): ("5c927e19cf9f07c3", "0a90ceaa806f1fa5"),
    (17, 3): ("fa6eb7822b24b8a3", "e69c48a71e122e89"),
    (100, 156): ("af6267dc36ba6d0e", "b8581f7fc6d4fc80"),
    (255, 1): ("8d4047c9984cabdc", "a33ac573eb1986fd"),
}


@each_matrix
@pytest.mark.parametrize(("k", "m"), OTHERS)
def test_the_shards_are_those_of_klauspost_and_of_isa_l(fast_device, matrix, k, m):
    data = byte_tensor(b"".join(hashlib.sha256(bytes([i])).digest() for i in range(k)), fast_device).view(
        k, 32
    )
    code = gf2.ReedSolomon(k, m, matrix)
    parity = code.encode(data)
    assert hashlib.sha256(bits(parity)).hexdigest()[:16] == OTHERS[k, m][matrix == "cauchy"]
    assert torch.equal(code.decode(torch.cat([data, parity])[m:], range(m, k + m)), data)


def test_the_matrices_are_as_defined(cpu):
    points = galois.GF(256, irreducible_poly=0x11D, compile="python-calculate").Range(0, 9)
    powers, identity = points[:, None] ** np.arange(5), torch.eye(5, dtype=torch.uint8)
    vandermonde, cauchy = powers[5:] @ np.linalg.inv(powers[:5]), np.reciprocal(points[5:, None] + points[:5])
    assert gf2.ReedSolomon(5, 4).encode(identity).tolist() == vandermonde.tolist()
    assert gf2.ReedSolomon(5, 4, "cauchy").encode(identity).tolist() == cauchy.tolist()


@each_matrix
def test_any_k_shards_in_any_order(fast_device, matrix):
    code, data = gf2.ReedSolomon(3, 3, matrix), random_bytes(3 * 7, fast_device).view(3, 7)
    shards = torch.cat([data, code.encode(data)])
    for count in 3, 4:
        for indices in itertools.permutations(range(6), count):
            assert torch.equal(code.decode(shards[list(indices)], indices), data)


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [1, 16, 1027, 1040, 2053, *on_gpu(1023, 1024, 1028, 2048, 70_002)])
def test_any_length(device, size):
    code, data = gf2.ReedSolomon(2, 5), random_bytes(2 * size, device).view(2, size)
    parity = code.encode(data)
    assert torch.equal(parity.cpu(), by_reference(code.encode, data))
    assert torch.equal(code.decode(torch.stack([parity[4], data[0]]), [6, 0]), data)


@given(st.data())
def test_batches_of_any_alignment(device, data):
    most = 12 if device.type == "cuda" else 2
    k, m, start, gap = (data.draw(st.integers(*ends)) for ends in [(1, most), (0, most), (0, 16), (0, 3)])
    batch, size = data.draw(st.sampled_from([(), (2,), (1, 2)])), data.draw(st.sampled_from([32, 1100, 1104]))
    code = gf2.ReedSolomon(k, m, data.draw(st.sampled_from(["vandermonde", "cauchy"])))

    def placed(rows):
        return rows.new_empty(*rows.shape[:-1], start + size + gap)[..., start : start + size].copy_(rows)

    stripes = torch.randint(256, (*batch, k, size), dtype=torch.uint8, device=device)
    parity = code.encode(placed(stripes))
    assert torch.equal(parity.cpu(), by_reference(code.encode, stripes))
    kept = data.draw(st.permutations(range(k + m)))[: data.draw(st.integers(k, k + m))]
    assert torch.equal(code.decode(placed(torch.cat([stripes, parity], -2)[..., kept, :]), kept), stripes)


def test_many_losses_and_none(anywhere):
    code, data = gf2.ReedSolomon(6, 5), random_bytes(6 * 16, anywhere).view(16, 6).T
    shards = torch.cat([data, code.encode(data)])
    for indices in torch.arange(10, 4, -1), np.arange(6)[::-1]:
        assert torch.equal(code.decode(shards[indices.tolist()], indices), data)
    assert code.encode(data[:, :0]).shape == (5, 0)
    assert code.decode(data.expand(0, 6, 16), range(6)).shape == (0, 6, 16)


def test_a_loss_pattern_is_worked_out_once(device, monkeypatch):
    code, shards = gf2.ReedSolomon(2, 1), random_bytes(32, device).view(2, 16)
    first = code.decode(shards, [2, 0])
    monkeypatch.setattr(_erasure.reference, "weights", None)
    assert torch.equal(code.decode(shards, [2, 0]), first)


def test_compiled_code_takes_any_loss_pattern(fast_device):
    code, data = gf2.ReedSolomon(2, 6), random_bytes(8, fast_device).view(2, 4)
    shards, decode = (
        torch.cat([data, code.encode(data)]),
        torch.compile(code.decode, fullgraph=True, backend="eager"),
    )
    for indices in map(list, itertools.permutations(range(8), 2)):
        assert torch.equal(decode(shards[indices], indices), data)


def test_a_code_can_be_saved():
    torch.save(gf2.ReedSolomon(np.int64(10), 4, "cauchy"), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())) == gf2.ReedSolomon(10, 4, "cauchy")


CODE, ROWS = gf2.ReedSolomon(3, 2), torch.zeros(3, 8, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gf2.ReedSolomon(200, 57), ValueError, r"k \+ m must be at most 256, got 200 \+ 57"),
        (lambda: gf2.ReedSolomon(0, 1), ValueError, "k must be from 1"),
        (lambda: gf2.ReedSolomon(1, -1), ValueError, "m must be from 0"),
        (lambda: gf2.ReedSolomon(1, 1, "par2"), ValueError, "matrix must be one of 'vandermonde', 'cauchy'"),
        (lambda: CODE.encode(ROWS[:2]), ValueError, r"data must have shape \(..., 3, size\).* got \(2, 8\)"),
        (lambda: CODE.encode(ROWS[0]), ValueError, "data must have shape"),
        (lambda: CODE.encode(ROWS.int()), TypeError, "data must have dtype torch.uint8"),
        (lambda: CODE.decode(ROWS[:2], [0, 1]), ValueError, "at least k = 3 shards, got 2"),
        (lambda: CODE.decode(ROWS, [4, 1, 4]), ValueError, "each shard once, got 4 more than once"),
        (lambda: CODE.decode(ROWS, [0, 1, 5]), ValueError, "each of indices must be from 0 to 4, got 5"),
        (lambda: CODE.decode(ROWS, [0, 1, -1]), ValueError, "each of indices must be from 0 to 4, got -1"),
        (lambda: CODE.decode(ROWS, [0, 1, 2, 3]), ValueError, "a row for each of the indices"),
        (lambda: CODE.decode(ROWS, torch.ones(3, dtype=torch.bool)), TypeError, "must be an int, got bool"),
        (lambda: CODE.decode(ROWS, {0, 1, 2}), TypeError, "got a set, which has no order"),
        (lambda: CODE.decode(ROWS, 3), TypeError, "indices must be iterable"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
