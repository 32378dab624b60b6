"""Our own blobs, cut short, flipped and rewritten. None may give wrong data or stray out of bounds."""

import functools
import gzip
import random
import struct

import pytest
import torch

import version1
from bitwarp import Status, vlc
from bitwarp.ops.vlc import decompress, headers
from bitwarp.ops.vlc.unpacking import Unpacker
from bitwarp.reference.vlc import blob as reference
from bitwarp.reference.vlc.head import pad
from bitwarp.reference.vlc.scheme import Scheme
from blob_kinds import KINDS, make, reference_blob
from support import ON_GPU, bits, byte_tensor, on_gpu

HEADER = 80  # for one or two dimensions
GUARD = 64


def forbid_results(monkeypatch):
    """The interpreter makes empty tensors of its own."""
    new = torch.Tensor.new_empty
    monkeypatch.setattr(
        torch.Tensor,
        "new_empty",
        lambda x, size, **k: pytest.fail("allocated") if size else new(x, size, **k),
    )
    monkeypatch.setattr(headers, "new_tensor", lambda *args: pytest.fail("allocated"))


@functools.cache
def sample(kind):
    """A tensor, its base, and its blob."""
    name, base = kind.removeprefix("v1 "), None
    if name in KINDS:
        tensor, base = make(name, 1500)
    elif name == "patched":
        tensor = torch.zeros(16_400, dtype=torch.int16)
        tensor[[16, 17, 29]] = 999
    else:
        generator = torch.Generator().manual_seed(1)
        gaussian = torch.randn(300, generator=generator)
        noise = torch.randint(256, (40,), dtype=torch.uint8, generator=generator)
        tensor = {
            "coded": (gaussian * 3).char(),
            "float64": gaussian[:100].double(),
            "constant and stored": torch.cat([torch.zeros(32768, dtype=torch.uint8), noise]),
            "whole": (torch.rand(32768, generator=generator) ** 20 * 9 + 1).byte(),
            "empty": gaussian[:0],
        }[name]
    return tensor, base, version1.compress(tensor) if name != kind else reference_blob(tensor, base)


OF_BOTH = ["coded", "bfloat16", "float64", "constant and stored", "whole", "empty"]
SAMPLES = [
    *OF_BOTH,
    *(f"v1 {kind}" for kind in OF_BOTH),
    "patched",
    "pruned",
    "moved",
    "widened-float16",
]
every_sample = pytest.mark.parametrize("kind", SAMPLES)


def flip(blob, bit):
    return (int.from_bytes(blob, "little") ^ 1 << bit).to_bytes(len(blob), "little")


def reseal(blob, sound):
    """Make the checksums right again, as a faulty writer would. `sound` is the blob before the damage."""
    blob, (contents, _) = bytearray(blob), reference.read_header(sound, len(sound))
    blob[16:24] = bytes(8)
    seal = reference.checksum(bytes(blob[: contents.header_size]))
    struct.pack_into("<Q", blob, 16, seal)
    records = range(contents.header_size, len(blob), contents.record_size)[: contents.tiles]
    start, raws = contents.tables_size, [b""] * len(records)
    if contents.version == 2 and records:
        assert contents.stripes == 1
        record = bytes(blob[records[-1] + contents.record_size :][:16])
        scheme = Scheme.read(contents.width, record, b"")
        seal = reference.seal_of(contents, record, blob[start : (start := start + 128 * len(scheme.codes))])
        sizes = [len(scheme.raw) * pad(contents.count(tile)) for tile in range(contents.tiles)]
        raws = [blob[start : (start := start + size)] for size in sizes]
    for at, raw in zip(records, raws, strict=True):
        place, _, base_sum = struct.unpack("<3Q", blob[at : at + contents.record_size].ljust(24, b"\0"))
        data = raw + blob[start : (start := place % 2**48)]
        struct.pack_into("<Q", blob, at + 8, reference.tile_checksum(bytes(data), place, seal, base_sum))
    return bytes(blob)


def on(device, base):
    return None if base is None else base.to(device)


def decompress_between_guards(blob, kind, device):
    """The status, and the bytes written."""
    like, base, _ = sample(kind)
    buffer = torch.full((GUARD + like.nbytes + GUARD,), 7, dtype=torch.uint8, device=device)
    out = buffer[GUARD:-GUARD].view(like.dtype)
    status = vlc.decompress_into(out, byte_tensor(blob, device), base=on(device, base))
    written = bits(buffer)
    assert written[:GUARD] == written[-GUARD:] == bytes([7] * GUARD)
    return Status(int(status)), written[GUARD:-GUARD]


