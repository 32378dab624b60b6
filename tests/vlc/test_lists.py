"""Long lists: their plans, their copies, their headers and their results."""

import struct

import pytest
import torch

from bitwarp import vlc
from bitwarp.ops import plans
from bitwarp.ops.tensors import as_integers
from bitwarp.ops.vlc import headers, lists
from bitwarp.ops.vlc.compress import _run_reference, compress_op
from bitwarp.ops.vlc.contents import NAMES
from bitwarp.ops.vlc.decompress import decompress_op
from bitwarp.reference.vlc import blob as reference
from support import ON_GPU, bits

LAYOUTS = {
    "misaligned": lambda new: new(3 * 7 + 1)[1:].view(3, 7),
    "strided": lambda new: new(3 * 16).view(3, 16)[:, ::2],
    "transposed": lambda new: new(3 * 7).view(3, 7).T,
    "expanded": lambda new: new(5).expand(3, 5),
    "channels last": lambda new: new(2 * 3 * 5 * 3).view(2, 3, 5, 3).permute(0, 3, 1, 2),
    "five dimensions": lambda new: new(48).view(2, 2, 3, 2, 2).permute(4, 2, 0, 1, 3),
    "scalar": lambda new: new(2)[1],
    "empty": lambda new: new(2)[1:1],
}


def random_bits(dtype, device):
    return lambda count: (
        torch.randint(256, (count * dtype.itemsize,), dtype=torch.uint8).to(device).view(dtype)
    )


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_copies_in_common_keep_every_bit(monkeypatch, layout):
    device = "cuda" if ON_GPU else "cpu"  # the fixture would insist on a kernel of ours
    monkeypatch.setattr(lists, "COPIED_AT_ONCE", 1000)
    monkeypatch.setattr(lists, "LARGEST_COPIED_TOGETHER", 500)
    tensors = [LAYOUTS[layout](random_bits(dtype, device)) for _ in range(19) for dtype in NAMES]
    for tensor, copy in zip(tensors, lists.all_aligned(tensors), strict=True):
        assert (copy.dtype, copy.shape, copy.is_contiguous()) == (tensor.dtype, tensor.shape, True)
        assert copy.data_ptr() % 16 == 0
        assert bits(copy) == bits(as_integers(tensor))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_copies_in_common_keep_the_bits_of_nans(layout, dtype):
    device = "cuda" if ON_GPU else "cpu"
    infinity = as_integers(torch.tensor(torch.inf, dtype=dtype, device=device))

    def nans(count):
        return (as_integers(random_bits(dtype, device)(count)) | infinity).view(dtype)

    tensors = [LAYOUTS[layout](nans) for _ in range(19)]
    assert list(map(bits, lists.all_aligned(tensors))) == [bits(as_integers(each)) for each in tensors]


def test_rows_of_one_tensor_give_the_blobs_that_each_would_alone(device):
    rows = [*torch.randn(10, 33, device=device).bfloat16(), torch.arange(5, device=device)]
    blobs = vlc.compress(rows)
    assert [bits(blob) for blob in blobs] == [bits(_run_reference(row, None)) for row in rows]
    results = vlc.decompress(blobs)
    assert all(map(torch.equal, results, rows))
    for each in *blobs, *results:
        assert each.untyped_storage().nbytes() == each.nbytes


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.int64, torch.cfloat])
def test_many_large_pieces(device, dtype):
    values = torch.randint(50, (256 * 131, 1001), device=device).to(dtype)
    values[: 128 * 131] = 0
    for pieces in values.chunk(256), values.T.chunk(256, 1):
        blobs = vlc.compress(pieces)
        assert all(torch.equal(blobs[i], vlc.compress(pieces[i])) for i in range(0, 256, 17))
        assert all(map(torch.equal, vlc.decompress(blobs), pieces))


