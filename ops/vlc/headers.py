"""Reading and checking blobs' headers and records on the host."""

import functools
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from bitwarp.ops.mailbox import mailbox
from bitwarp.ops.memory import new_tensor
from bitwarp.ops.private import reinterpreted
from bitwarp.ops.tensors import joined
from bitwarp.ops.vlc.contents import DTYPES, order_of, widths_of
from bitwarp.reference.vlc.blob import FIXED, MAX_HEADER_SIZE, VERSION, BlobError, Contents, key, read_header
from bitwarp.reference.vlc.head import pad
from bitwarp.reference.vlc.stream import TILE
from bitwarp.triton_kernels.vlc.format import PATCHES_BIT

_MOST_BY_CODING = 8  # times a blob's size, at one bit a byte. Only what is constant or masked holds more
_SIZES = struct.Struct("<7xBQQ")  # a header's number of dimensions, the blob's size, and the checksum
_LOW_KEY, _HIGH_KEY = key(2), key(3)  # of the size's two words, in that checksum
_MOST_KNOWN = 1024

_known: dict[tuple, Contents] = {}


def read_headers(blobs: Sequence[Tensor], names: Sequence[str], plain: bool = False) -> list[Contents]:
    """Each blob's checked header, in one sync. A plan may ask for the `plain` way, past the dispatcher."""
    if plain and len(blobs) == 1 and (blob := blobs[0]).is_cuda and blob.is_contiguous():
        available = blob.numel()
        with mailbox(blob, MAX_HEADER_SIZE // 8) as box:
            start = box.fetch(blob, min(available, MAX_HEADER_SIZE))
        return [parse_header(start, available, names[0])]
    if blobs and blobs[0].is_meta:
        raise ValueError(f"{names[0]} must have values, got a tensor on the meta device")
    sizes = list(map(Tensor.numel, blobs))
    starts = _fetch(blobs, [size if size < MAX_HEADER_SIZE else MAX_HEADER_SIZE for size in sizes], plain)
    return list(map(parse_header, starts, sizes, names))


def parse_header(start: bytes, available: int, name: str) -> Contents:
    """`read_header` for a blob of exactly `available` bytes, which must hold a tensor that torch can make.

    The headers of like tensors differ only in the blob's size, and in its terms of the checksum. So the rest
    is checked once, and then known.
    """
    if len(start) < FIXED.size:
        return _check_header(start, available, name)
    dimensions, size, total = _SIZES.unpack_from(start)
    total -= (size & 0xFFFFFFFF) * _LOW_KEY + (size >> 32) * _HIGH_KEY
    rest = start[:8], start[_SIZES.size : FIXED.size + (8 * dimensions + 15 & -16)], total % 2**64
    contents = _known.get(rest)
    if contents is None or not contents.tables_size <= size == available:
        contents = _check_header(start, available, name)
        if contents.version == VERSION and contents.size:  # others have more to check
            if len(_known) >= _MOST_KNOWN:
                _known.clear()
            _known[rest] = contents
    return contents


def _check_header(start: bytes, available: int, name: str) -> Contents:
    try:
        contents, blob_size = read_header(start, available)
    except BlobError as error:
        raise ValueError(f"{name} {error}") from None
    if blob_size < available:
        raise ValueError(f"{name} must end after its {blob_size} bytes, got {available}")
    dtype_name, shape, width, size, order = contents[:5]
    if (dtype := DTYPES.get(dtype_name)) is None:
        raise ValueError(f"{name} holds the dtype {dtype_name!r}, which this version of torch doesn't have")
    if (
        size != math.prod(shape) * dtype.itemsize
        or width not in widths_of(dtype)
        or (order and order != order_of(dtype))
    ):
        raise ValueError(f"{name} is invalid: {size} bytes are not a {dtype} tensor of shape {shape}")
    return contents


def check_base(contents: Contents, base: Tensor | None, name: str) -> None:
    if base is None:
        if contents.order:
            raise ValueError(f"base must be given, as {name} was compressed against one")
    elif not contents.order:
        raise ValueError(f"base must be None, as {name} was compressed without one")
    elif (base.dtype, base.shape) != (dtype := DTYPES[contents.dtype_name], contents.shape):
        got = f"{base.dtype} of shape {tuple(base.shape)}"
        raise ValueError(f"base must be {dtype} of shape {contents.shape} like {name}, got {got}")


def count_rows(contents: Contents, name: str) -> int:
    if not contents.shape:
        raise ValueError(f"rows must be None, as {name} holds a scalar")
    return contents.shape[0]


def check_rows(contents: Contents, rows: Tensor, span: int, name: str) -> None:
    """Raise `ValueError` unless the blob has `span` rows from each of `rows`. It syncs."""
    count = count_rows(contents, name)
    lasts = rows + (span - 1)
    if len(outside := lasts[(rows < -count) | (lasts >= count)]):
        raise ValueError(f"rows must be among the {count} of {name}, got {int(outside[0])}")


def allocate(
    blobs: Sequence[Tensor],
    headers: Sequence[Contents],
    names: Sequence[str],
    check_size: Callable[[str, int], None],
    rows: tuple[int, ...] | None = None,
    plain: bool = False,
) -> list[Tensor]:
    """The tensors that the headers ask for. The records must bear out a claim that is large, or can't be met.

    `rows` takes the place of each first dimension. Reading the records takes one more sync, so other claims
    are left to the kernels, which check the records too. A plan may ask for `plain` tensors, which skip the
    dispatcher.
    """
    size, held, results, like = 0, 0, [], blobs[0]
    for slot, each in enumerate(headers):
        shape, dtype = each.shape if rows is None else rows + each.shape[1:], DTYPES[each.dtype_name]
        size += each.size if rows is None else math.prod(shape) * dtype.itemsize
        held += blobs[slot].numel()
        results.append((shape, dtype))
    check_size("the result of blob", size)
    if size > _MOST_BY_CODING * held:
        _check_records(blobs, headers, names, plain)
    try:
        if plain:
            return [new_tensor(like, shape, _strides(shape), dtype) for shape, dtype in results]
        return [like.new_empty(size=shape, dtype=dtype) for shape, dtype in results]
    except RuntimeError:  # the CPU's allocator raises nothing more specific
        _check_records(blobs, headers, names, plain)
        raise


@functools.lru_cache(maxsize=1024)
def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(filter(None, shape[i + 1 :])) for i in range(len(shape)))