@every_sample
def test_any_flipped_bit_is_caught(anywhere, kind, interpreted):
    _, base, blob = sample(kind)
    places = random.Random(0).sample(range(8 * len(blob)), 8 * len(blob))
    for bit in places[: 1 if interpreted else 60] + [*range(0, 8 * min(len(blob), 256), 13)] * (
        not interpreted
    ):
        if not interpreted:
            with pytest.raises(ValueError, match=r"^blob (is|has) "):
                vlc.decompress(byte_tensor(flip(blob, bit), anywhere), base=on(anywhere, base))
        assert decompress_between_guards(flip(blob, bit), kind, anywhere)[0] == Status.BAD_DATA


@every_sample
def test_any_cut_is_caught(anywhere, kind, interpreted):
    tensor, base, blob = sample(kind)
    assert decompress_between_guards(blob, kind, anywhere) == (Status.OK, bits(tensor))
    for size in range(len(blob) - 1, -1, -1333 if interpreted else -4 - len(blob) // 40):
        with pytest.raises(ValueError, match="blob is cut short"):
            vlc.decompress(byte_tensor(blob[:size], anywhere), base=on(anywhere, base))
        assert decompress_between_guards(blob[:size], kind, anywhere)[0] == Status.BAD_DATA


@pytest.mark.parametrize(
    "kind", [k if k in ("coded", "v1 coded", "pruned") else on_gpu(k)[0] for k in SAMPLES if "empty" not in k]
)
@pytest.mark.sanitize
def test_kernels_and_reference_agree_on_resealed_damage(device, kind):
    """With the checksums right, the bounds checks and the decoder's own are all that is left."""
    (_, base, blob), generator = sample(kind), random.Random(0)
    assert reseal(blob, blob) == blob
    records = reference.read_header(blob, len(blob))[0].header_size
    for _ in range(3 if not ON_GPU else 120):
        damaged = bytearray(blob)
        at = generator.randrange(
            *generator.choice([(80, len(blob)), (records, min(records + 64, len(blob)))])
        )
        damaged[at] = generator.choice(
            [0, 255, damaged[at] ^ 1 << generator.randrange(8), generator.randrange(256)]
        )
        damaged = reseal(damaged, blob)
        status, written = decompress_between_guards(damaged, kind, device)
        try:
            expected = Status.OK, reference.decompress(damaged, b"" if base is None else bits(base))
        except reference.BlobError:
            expected = Status.BAD_DATA, written
        assert (status, written) == expected, at


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({24: 2**60, 64: 2**60}, "can't hold the 1152921504606846976 of shape"),
        ({24: 2**33, 64: 2**33}, "can't hold"),
        ({64: 2**40}, r"300 bytes are not a torch.int8 tensor of shape \(1099511627776,\)"),
        ({64: 2**64 - 1}, "can't hold"),
        ({8: 2**62}, "is cut short: it has .* of its 4611686018427387904 bytes"),
        ({32: int.from_bytes(b"load", "little")}, "holds the dtype 'load'"),
        ({0: int.from_bytes(b"BWVC\3\0\1\1", "little")}, "has format version 3"),
        ({0: int.from_bytes(b"BWVC\2\0\0\1", "little")}, "can't hold"),
        ({56: 2 << 56}, "is invalid"),
    ],
)
def test_absurd_headers_are_refused_before_anything_is_allocated(fields, message, monkeypatch):
    blob = bytearray(sound := sample("coded")[2])
    for offset, value in fields.items():
        struct.pack_into("<Q", blob, offset, value)
    forbid_results(monkeypatch)
    with pytest.raises(ValueError, match=message):
        vlc.decompress(byte_tensor(reseal(blob, sound), "cuda" if ON_GPU else "cpu"))


@pytest.mark.sanitize
@pytest.mark.parametrize(("write", "start", "end"), [(version1.compress, 0, 208), (reference_blob, 112, 240)])
def test_one_blobs_code_on_anothers_tiles(anywhere, write, start, end):
    symbols = torch.arange(1, 5, dtype=torch.uint8).repeat(100)
    first, second = write(symbols), write(symbols.flip(0) + 10)
    assert len(first) == len(second)
    with pytest.raises(ValueError, match="blob is damaged"):
        vlc.decompress(byte_tensor(second[:start] + first[start:end] + second[end:], anywhere))


def test_foreign_and_overlong_blobs():
    with pytest.raises(ValueError, match="blob is not a bitwarp blob"):
        vlc.decompress(byte_tensor(gzip.compress(bytes(999)), "cpu"))
    with pytest.raises(ValueError, match="blob must end after its 80 bytes, got 160"):
        vlc.decompress(byte_tensor(sample("empty")[2] * 2, "cpu"))