def test_lists_of_any_length_share_a_plan(monkeypatch):
    monkeypatch.setattr(plans, "_plans", {})
    tensors, blobs = [torch.zeros(9), torch.zeros(3, 3).T] * 50, [torch.zeros(9, dtype=torch.uint8)] * 100
    assert compress_op.plan(tensors, []) is compress_op.plan(tensors[:2], [])
    assert decompress_op.plan(tensors, blobs, [], None) is decompress_op.plan(
        tensors[:2], blobs[:2], [], None
    )


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: None, "be a torch.Tensor"),
        (lambda good: good.to("meta"), "be on"),
        (lambda good: good.to_sparse(), "be a plain dense"),
        (lambda good: torch.nested.nested_tensor([good[0]]), "be a plain dense"),
        (lambda good: good.view([1] * 64 + [-1]), "(have at most|be 1-dimensional)"),
    ],
)
def test_a_warm_list_has_each_tensor_checked(device, spoil, message):
    blob = _run_reference(torch.arange(9, device=device), None)
    for call, name in (vlc.compress, "tensor"), (vlc.decompress, "blob"):
        call([blob, blob])
        with pytest.raises((TypeError, ValueError), match=rf"{name}\['late'\] must {message}"):
            call({"first": blob, "late": spoil(blob)})


def test_headers_are_read_from_blobs_as_they_lie(device):
    tensors = [torch.arange(9, device=device), torch.zeros(9000, device=device)]
    blobs = [_run_reference(each, None) for each in tensors]
    for lay in lambda blob: blob.repeat_interleave(3)[1::3], lambda blob: torch.cat([blob[:3], blob])[3:]:
        assert all(map(torch.equal, vlc.decompress(list(map(lay, blobs))), tensors))
    for size in 0, 20, len(blobs[1]) - 16:
        with pytest.raises(ValueError, match=r"blob\[1\] is cut short"):
            vlc.decompress([blobs[0], blobs[1][:size]])


def test_a_conjugate_late_in_a_long_list_is_resolved(cpu):
    tensors = [torch.randn(3, dtype=torch.cfloat) for _ in range(70)]
    vlc.compress(tensors)
    tensors[-1] = tensors[-1].conj()
    assert plans.kinds_of(tensors) is None
    assert all(map(torch.equal, vlc.decompress(vlc.compress(tensors)), tensors))


def test_new_integers_are_opened_in_their_own_width_alone(device, launches):
    blob = _run_reference(ids := torch.arange(9, device=device), None)
    assert torch.equal(vlc.decompress(blob), ids)
    assert launches["open_stripes"] == 1


def verdict(parse, start, available):
    try:
        return parse(start, available, "blob")
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("shape", [(), (0,), (300,), (5, 60), (2, 3, 50)])
def test_a_known_header_is_judged_as_a_new_one(shape):
    blob = bits(_run_reference(torch.randn(shape), None))
    contents = headers.parse_header(blob, len(blob), "blob")
    cases = [(blob[:size], size) for size in range(len(blob))] + [(blob + bytes(16), len(blob) + 16)]
    for bit in range(8 * contents.header_size):
        damaged = bytearray(blob)
        damaged[bit // 8] ^= 1 << bit % 8
        cases.append((bytes(damaged), len(blob)))
    for size in contents.tables_size - 16, contents.tables_size, len(blob) + 16, 5 << 32 | 48:
        cases.append((contents.describe(size, reference.checksum(contents.describe(size))), size))
        cases.append((blob[:8] + struct.pack("<Q", size) + blob[16:], size))
    for case in cases:
        assert verdict(headers.parse_header, *case) == verdict(headers._check_header, *case)


def test_a_wrong_record_is_named_among_like_blobs(cpu):
    blobs = vlc.compress([torch.zeros(size, dtype=torch.uint8) for size in (70_000, 0, 40_000, 70_000)])
    vlc.decompress(blobs)
    blobs[3][reference.header_size(1) + 16] ^= 8
    with pytest.raises(ValueError, match=r"blob\[3\] is damaged: tile 1 can't end"):
        vlc.decompress(blobs)