def _check_records(
    blobs: Sequence[Tensor], headers: Sequence[Contents], names: Sequence[str], plain: bool
) -> None:
    """In one sync, raise `ValueError` unless each blob's tiles end in order, at sizes that tiles can have."""
    starts = _fetch(blobs, [each.header_size + each.record_size * each.tiles for each in headers], plain)
    alike: dict[bytes, list[int]] = {}
    for i, each in enumerate(headers):
        alike.setdefault(each.header, []).append(i)
    for numbers in alike.values():  # each blob is a row, and each tile a column
        contents, totals = headers[numbers[0]], np.array([blobs[i].numel() for i in numbers])[:, None]
        words = np.frombuffer(b"".join([starts[i] for i in numbers]), "<i8").reshape(len(numbers), -1)
        ends = words[:, contents.header_size // 8 :: contents.record_size // 8] & (1 << PATCHES_BIT.value) - 1
        sizes = ends[:, 1:] - ends[:, :-1]
        counts = np.minimum(pad(contents.elements) - TILE * np.arange(1, contents.tiles), TILE)
        first = ends[:, :1] - len(starts[numbers[0]])  # with the stripes' blocks
        wrong = ends % 16 != 0
        wrong[:, :1] |= (first < 0) | (first > totals)
        wrong[:, 1:] |= (sizes < 0) | (sizes > contents.width * counts)
        wrong[:, -1:] |= ends[:, -1:] != totals
        if wrong.any():
            row, tile = np.argwhere(wrong)[0]
            name, end = names[numbers[row]], ends[row, tile]
            raise ValueError(f"{name} is damaged: tile {tile} can't end at byte {end}, as its record says")


def _fetch(blobs: Sequence[Tensor], sizes: list[int], plain: bool) -> list[bytes]:
    """The first bytes of each, which it must have."""
    pairs = zip(blobs, sizes, strict=True)
    parts = [reinterpreted(blob, (size,), blob.stride(), 0) if plain else blob[:size] for blob, size in pairs]
    data, at = joined(parts).numpy(force=True).tobytes(), 0
    return [data[at : (at := at + size)] for size in sizes]
