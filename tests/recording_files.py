"""Recordings, written from their formats' specifications, and by soundfile and NumPy."""

import io
import json
import struct

import numpy as np
import pytest

from bitwarp import sfft


def read_written(folder, name, content, meta=None, **options):
    """`read_recording` of a file with this name and content, and perhaps SigMF's metadata beside it."""
    (folder / name).write_bytes(content)
    if meta is not None:
        text = meta if isinstance(meta, bytes) else json.dumps(meta).encode()
        (folder / name).with_suffix(".sigmf-meta").write_bytes(text)
    return sfft.read_recording(folder / name, **options)


def same(recording, expected):
    np.testing.assert_array_equal(recording.samples.numpy(), expected)
    return recording.samples.is_contiguous()


def noise(*shape):
    """Exact in 8 bits."""
    return np.random.default_rng(0).integers(-128, 128, shape) / 128


def stored(x, dtype):
    """Values at full scale 1 as such numbers."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        x = (x + (dtype.kind == "u")) * 2.0 ** (8 * dtype.itemsize - 1)
    return x.astype(dtype)


def wav(x, width=2, container="RIFF", *, floats=False, extensible=False, size=None, riff=None, after=b""):
    """x is (channels, n). `size` and `riff` replace the true sizes of the data and of the file."""
    order, endian = (">", "big") if container == "RIFX" else ("<", "little")
    if floats:
        data = x.T.astype(f"{order}f{width}").tobytes()
    else:
        numbers = (int(each * 2 ** (8 * width - 1)) + 128 * (width == 1) for each in x.T.flat)
        data = b"".join(each.to_bytes(width, endian, signed=width > 1) for each in numbers)

    def chunk(name, body):
        return name + struct.pack(f"{order}I", len(body)) + body + bytes(len(body) % 2)

    tag, block, is_long = 3 if floats else 1, len(x) * width, container in ("RF64", "BW64")
    fields = 0xFFFE if extensible else tag, len(x), 8000, 8000 * block, block, 8 * width
    fmt = struct.pack(f"{order}2H2I2H", *fields)
    if extensible:
        fmt += struct.pack(f"{order}2H2I2H", 22, 8 * width, 0, tag, 0, 16) + bytes.fromhex("800000aa00389b71")
    size = len(data) if size is None else size
    body = chunk(b"JUNK", b"even") + chunk(b"fmt ", fmt) + b"data"
    body += struct.pack(f"{order}I", 0xFFFFFFFF if is_long else size) + data + bytes(len(data) % 2) + after
    riff = 4 + 36 * is_long + len(body) if riff is None else riff
    if is_long:
        body, riff = chunk(b"ds64", struct.pack("<3QI", riff, size, x.shape[1], 0)) + body, 0xFFFFFFFF
    return container.encode() + struct.pack(f"{order}I", riff) + b"WAVE" + body


def encoded(x, format, subtype):
    pytest.importorskip("soundfile").write(file := io.BytesIO(), x.T, 8000, subtype, format=format)
    return file.getvalue()


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), np.asanyarray(array), version)
    return file.getvalue()


def sigmf(captures=(), annotations=(), **fields):
    def core(each):
        return {f"core:{key}": value for key, value in each.items()}

    return {
        "global": core({"datatype": "ri16_le", "version": "1.2.0", **fields}),
        "captures": [core(each) for each in captures],
        "annotations": [core(each) for each in annotations],
    }
