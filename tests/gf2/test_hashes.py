import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bitwarp import gf2
from bitwarp.ops.gf2.hash import group_parts
from bitwarp.reference.gf2 import hashes as reference
from support import bits, byte_tensor, data_file, misaligned, random_bytes

both_hashes = pytest.mark.parametrize("kind", ["ghash", "polyval"])


@both_hashes
def test_rfc_8452(anywhere, kind):
    vector = json.loads(data_file("gf/rfc8452_ghash_polyval.json").read_text())[kind]
    key, message = (
        byte_tensor(bytes.fromhex(text), anywhere) for text in (vector["H"], vector["X_1"] + vector["X_2"])
    )
    assert bits(getattr(gf2, kind)(key, message)).hex() == vector[f"{kind.upper()}_RESULT"]


def test_nist_gcm(anywhere, interpreted):
    vectors = json.loads(data_file("gf/nist_gcm_ghash.json").read_text())
    for vector in vectors[-1:] if interpreted else vectors:
        key, aad, text = (bytes.fromhex(vector[name]) for name in ("H", "aad", "ct"))
        lengths = (8 * len(aad) << 64 | 8 * len(text)).to_bytes(16, "big")
        assert (
            bits(gf2.ghash(*(byte_tensor(data, anywhere) for data in (key, aad, text, lengths)))).hex()
            == vector["ghash"]
        )


@both_hashes
@given(key=st.binary(min_size=16, max_size=16), parts=st.lists(st.binary(max_size=40), max_size=2))
def test_parts_are_padded_and_chained(fast_device, kind, key, parts):
    padded = b"".join(part + bytes(-len(part) % 16) for part in [key, *parts])
    hash_, packed_key = getattr(gf2, kind), byte_tensor(key, fast_device)
    result = hash_(
        packed_key, *(byte_tensor(part, fast_device) for part in parts), state=hash_(packed_key, packed_key)
    )
    assert bits(result) == getattr(reference, kind)(key, padded)


@pytest.mark.parametrize("long_part", [1, 1 << 20])
def test_small_parts_are_hashed_together(fast_device, monkeypatch, long_part):
    monkeypatch.setattr("bitwarp.ops.gf2.hash.LONG_PART", long_part)
    monkeypatch.setattr("bitwarp.ops.gf2.hash.JOINED_MESSAGE", 154)
    monkeypatch.setattr("bitwarp.ops.gf2.hash.JOINED_PARTS", 64)
    key, *parts = random_bytes(171, fast_device).split([16, 5, 0, 32, 27, 1, 33, 0, 16, 41])
    assert list(map(len, group_parts(parts))) == [4, 1, 1, 2, 1]
    assert len(group_parts(parts[1:])) == 1
    padded = b"".join(bits(part) + bytes(-len(part) % 16) for part in parts)
    assert bits(gf2.ghash(key, *parts)) == reference.ghash(bits(key), padded)


@both_hashes
def test_one_block_after_a_state(device, kind):
    key, state, block = random_bytes(49, device)[1:].view(16, 3).T
    hashed = getattr(gf2, kind)(key, block, state=state)
    assert bits(hashed) == getattr(reference, kind)(bits(key), bits(block), bits(state))


@pytest.mark.gpu
@both_hashes
def test_long_message(device, both_paths, kind):
    key, message = random_bytes(16, device), misaligned(random_bytes(1_000_003, device))
    hash_ = getattr(gf2, kind)
    assert bits(hash_(key, message)) == getattr(reference, kind)(bits(key), bits(message))
    longer = random_bytes(1 << 28, device)
    assert torch.equal(hash_(key, longer), hash_(key, *longer.split(16 * 3_000_001)))