def test_the_damaged_one_of_many_is_named(anywhere):
    blob = sample("constant and stored")[2]
    blobs = {"a": byte_tensor(blob, anywhere), "b": byte_tensor(flip(blob, 8 * len(blob) - 1), anywhere)}
    with pytest.raises(ValueError, match=r"blob\['b'\] is damaged"):
        vlc.decompress(blobs)


def test_naming_the_damaged_one_decodes_nothing_again(fast_device, monkeypatch):
    count, calls = 5000 if ON_GPU else 50, []  # on a GPU, several launches for each width
    blobs = vlc.compress(
        [torch.ones(9, dtype=[torch.half, torch.int8][i % 2], device=fast_device) for i in range(count)]
    )
    vlc.decompress(blobs)  # a first call also rehearses, which would be counted
    for i in count - 3, count - 2:
        blobs[i][-1] ^= 1
    owner, name = (Unpacker, "whole") if ON_GPU else (decompress, "_run_reference")
    step = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(1) or step(*args, **kwargs))
    with pytest.raises(ValueError, match=rf"blob\[{count - 3}\] is damaged"):
        vlc.decompress(blobs)
    assert len(calls) == (4 if ON_GPU else count - 2)


def with_zeroed_records(size, blob_size):
    """A blob whose header is sound, and claims `size` bytes."""
    contents = reference.contents_with("uint8", (size,), 1, size)
    header = contents.describe(blob_size, reference.checksum(contents.describe(blob_size)))
    return byte_tensor(header.ljust(blob_size, b"\0"), "cuda" if ON_GPU else "cpu")


@pytest.mark.parametrize("size", [300, 0])
def test_a_blob_with_no_room_for_its_scheme_or_with_bytes_after_no_data(size, monkeypatch):
    blob = with_zeroed_records(size, HEADER + 16)
    forbid_results(monkeypatch)
    with pytest.raises(ValueError, match=f"blob is invalid: 96 bytes can't hold the {size} of"):
        vlc.decompress(blob)


def test_a_large_claim_over_zeroed_records_is_refused_before_anything_is_allocated(monkeypatch):
    blob = with_zeroed_records(4 << 30, HEADER + (4 << 20))
    forbid_results(monkeypatch)
    with pytest.raises(ValueError, match="blob is damaged: tile 0 can't end at byte 0"):
        vlc.decompress(blob)


def test_a_lack_of_memory_is_blamed_only_if_the_records_are_sound(cpu, monkeypatch):
    def no_memory(*args, **kwargs):
        raise torch.OutOfMemoryError

    sound, damaged = byte_tensor(sample("bfloat16")[2], cpu), with_zeroed_records(1 << 20, 1 << 19)
    monkeypatch.setattr(torch.Tensor, "new_empty", no_memory)
    monkeypatch.setattr(headers, "new_tensor", no_memory)
    with pytest.raises(ValueError, match="blob is damaged: tile 0"):
        vlc.decompress(damaged)
    with pytest.raises(torch.OutOfMemoryError):
        vlc.decompress(sound)


@pytest.mark.parametrize("tile", range(3))
def test_each_wrong_record_is_named(cpu, tile):
    blob = vlc.compress(zeros := torch.zeros(70_000, dtype=torch.uint8))
    assert torch.equal(vlc.decompress(blob), zeros)
    (end,) = struct.unpack_from("<q", bits(blob), HEADER + 16 * tile)
    for wrong in 16, end + 8, end + 32784, 0, 2**48 - 16:
        blob[HEADER + 16 * tile :][:8] = torch.tensor([wrong]).view(torch.uint8)
        with pytest.raises(ValueError, match=f"tile {tile} can't end at byte {wrong}"):
            vlc.decompress(blob)


def test_max_bytes_limits_all_the_blobs_together(cpu, monkeypatch):
    tensors = [torch.zeros(1000), torch.zeros(9, dtype=torch.uint8)]
    blobs = vlc.compress(tensors)
    assert all(map(torch.equal, vlc.decompress(blobs, max_bytes=4009), tensors))
    forbid_results(monkeypatch)
    for out in None, tensors:
        with pytest.raises(ValueError, match="4,009 bytes, which is more than max_bytes = 4,008"):
            vlc.decompress(blobs, out=out, max_bytes=4008)


def test_checksum_keys_are_odd_and_distinct_so_two_flips_never_cancel():
    keys = {reference.key(index) for index in range(1 << 16)}
    assert len(keys) == 1 << 16
    assert all(key % 2 == 1 and key < 2**32 for key in keys)
