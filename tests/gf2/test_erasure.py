"""Reed-Solomon codes."""

import hashlib
import io
import itertools
import random

import galois
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import gf2
from bitwarp.ops.gf2 import erasure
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


def check_short_stripes(code, data, kept, launches):
    """Against the same bytes as one long stripe. Every third stripe then gets one wrong bit."""
    parity = code.encode(data)
    assert parity.is_contiguous()
    assert torch.equal(parity.movedim(-2, 0).flatten(1), code.encode(data.movedim(-2, 0).flatten(1)))
    shards = torch.cat([data, parity], -2)
    assert torch.equal(code.decode(shards[..., kept, :], kept), data)
    stripes = shards.flatten(0, -3).flatten(1)
    numbers = torch.arange(len(stripes), device=data.device)
    stripes[numbers[::3], -numbers[::3] // 3 % stripes.shape[1]] ^= 0x10
    assert torch.equal(code.verify(shards).flatten(), numbers % 3 > 0)
    assert (launches["rebuild_short_shards"], launches["verify_short_shards"]) == (
        2,
        1 + (len(kept) > code.k),
    )


@pytest.fixture
def few_are_many(monkeypatch):
    monkeypatch.setattr("bitwarp.ops.gf2.short_shards.MANY_STRIPES", 2)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("k", "m", "size", "stripes"),
    [(3, 2, 1, 50), (3, 2, 24, 11), (2, 5, 7, 10), (9, 4, 301, 7), (2, 15, 4, 5), (3, 2, 1316, 2)],
)
def test_short_stripes_are_joined(device, few_are_many, launches, k, m, size, stripes):
    code, data = gf2.ReedSolomon(k, m), random_bytes(2 * stripes * k * size, device).view(2, stripes, k, size)
    check_short_stripes(code, data, list(range(k + m))[:0:-1][: k + size % 2], launches)


@pytest.mark.parametrize(
    "layout", ["misaligned", "gaps", "by shard", "by column", "repeated", "strided", "far apart"]
)
def test_short_stripes_of_any_layout(device, few_are_many, launches, layout):
    data = random_bytes(2000, device).as_strided(
        (9, 3, 8),
        *{
            "misaligned": [(24, 8, 1), 1],
            "gaps": [(100, 12, 1), 4],
            "by shard": [(8, 72, 1)],
            "by column": [(24, 1, 3)],
            "repeated": [(0, 9, 1)],
            "strided": [(48, 16, 2)],
            "far apart": [(1, 9, 27)],
        }[layout],
    )
    check_short_stripes(gf2.ReedSolomon(3, 2), data, [2, 0, 1], launches)


@pytest.mark.parametrize(("k", "size"), [(4, 301), *on_gpu((4, 100), (200, 77))])
def test_transposed_short_stripes_are_read_in_place(device, few_are_many, k, size):
    code, data = gf2.ReedSolomon(k, 2), random_bytes(9 * size * k, device).view(9, size, k).mT
    parity = code.encode(data)
    assert torch.equal(parity, code.encode(data.contiguous()))
    parity[4, 1, -1] ^= 1
    assert code.verify(torch.cat([data.mT, parity.mT], 2).mT).tolist() == [i != 4 for i in range(9)]


def test_short_stripes_with_the_least_shared_memory(device, few_are_many, launches, monkeypatch):
    monkeypatch.setattr("bitwarp.ops.gpu.QUICK", False)
    check_short_stripes(
        gf2.ReedSolomon(13, 1), random_bytes(13 * 90, device).view(30, 13, 3), [*range(1, 14)], launches
    )


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1, 2, 16, 33, 64, 255, 260, 511])
@pytest.mark.parametrize(("k", "m"), [(1, 1), (4, 2), (10, 4), (17, 3), (223, 32), (255, 1), (3, 253)])
def test_many_short_stripes(device, launches, k, m, size):
    stripes = 2049 + (1 << 22) // ((k + m) * size)
    data = torch.randint(256, (stripes, k, size), dtype=torch.uint8, device=device)
    check_short_stripes(gf2.ReedSolomon(k, m), data, random.Random(size).sample(range(k + m), k), launches)


def test_many_losses_and_none(anywhere):
    code, data = gf2.ReedSolomon(6, 5), random_bytes(6 * 16, anywhere).view(16, 6).T
    shards = torch.cat([data, code.encode(data)])
    for indices in torch.arange(10, 4, -1), np.arange(6)[::-1]:
        assert torch.equal(code.decode(shards[indices.tolist()], indices), data)
    assert code.encode(data[:, :0]).shape == (5, 0)
    assert code.decode(data.expand(0, 6, 16), range(6)).shape == (0, 6, 16)


def stripes_of(code, batch, size, device):
    data = torch.randint(256, (*batch, code.k, size), dtype=torch.uint8)
    return torch.cat([data, by_reference(code.encode, data)], -2).to(device)


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [1, 16, 528, 1027, 2053, *on_gpu(1023, 1024, 1028, 1040, 2048, 70_002)])
def test_verify_sees_both_ends_of_a_shard_and_nothing_past_them(device, size):
    code = gf2.ReedSolomon(1, 5, "cauchy")
    shards = random_bytes(3 * 6 * (size + 16), device).view(3, 6, -1)[..., :size]
    shards.copy_(stripes_of(code, [3], size, device))
    shards[0, 3, 0] ^= 0x80
    shards[2, 5, -1] ^= 1
    assert code.verify(shards).tolist() == [False, True, False]


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1600, 2053])
def test_verify_sees_every_byte(device, size):
    code = gf2.ReedSolomon(3, 6)
    shards = stripes_of(code, [1], size, device).repeat(9 * size + 1, 1, 1)
    shards.flatten(1).diagonal().bitwise_xor_(4)
    assert code.verify(shards).tolist() == [False] * (9 * size) + [True]


