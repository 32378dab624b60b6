"""WAV: where its samples lie, and whether they are all there.

libsndfile shortens a cut file without a word, and reads nothing from one whose size was left at 0, so the
chunks are walked here. Integer PCM then needs no decoder, which also serves the widths over 32 bits that
libsndfile lacks. Every other encoding goes to it.
"""

import re
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bitwarp.ops._extras import require
from bitwarp.sfft._recordings.numbers import Number
from bitwarp.sfft._recordings.plain import Layout, Plain, Run
from bitwarp.sfft._recordings.source import Source, cut_within_a_sample, size_of

_BYTE_ORDERS = {b"RIFF": "<", b"RIFX": ">", b"RF64": "<", b"BW64": "<"}
_PCM, _FLOAT, _A_LAW, _MU_LAW, _EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
_FORMAT_BYTES, _EXTENSIBLE_BYTES = 16, 40
_SEE_DS64 = 0xFFFFFFFF  # in RF64, this size stands for the one in the ds64 chunk
# A recorder that writes to a pipe can't go back to fill in the size. It leaves 0, or about the most that
# 31, 32 or 64 bits hold, perhaps rounded down to whole samples.
_PLACEHOLDERS = range(1), range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 1 << 32), range(1 << 62, 1 << 64)


class _Format(NamedTuple):
    encoding: int
    channels: int
    rate: int
    block_bytes: int
    """Of one sample of every channel, or of one block of a codec."""


class _Header(NamedTuple):
    order: str
    riff_end: int
    format: _Format
    offset: int
    """Where the samples start."""
    claimed: int
    """How many bytes they are said to take."""
    ds64_at: int | None
    """Where RF64's size of the data lies."""


def open_wav(path: Path) -> Source:
    size = size_of(path)
    with path.open("rb") as file:
        header = _read_header(file)
        end = header.offset + header.claimed + header.claimed % 2
        file.seek(min(end, size))
        following = file.read(8)
    is_chunk_next = _is_chunk(following, header.order, size - end)
    is_open_ended = not is_chunk_next and any(header.claimed in each for each in _PLACEHOLDERS)
    held = size - header.offset if is_open_ended else min(header.claimed, size - header.offset)

    encoding, channels, rate, block_bytes = header.format
    if encoding == _PCM:
        number = Number("u" if block_bytes == channels else "i", block_bytes // channels, header.order)
        run = Run(header.offset, held // block_bytes)
        source: Source = Plain(path, Layout(number, channels, 1), [run], float(rate) or None)
    else:
        require("soundfile", "audio", f"{path}: a WAV file that isn't integer PCM")
        from bitwarp.sfft._recordings.decoded import Decoded  # it needs the extra

        source = Decoded(path, "WAV", _patches(header, held, is_open_ended))

    rest = held % block_bytes if encoding in (_PCM, _FLOAT, _A_LAW, _MU_LAW) and block_bytes else 0
    is_padding = rest == 1 and held % 2 == 0
    if held < header.claimed and not is_open_ended:
        source.warnings.append(
            f"it is cut off after {source.length:,} samples: "
            f"its header claims {header.claimed:,} bytes of them, and it has {held:,}"
        )
    elif rest and not is_padding:
        source.warnings.append(cut_within_a_sample(source.length))
    elif header.riff_end <= end < size and not (
        is_open_ended or is_chunk_next or following.startswith((b"ID3", b"TAG"))
    ):
        source.warnings.append(
            f"its header may be out of date: the last {size - end:,} bytes lie outside it, and were left out"
        )
    return source


def _read_header(file: BinaryIO) -> _Header:
    """The RIFF size is often wrong, so it bounds nothing."""
    start = file.read(12)
    if start[:4] not in _BYTE_ORDERS or not b"WAVE".startswith(start[8:]):
        raise ValueError("it is not a WAV file: it doesn't start with RIFF, RIFX, RF64 or BW64, and WAVE")
    order, format, ds64_at, long_size = _BYTE_ORDERS[start[:4]], None, None, 0
    while len(head := file.read(8)) == 8 and any(head):
        (name, size), at = struct.unpack(f"{order}4sI", head), file.tell()
        if name == b"data":
            if format is None:
                raise ValueError("it is damaged: no fmt chunk comes before its data chunk")
            claimed = long_size if ds64_at and size == _SEE_DS64 else size
            return _Header(order, 8 + struct.unpack(f"{order}I", start[4:8])[0], format, at, claimed, ds64_at)
        if len(body := file.read(min(size, _EXTENSIBLE_BYTES))) < min(size, _EXTENSIBLE_BYTES):
            break
        if name == b"fmt ":
            format = _read_format(body, order)
        elif name == b"ds64" and size >= 16:
            ds64_at, long_size = at + 8, int.from_bytes(body[8:16], "little")
        file.seek(at + size + size % 2)
    raise ValueError("it is cut off or damaged: no data chunk follows its header")


def _read_format(body: bytes, order: str) -> _Format:
    if len(body) < _FORMAT_BYTES:
        raise ValueError(f"it is damaged: its fmt chunk has only {len(body)} bytes")
    encoding, channels, rate, _, block_bytes, bits = struct.unpack_from(f"{order}2H2I2H", body)
    if encoding == _EXTENSIBLE and len(body) == _EXTENSIBLE_BYTES:
        # It fills half of a GUID's first field. In RIFX, sox and libsndfile differ on which half.
        encoding = max(struct.unpack_from(f"{order}2H", body, 24))
    if channels == 0:
        raise ValueError("it is damaged: its header gives 0 channels")
    if encoding == _PCM:
        if not 1 <= bits <= 64:
            raise ValueError(f"its integer samples must have 1 to 64 bits, got {bits}")
        # A sample may fill only the top of its bytes. A block size that can't be right is passed over.
        width = -(-bits // 8)
        if block_bytes not in range(width * channels, 8 * channels + 1, channels):
            block_bytes = width * channels
    return _Format(encoding, channels, rate, block_bytes)


def _is_chunk(head: bytes, order: str, room: int) -> bool:
    is_named = len(head) == 8 and re.match(rb"[ -~]{4}", head) is not None
    return is_named and 8 + struct.unpack(f"{order}I", head[4:])[0] <= room


def _patches(header: _Header, held: int, is_open_ended: bool) -> dict[int, bytes]:
    """What makes libsndfile read the `held` bytes. BW64 is RF64 under a name that it doesn't know."""
    if header.ds64_at:
        return {0: b"RF64", header.ds64_at - 8: struct.pack("<2Q", header.offset + held - 8, held)}
    if is_open_ended:  # these sizes mark its own unfinished files, which it reads to the end, past 4 GiB too
        return {4: struct.pack(f"{header.order}I", 8), header.offset - 4: bytes(4)}
    return {}