@pytest.mark.gpu
def test_verify_takes_no_memory_to_speak_of(device):
    shards = torch.zeros(14, 1 << 22, dtype=torch.uint8, device=device)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert gf2.ReedSolomon(10, 4).verify(shards)
    assert torch.cuda.max_memory_allocated() - before < 1 << 16


@pytest.mark.parametrize("seed", range(6))
def test_damage_to_no_more_shards_than_are_spare_is_always_found(anywhere, interpreted, seed):
    pick = random.Random(seed)
    k, m = (pick.randint(1, 3 if interpreted else 40), pick.randint(1, 6 if interpreted else 30))
    code, size = gf2.ReedSolomon(k, m, pick.choice(["vandermonde", "cauchy"])), pick.choice([5, 48, 1100])
    kept = pick.sample(range(k + m), pick.randint(k + 1, k + m))
    whole = stripes_of(code, [2], size, anywhere)
    shards, stripe, column = whole[:, kept], pick.randrange(2), pick.randrange(size)
    assert torch.equal(code.decode(shards, kept), whole[:, :k])
    for row in pick.sample(range(len(kept)), pick.randint(1, len(kept) - k)):
        shards[stripe, row, column] ^= pick.randint(1, 255)
    assert code.verify(shards, indices=kept).tolist() == [stripe != 0, stripe != 1]
    with pytest.raises(ValueError, match=f"shards must agree .* in stripe {stripe}:"):
        code.decode(shards, kept)


@pytest.mark.parametrize("compiled_decode", [False, True])
def test_decode_refuses_damage_wrong_indices_and_another_code(fast_device, compiled_decode):
    code = gf2.ReedSolomon(4, 2)
    decode = (
        torch.compile(code.decode, fullgraph=True, backend="aot_eager") if compiled_decode else code.decode
    )
    shards, numbers = stripes_of(code, [], 8, fast_device), list(range(6))
    damaged = shards.clone()
    damaged[1, 0] ^= 1
    foreign = stripes_of(gf2.ReedSolomon(4, 2, "cauchy"), [], 8, fast_device)
    assert torch.equal(decode(shards, numbers), shards[:4])
    for rows, indices in (damaged, numbers), (foreign, numbers), (shards, [1, 0, 2, 3, 4, 5]):
        with pytest.raises(ValueError, match=r"shards must agree .* in the one stripe"):
            decode(rows, indices)


def test_the_damaged_stripes_are_named(fast_device):
    code = gf2.ReedSolomon(2, 1)
    shards = stripes_of(code, [2, 10], 4, fast_device)
    shards[1, :, 0, 0] ^= 1
    assert code.verify(shards).tolist() == [[True] * 10, [False] * 10]
    with pytest.raises(ValueError, match=r"in stripes \(1, 0\), \(1, 1\), .* \(1, 7\) and 2 more:"):
        code.decode(shards, range(3))


def test_verify_of_one_stripe_of_none_and_with_no_parity(anywhere):
    code = gf2.ReedSolomon(2, 1)
    shards = stripes_of(code, [], 16, anywhere)
    sound = code.verify(shards)
    assert (sound.dtype, sound.device, sound.tolist()) == (torch.bool, shards.device, True)
    assert code.verify(shards[:, :0]).tolist() is True
    assert code.verify(shards.expand(0, 3, 16)).shape == (0,)
    assert gf2.ReedSolomon(3, 0).verify(shards[None]).tolist() == [True]


def test_a_loss_pattern_is_worked_out_once(device, monkeypatch):
    code, shards = gf2.ReedSolomon(2, 1), random_bytes(32, device).view(2, 16)
    first = code.decode(shards, [2, 0])
    monkeypatch.setattr(erasure.reference, "weights", None)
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
        (lambda: CODE.decode(ROWS[[0, 1, 2, 2]], [0, 1, 2, 2]), ValueError, "got 2 more than once"),
        (lambda: CODE.verify(ROWS), ValueError, r"shards must have shape \(..., 5, size\).* got \(3, 8\)"),
        (lambda: CODE.verify(ROWS.int()), TypeError, "shards must have dtype torch.uint8"),
        (lambda: CODE.verify(ROWS, indices=[0, 1, 4]), ValueError, "more than k = 3 shards, as any k agree"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_an_array_of_indices_is_not_frozen_into_a_graph(device):
    code, shards = gf2.ReedSolomon(2, 1), torch.ones(2, 8, dtype=torch.uint8, device=device)
    assert torch.equal(code.decode(shards, torch.tensor([0, 1])), shards)
    with (
        torch.cuda.graph(torch.cuda.CUDAGraph()),
        pytest.raises(ValueError, match="indices must not be an array"),
    ):
        code.decode(shards, torch.tensor([0, 1]))
